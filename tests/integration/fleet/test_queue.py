"""The work queue."""

import json
from concurrent.futures import ThreadPoolExecutor

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.epoch import current_epoch
from app.fleet.holds import HoldRenewer
from app.fleet.queue import FreeSlots, RunRequest, WorkQueue
from app.fleet.routes import KindRouting, grant_permit, publish_routes, read_routes, refuse_permit
from app.fleet.survey import Survey
from tests.support.waiting import until

KEY = Key("example.org", "Thing", "shop", "a")
QUEUE = f"things.{KEY.shard}"


def lapse(store, key):
    """Make Redis see the key's lease as having run out."""
    store.redis.hset(f"rf:key:{key}", "expires", 1)
    store.redis.zadd("rf:wake", {str(key): 1})


def test_many_adds_make_one_message_and_one_run(queue, take, store):
    for _ in range(10):
        queue.add(KEY)
    assert take() == [(KEY, QUEUE, 0)]
    assert queue.finish(queue.claim(KEY))
    assert queue.claim(KEY) is None
    assert sorted(store.redis.keys()) == ["rf:claims", "rf:epoch", "rf:routes"]


def test_one_of_many_racing_claims_wins(queue):
    queue.add(KEY)
    with ThreadPoolExecutor(16) as pool:
        assert len(list(filter(None, pool.map(queue.claim, [KEY] * 64)))) == 1


def test_an_add_during_a_run_earns_another_run(queue, take):
    queue.add(KEY)
    lease = queue.claim(KEY)
    queue.add(KEY, verify=True)
    assert (len(take()), queue.claim(KEY), lease.verify) == (1, None, False)
    queue.finish(lease, after_seconds=600)
    assert len(take()) == 1
    assert queue.claim(KEY).verify


def test_a_users_change_overtakes_the_resync_of_the_same_key(queue, take):
    queue.add(KEY, Priority.ROUTINE, verify=True)
    queue.add(KEY, Priority.URGENT)
    queue.add(KEY, Priority.ROUTINE)
    assert [message.priority for message in take()] == [0, 9]
    lease = queue.claim(KEY)
    assert (lease.priority, lease.verify) == (Priority.URGENT, True)


def test_a_sources_backlog_is_bulk_and_other_sources_stay_urgent(queue, take):
    keys = [KEY._replace(name=f"k{n}") for n in range(8)]
    queue.add_all(RunRequest(key, source="busy") for key in keys[:6])
    queue.add_all([RunRequest(keys[6], source="calm")])
    queue.claim(keys[0])
    queue.add_all([RunRequest(keys[7], source="busy")])
    by_key = sorted(take())
    assert [message.priority for message in by_key] == [0, 0, 0, 0, 3, 3, 0, 0]


def test_a_stream_of_changes_does_not_starve_a_resync(queue, take):
    patient = KEY._replace(name="patient")
    queue.add(patient, Priority.ROUTINE)
    for _ in range(8):
        queue.add(KEY)
        queue.finish(queue.claim(KEY))
    assert [m.priority for m in take() if m.key == patient] == [0, 9]


def test_a_key_that_comes_back_later_waits_unless_it_changes(queue, take):
    queue.add(KEY)
    queue.finish(queue.claim(KEY), after_seconds=600)
    queue.tick()
    assert (len(take()), queue.claim(KEY)) == (1, None)
    queue.add(KEY)
    take()
    queue.finish(queue.claim(KEY), after_seconds=0.05)
    until(lambda: queue.tick() or take())
    assert queue.claim(KEY)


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


def test_a_lost_message_is_resent_and_a_waiting_one_is_not(queue, take, store):
    waiting = KEY._replace(name="waiting")
    queue.add(waiting, Priority.ROUTINE)
    queue.add(KEY)
    store.redis.delete(QUEUE)
    until(lambda: queue.tick() or store.redis.exists(QUEUE))
    assert [message.key for message in take()] == [KEY, waiting]


def vacancy(shard, slots=1):
    return [FreeSlots("things", ["thing"], [shard], slots)]


def test_free_slots_borrow_changes_that_have_waited_and_leave_resyncs(queue, take):
    keys = [KEY._replace(name=f"k{n}") for n in range(4)]
    free = min(set(range(64)) - {key.shard for key in keys})
    queue.add_all([RunRequest(keys[0], Priority.ROUTINE), *map(RunRequest, keys[1:])])
    assert until(lambda: queue.borrow(vacancy(free, slots=2))) == 2
    assert queue.borrow(vacancy(free, slots=2)) == 0  # It now has changes of its own.
    messages = take()
    assert sorted(message.key for message in messages) == keys
    assert [m.priority for m in messages if m.queue == f"things.{free}"] == [0, 0]


def test_an_unsharded_kind_and_a_fresh_change_are_not_borrowed(queue, store):
    def make_due(ms_from_now):
        now_ms = store.redis.time()[0] * 1000
        store.redis.zadd("rf:ready:thing", {str(KEY): now_ms + ms_from_now})

    queue.add(KEY)
    make_due(60_000)
    assert queue.borrow(vacancy(KEY.shard + 1)) == 0
    publish_routes(store, {KEY.type: KindRouting("thing", "things", sharded=False)})
    store.redis.rename(QUEUE, "things.0")
    make_due(-60_000)
    assert queue.borrow(vacancy(KEY.shard + 1)) == 0


def test_a_replayed_claim_keeps_its_lease(queue, store):
    queue.add(KEY)
    answers = [store.run("claim", key=str(KEY), token="t") for _ in range(2)]
    assert answers[0]["epoch"] == answers[1]["epoch"]
    assert queue.claim(KEY) is None


def test_the_keeper_carries_a_lease_past_its_time(connect):
    store = connect(lease_seconds=2)
    queue = WorkQueue(store)
    queue.add(KEY)
    lease = queue.claim(KEY)
    with HoldRenewer(2).renewing(lease.hold):
        until(lambda: queue.tick() or Survey(store).record(KEY).running_seconds > 2.5)
        assert lease.hold.valid
    until(lambda: not lease.hold.valid)
    assert not lease.hold.renew()


def test_after_a_flush_the_holder_reasserts_and_nobody_else_may_claim(queue, store):
    routes, other = read_routes(store), KEY._replace(name="b")
    queue.add(KEY)
    lease = queue.claim(KEY)
    store.redis.flushall()
    publish_routes(store, routes)
    queue.add(KEY)
    queue.add(other)
    assert (queue.claim(KEY), queue.claim(other)) == (None, None)
    assert lease.hold.renew()
    assert queue.finish(lease)
    assert Survey(store).depth("thing") == 2


def test_a_snapshot_starts_an_epoch_in_which_its_ghost_lease_gives_way(queue, store, redis_server):
    queue.add(KEY)
    ghost = queue.claim(KEY)
    store.redis.save()
    queue.finish(ghost, after_seconds=0)
    live, before = queue.claim(KEY), current_epoch(store)
    redis_server.kill()
    redis_server.start()
    assert store.redis.hget(f"rf:key:{KEY}", "token") == ghost.token
    assert current_epoch(store).id != before.id
    assert live.hold.renew()
    assert not queue.finish(ghost)
    assert queue.finish(live)


def test_an_unsharded_kind_uses_shard_0(queue, take, store):
    publish_routes(store, {KEY.type: KindRouting("thing", "things", sharded=False)})
    queue.add(KEY)
    assert (KEY.shard != 0, take()[0].queue) == (True, "things.0")


def test_keys_wait_for_their_permit(queue, take, store):
    publish_routes(store, {KEY.type: KindRouting("thing", "things", permit="old")})
    queue.add(KEY)
    assert (take(), queue.claim(KEY)) == ([], None)
    grant_permit(store, "old", 60)
    until(lambda: queue.tick() or take())
    assert queue.claim(KEY)


def test_a_name_is_only_ever_text(queue, take, store):
    odd = KEY._replace(name=json.dumps("a:b {c} 100% \\ ü"))
    queue.add(odd)
    assert take()[0].key == odd
    assert queue.claim(odd)
    assert [record.key for record in Survey(store).running()] == [odd]


def test_a_lease_follows_its_permit_and_a_flush_alone_takes_none_away(queue, store):
    routes = {KEY.type: KindRouting("thing", "things", permit="old")}
    publish_routes(store, routes)
    grant_permit(store, "old", 60)
    queue.add(KEY)
    lease, seen = queue.claim(KEY), []
    for event in (
        lambda: store.redis.delete("rf:permit:old"),
        lambda: grant_permit(store, "old", 60),
        lambda: store.redis.flushall() and publish_routes(store, routes),
        lambda: refuse_permit(store, "old", "It is back."),
    ):
        event()
        assert lease.hold.renew()
        seen.append(lease.permitted.is_set())
    assert seen == [False, True, True, False]
