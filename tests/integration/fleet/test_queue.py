"""The work queue."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.epoch import current_epoch
from app.fleet.holds import HoldRenewer
from app.fleet.permits import grant_permit, refuse_permit
from app.fleet.placement import Placement, publish_placements, read_placements
from app.fleet.queue import Drainer, WorkQueue
from app.fleet.survey import Survey
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")


def lapse(store, key):
    """Make Redis see the key's lease as having run out."""
    store.redis.hset(f"rf3:key:{key}", "expires", 1)
    store.redis.zadd("rf3:timers", {str(key): 1})


def test_many_adds_make_one_wake_up_and_one_run_and_leave_nothing_behind(queue, store):
    for _ in range(10):
        queue.add(KEY)
    assert store.redis.llen(f"things.{KEY.shard}") == Survey(store).depth("thing") == 1
    assert queue.finish(queue.claim(KEY))
    assert queue.claim(KEY) is None
    assert sorted(store.redis.keys()) == ["rf3:depth", "rf3:epoch", "rf3:placements", "rf3:runs"]


def test_one_of_many_racing_claims_wins(queue):
    queue.add(KEY)
    with ThreadPoolExecutor(16) as pool:
        assert len(list(filter(None, pool.map(queue.claim, [KEY] * 64)))) == 1


def test_an_add_during_a_run_earns_another_run(queue):
    queue.add(KEY)
    lease = queue.claim(KEY)
    queue.add(KEY, verify=True)
    assert (queue.claim(KEY), lease.verify) == (None, False)
    queue.finish(lease, after_seconds=600)
    assert queue.claim(KEY).verify


def test_a_key_that_comes_back_later_waits_unless_it_changes(queue, drain):
    queue.add(KEY)
    queue.finish(queue.claim(KEY), after_seconds=600)
    queue.tick()
    assert drain() == []
    queue.add(KEY)
    queue.finish(queue.claim(KEY), after_seconds=0.05)
    until(lambda: queue.tick() or drain())


def test_an_empty_stall_lifts_the_mark_even_of_a_run_that_fails(queue, store):
    marks = []
    for outcome in ({"stalled": "Approve it."}, {"error": "x"}, {"error": "x", "stalled": ""}):
        queue.add(KEY)
        queue.finish(queue.claim(KEY), **outcome)
        marks.append(Survey(store).why_stalled(KEY))
    assert marks == ["Approve it.", "Approve it.", None]


def test_failures_are_counted_until_a_success(queue, store):
    queue.add(KEY)
    for failures in range(3):
        lease = queue.claim(KEY)
        assert lease.failures == failures
        queue.finish(lease, after_seconds=0, error='"quoted" \ud800 é')
    assert [(r.failures, r.error) for r in Survey(store).failing()] == [(3, '"quoted" ? é')]
    queue.finish(queue.claim(KEY))
    assert Survey(store).failing() == []


def test_a_stale_finish_leaves_the_new_lease_and_earns_another_run(queue, store):
    queue.add(KEY)
    stale = queue.claim(KEY)
    lapse(store, KEY)
    queue.tick()
    fresh = queue.claim(KEY)
    assert (fresh.failures, fresh.verify) == (1, True)
    assert not stale.hold.renew()
    assert not queue.finish(stale)
    assert queue.claim(KEY) is None
    assert queue.finish(fresh)
    assert queue.claim(KEY)


def test_a_key_that_keeps_crashing_its_worker_backs_off(queue, store):
    queue.add(KEY)
    for _ in range(2):
        assert queue.claim(KEY)
        lapse(store, KEY)
        queue.tick()
    assert queue.claim(KEY) is None
    assert 0 < Survey(store).record(KEY).due_in_seconds <= 5


def test_a_run_that_freezes_each_replica_in_turn_backs_off_and_is_named(queue, store):
    queue.add(KEY)
    first = queue.claim(KEY)
    lapse(store, KEY)
    second = queue.claim(KEY)
    assert not queue.finish(first)
    lapse(store, KEY)
    assert not queue.finish(second)
    assert queue.claim(KEY) is None
    [failing] = Survey(store).failing()
    assert (failing.key, failing.due_in_seconds > 0, "GIL" in failing.error) == (KEY, True, True)


def test_one_lapse_after_many_errors_is_retried_at_once(queue, store):
    queue.add(KEY)
    for _ in range(7):
        queue.finish(queue.claim(KEY), after_seconds=0, error="AWS is away")
    assert queue.claim(KEY)
    lapse(store, KEY)
    assert queue.claim(KEY)


def test_the_keeper_carries_a_lease_past_its_time(connect):
    store = connect(lease_seconds=2)
    queue = WorkQueue(store)
    queue.add(KEY)
    lease = queue.claim(KEY)
    with HoldRenewer(store).renewing(lease.hold):
        until(lambda: queue.tick() or Survey(store).record(KEY).running_seconds > 2.5)
        assert lease.hold.valid
    assert not lease.hold.renew()


def test_after_a_flush_the_holder_reasserts_and_nobody_else_may_claim(queue, store):
    placements, other = read_placements(store), KEY._replace(name="b")
    queue.add(KEY)
    lease = queue.claim(KEY)
    store.redis.flushall()
    publish_placements(store, placements)
    queue.add(KEY)
    queue.add(other)
    assert (queue.claim(KEY), queue.claim(other)) == (None, None)
    assert lease.hold.renew()
    assert queue.finish(lease)
    assert Survey(store).depth("thing") == 2


def test_a_restart_from_a_dump_starts_an_epoch_in_which_its_ghost_lease_gives_way(
    queue, store, redis_server
):
    queue.add(KEY)
    ghost = queue.claim(KEY)
    store.redis.save()
    queue.finish(ghost, after_seconds=0)
    live, before = queue.claim(KEY), current_epoch(store)
    redis_server.kill()
    redis_server.start()
    assert store.redis.hget(f"rf3:key:{KEY}", "token") == ghost.token
    assert live.hold.renew()
    assert live.hold.epoch != before.id
    assert not queue.finish(ghost)
    assert queue.finish(live)


def test_keys_wait_for_their_permit_and_are_counted_meanwhile(queue, drain, store):
    queue.add(KEY)
    publish_placements(store, {KEY.type: Placement("thing", "things", permit="old")})
    assert (drain(), queue.claim(KEY), Survey(store).depth("thing")) == ([], None, 1)
    grant_permit(store, "old", 60)
    until(lambda: queue.tick() or drain())
    assert Survey(store).depth("thing") == 0


def test_a_name_is_only_ever_text(queue, join, store):
    odd = KEY._replace(name=json.dumps("a:b {c} 100% \\ ü"))
    queue.add(odd)
    assert Drainer(join(), "things", 0).next().key == odd
    assert [record.key for record in Survey(store).running()] == [odd]


def test_a_lease_follows_its_permit_and_a_flush_alone_takes_none_away(queue, store):
    placements = {KEY.type: Placement("thing", "things", permit="old")}
    publish_placements(store, placements)
    grant_permit(store, "old", 60)
    queue.add(KEY)
    lease, seen = queue.claim(KEY), []
    for event in (
        lambda: store.redis.delete("rf:permit:old"),
        lambda: grant_permit(store, "old", 60),
        lambda: store.redis.flushall() and publish_placements(store, placements),
        lambda: refuse_permit(store, "old", "It is back."),
    ):
        event()
        assert lease.hold.renew()
        seen.append(lease.permitted.is_set())
    assert seen == [False, True, True, False]


@pytest.mark.parametrize("cause", [{}, {"priority": Priority.ROUTINE, "verify": True}])
def test_a_debounce_puts_off_what_other_objects_cause_and_no_edit(queue, store, cause):
    queue.add(KEY)
    lease = queue.claim(KEY)
    queue.debounce(KEY, 600)
    queue.add(KEY, Priority.BULK)
    queue.finish(lease)
    queue.add(KEY, Priority.BULK)
    assert 500 < Survey(store).record(KEY).due_in_seconds <= 600
    queue.add(KEY, **cause)
    assert queue.claim(KEY)
