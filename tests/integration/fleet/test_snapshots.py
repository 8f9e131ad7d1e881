"""A run gets a snapshot only if nothing newer caused it, or was seen by an earlier run."""

import pytest

from app.core.priority import Priority
from app.fleet.queue import RunRequest, Snapshot
from app.watcher.outbox import Outbox
from tests.integration.fleet.conftest import PLACEMENTS

KEY = next(iter(PLACEMENTS)).key("default", "a")


def at(version, **options):
    return RunRequest(KEY, snapshot=Snapshot(str(version), f"state {version}"), **options)


@pytest.mark.parametrize(
    ("requests", "given"),
    [
        ([at(7)], "state 7"),
        ([at(9), at(10)], "state 10"),
        ([at(8), at(7)], None),
        ([at(7), RunRequest(KEY)], None),
        ([RunRequest(KEY), at(7)], None),
        ([at(7, verify=True)], None),
    ],
    ids=["one", "newer", "older", "then-a-dependency", "after-a-dependency", "verify"],
)
def test_a_snapshot_is_given_only_if_it_covers_every_cause(queue, store, requests, given):
    queue.add_all(requests)
    assert queue.claim(KEY).snapshot == given
    assert store.redis.keys("rf3:snapshot:*") == []


@pytest.mark.parametrize(("seen", "given"), [("7", "state 7"), ("8", None), ("none", None)])
def test_a_snapshot_is_never_older_than_what_the_last_run_knew(queue, seen, given):
    queue.add(KEY)
    queue.finish(queue.claim(KEY), seen=seen)
    queue.add_all([at(7)])
    assert queue.claim(KEY).snapshot == given


def test_a_change_during_a_run_and_a_retry_are_read_fresh(queue):
    queue.add_all([at(7)])
    lease = queue.claim(KEY)
    queue.add_all([at(8)])
    queue.finish(lease)
    lease = queue.claim(KEY)
    assert lease.snapshot is None
    queue.finish(lease, after_seconds=60, error="It failed.")
    queue.add_all([at(9)])
    assert queue.claim(KEY).snapshot is None


def test_a_request_that_overtakes_another_takes_its_snapshot_away():
    outbox = Outbox()
    outbox.put([at(7), RunRequest(KEY, Priority.EXPRESS)])
    assert [request.snapshot for request in outbox.take(0) + outbox.take(0)] == [None, None]
