"""Which key runs next, on which replica, and what wakes that replica."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from app.core.keys import SHARDS, Key
from app.core.priority import Priority
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import Drainer, Outcome, RunRequest, WorkQueue
from app.fleet.survey import Survey
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")
QUEUE = f"things.{KEY.shard}"
OTHER_SHARDS = sorted(set(range(1, SHARDS)) - {KEY.shard})


def requests(prefix, count, priority, namespace="shop"):
    keys = (KEY._replace(namespace=namespace.format(n), name=f"{prefix}{n}") for n in range(count))
    return [RunRequest(key, priority) for key in keys]


def names(leases):
    return [lease.key.name for lease in leases]


def backdate(store):
    """Make every shard look as if its keys had waited for long."""
    for shard in store.redis.hkeys("rf3:since:things"):
        store.redis.hset("rf3:since:things", shard, 1)


@pytest.mark.parametrize("namespace", ["shop", "team-{}"])
@pytest.mark.parametrize("backlog", [Priority.URGENT, Priority.BULK, Priority.ROUTINE])
def test_an_endpoint_change_passes_a_backlog_that_is_under_way(queue, drain, backlog, namespace):
    def change_endpoints(lease):
        if lease.key.name == "old20":
            queue.add(KEY, Priority.EXPRESS)

    queue.add_all(requests("old", 60, backlog, namespace))
    order = names(drain(run=change_endpoints))
    assert order.index("a") == order.index("old20") + 1


def test_a_storm_of_endpoint_changes_holds_up_no_other_team_and_no_resync(queue, drain):
    queue.add_all(requests("resync", 5, Priority.ROUTINE))
    queue.add_all(requests("storm", 100, Priority.EXPRESS))
    queue.add_all(requests("pod", 1, Priority.EXPRESS, "calm"))
    queue.add_all(requests("edit", 1, Priority.URGENT, "calm"))
    order = names(drain())
    assert [order.index(name) for name in ("pod0", "edit0", "resync0")] == [1, 9, 66]


def test_one_teams_edits_do_not_hold_up_anothers(queue, drain):
    queue.add_all(requests("busy", 50, Priority.URGENT) + requests("a", 1, Priority.URGENT, "calm"))
    assert names(drain()).index("a0") == 1


def test_an_edit_goes_before_a_backlog_that_a_dependency_caused(queue, drain):
    queue.add_all(requests("released", 500, Priority.BULK, ""))
    queue.add_all(requests("made", 1, Priority.URGENT, ""))
    assert names(drain())[0] == "made0"


def test_an_edit_overtakes_the_resync_of_the_same_key(queue, drain):
    queue.add_all(requests("resync", 9, Priority.ROUTINE))
    for priority, verify in ((Priority.ROUTINE, True), (Priority.URGENT, False)) * 2:
        queue.add(KEY, priority, verify=verify)
    first, *others = drain()
    assert (first.key, first.priority, first.verify, len(others)) == (KEY, Priority.URGENT, True, 9)


@pytest.mark.parametrize("priority", [Priority.URGENT, Priority.ROUTINE])
def test_new_keys_that_all_fail_are_each_tried_before_most_retries(queue, drain, priority):
    queue.add_all(requests("new", 200, priority))
    leases = drain(run=lambda lease: None if lease.failures > 1 else Outcome(0, "no luck"))
    last_first_try = max(place for place, lease in enumerate(leases) if not lease.failures)
    assert last_first_try < 250


def test_an_express_key_is_retried_as_such_only_at_first(queue, drain):
    queue.add(KEY, Priority.EXPRESS)
    leases = drain(run=lambda lease: None if lease.failures == 4 else Outcome(0, "a blip"))
    assert [lease.priority for lease in leases] == [Priority.EXPRESS] * 4 + [Priority.RETRY]


def test_a_free_slot_borrows_only_from_a_shard_that_has_been_waiting(queue, drain, join, store):
    borrower = join("borrower", OTHER_SHARDS)
    queue.add(KEY, Priority.ROUTINE)
    store.redis.hset("rf3:since:things", KEY.shard, 2e13)
    assert drain(borrower) == []
    backdate(store)
    WorkQueue(borrower).tick(["things"])
    assert store.redis.exists(f"things.{OTHER_SHARDS[0]}")
    assert names(drain(borrower)) == ["a"]


def test_an_unsharded_kind_stays_with_shard_0(queue, drain, join, store):
    publish_placements(store, {KEY.type: Placement("thing", "things", sharded=False)})
    queue.add(KEY)
    backdate(store)
    assert store.redis.keys("things.*") == ["things.0"]
    assert drain(join("borrower", range(1, SHARDS))) == []
    assert names(drain(join("owner", [0]))) == ["a"]


def test_a_kind_that_the_owner_lacks_holds_up_no_other(queue, drain, store):
    stranger = KEY._replace(kind="Stranger")
    placements = {key.type: Placement(key.kind.lower(), "things") for key in (stranger, KEY)}
    publish_placements(store, placements)
    queue.add_all([RunRequest(stranger), RunRequest(KEY, Priority.ROUTINE)])
    assert [lease.key for lease in drain()] == [KEY]
    assert Survey(store).depth("stranger") == 1


def test_a_lost_wake_up_is_made_up_for_once_a_slot_is_free(queue, join, store):
    worker = WorkQueue(join())
    queue.add(KEY)
    assert store.redis.delete(QUEUE)
    worker.tick([])
    assert not store.redis.exists(QUEUE)
    for _ in range(2):
        worker.tick(["things"])
    assert store.redis.llen(QUEUE) == 1


def test_a_lingering_drainer_takes_a_new_key_with_no_task(queue, join, store):
    drainer = Drainer(join(), "things", 4)
    with ThreadPoolExecutor(1) as thread:
        lease = thread.submit(drainer.next)
        queue.add(KEY)
        assert not store.redis.exists(QUEUE)
        assert lease.result().key == KEY


def test_a_drainer_ends_once_it_has_lingered_in_vain(join):
    assert Drainer(join(), "things", 0.05).next() is None


def test_a_claim_whose_answer_is_lost_keeps_its_key(queue, join, store, monkeypatch):
    def lose_one_answer(connection, **options):
        monkeypatch.undo()
        connection.read_response(**options)
        raise redis.ConnectionError

    worker = join()
    queue.add_all(requests("k", 2, Priority.URGENT))
    monkeypatch.setattr(redis.Connection, "read_response", lose_one_answer)
    lease = Drainer(worker, "things", 0).next()
    assert [record.key for record in Survey(store).running()] == [lease.key]


def test_a_run_past_its_timeout_is_overdue(queue, join, store):
    queue.add(KEY)
    assert Drainer(join(timeout=0.05), "things", 0).next()
    until(lambda: Survey(store).record(KEY).overdue)
