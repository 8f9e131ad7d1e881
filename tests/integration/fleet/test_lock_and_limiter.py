"""The reader-writer lock, the limiter and the roster."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.core.errors import FleetError
from app.core.priority import Priority
from app.fleet.holds import HoldRenewer
from app.fleet.limiter import Limiter, _OldestFirstLock
from app.fleet.roster import Replica, Roster
from app.fleet.rwlock import LockBusy, ReaderWriterLock
from app.fleet.store import RedisStore
from app.fleet.survey import Survey
from app.settings import Settings
from tests.support.waiting import until


@pytest.fixture
def lock(store):
    return ReaderWriterLock(store, HoldRenewer(store))


def ask(store, side, token, names=("",), run="", op="acquire"):
    return bool(store.run("lock", op=op, side=side, token=token, names=names, run=run))


def is_free(lock, side, **options):
    try:
        with lock.holding(side, wait_seconds=0, **options):
            return True
    except LockBusy:
        return False


def test_readers_overlap_each_other_and_never_a_writer(lock):
    inside, seen, guard = [], set(), threading.Lock()
    all_in = threading.Barrier(6, timeout=30)
    written = threading.Event()

    def visit(side, wait=lambda: None):
        with lock.holding(side, wait_seconds=60):
            with guard:
                inside.append(side)
                seen.add(tuple(sorted(inside)))
            wait()
            is_free(lock, "read")  # Stay for a round trip.
            with guard:
                inside.remove(side)

    def read():
        while not written.is_set():
            visit("read")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: visit("read", all_in.wait), range(6)))
        readers = [pool.submit(read) for _ in range(6)]
        try:
            list(pool.map(visit, ["write"] * 6))
        finally:
            written.set()
        assert [reader.result() for reader in readers] == [None] * 6
    assert ("read",) * 6 in seen
    assert {together for together in seen if "write" in together} == {("write",)}


def test_a_waiting_writer_stops_new_readers_until_it_vanishes(lock, store):
    with lock.holding("read", wait_seconds=0):
        until(lambda: not ask(store, "write", "w") and not is_free(lock, "read"))
        until(lambda: is_free(lock, "read"))


def test_a_dead_holders_hold_expires(connect):
    store = connect(lease_seconds=1)
    lock = ReaderWriterLock(store, HoldRenewer(store))
    assert ask(store, "write", "dead")
    until(lambda: is_free(lock, "read"))
    assert not ask(store, "write", "dead", op="renew")


def test_a_flush_does_not_let_a_writer_in_beside_a_reader(lock, store):
    with lock.holding("read", wait_seconds=0) as hold:
        store.redis.flushall()
        assert not is_free(lock, "write")
        assert hold.renew()
        assert Survey(store).lock().readers == 1


SIDES = list(itertools.product(["read", "write"], repeat=2))


@pytest.mark.parametrize(("held", "asked"), SIDES)
def test_a_hold_excludes_only_its_own_names(lock, held, asked):
    with lock.holding(held, names=["a", "b"], wait_seconds=0):
        assert is_free(lock, asked, names=["c", ""])
        assert is_free(lock, asked, names=["b"]) == (held == asked == "read")


def test_several_names_are_taken_all_or_none(lock, store):
    with lock.holding("write", names=["b"], wait_seconds=0):
        assert not ask(store, "read", "r", ["a", "b"])
        assert is_free(lock, "write", names=["a"])


def test_a_readers_release_arrives_although_no_other_trip_follows(lock, store):
    with lock.holding("read", wait_seconds=0):
        store.redis.zincrby("rf3:holds:read", 1e9, *store.redis.zrange("rf3:holds:read", 0, 0))
    until(lambda: Survey(store).lock().readers == 0)


def test_a_run_that_reads_several_names_is_one_reader(store):
    for run, name in ("xa", "xb", "ya"):
        assert ask(store, "read", run + name, [name], run)
    assert Survey(store).lock().readers == 2


def test_the_rate_falls_when_throttled_and_rises_while_calls_wait(store):
    for _ in range(30):
        low = store.run("limit", api="a", throttled=True)["rate"]
    turns = [store.run("limit", api="a") for _ in range(200)]
    assert 2 <= low < 15
    assert low < turns[-1]["rate"] < 100
    assert turns[-1]["wait_ms"] > 5000
    assert store.run("limit", api="b") == {"rate": 100, "wait_ms": 0, "turns": 4}


@pytest.mark.parametrize(("most", "throttled", "spare"), [(None, 0, 3), (50, 0, 0), (None, 1, 0)])
def test_spare_turns_are_booked_only_from_a_budget_with_no_known_limit(
    store, most, throttled, spare
):
    limiter = Limiter(store)
    if throttled:
        store.redis.hset("rf3:limit:a", "throttled_at", store.redis.time()[0] * 1000)
    limiter.spend("a", Priority.URGENT, most=most)
    assert len(limiter._booked["a"]) == spare


def test_late_refusals_of_calls_granted_at_one_rate_cut_it_only_so_far(store):
    limiter = Limiter(store)
    limiter.spend("a", Priority.URGENT)
    for _ in range(30):
        limiter.throttled("a")
    assert store.run("limit", api="a")["rate"] == pytest.approx(75, abs=0.1)


def test_the_oldest_run_gets_the_next_turn():
    gate, order = _OldestFirstLock(), []

    def enter(run_began):
        with gate.entered(run_began):
            order.append(run_began)

    with ThreadPoolExecutor(3) as pool, gate.entered(9):
        pool.map(enter, [3, 1, 2])
        until(lambda: len(gate._waiting) == 3)
    enter(0)
    assert order == [1, 2, 3, 0]


def test_a_run_that_gives_up_at_the_gate_leaves_it_to_the_others():
    def give_up():
        raise TimeoutError

    gate = _OldestFirstLock()
    with gate.entered(1), pytest.raises(TimeoutError), gate.entered(2, give_up):
        pass
    with gate.entered(3, give_up):
        assert gate._waiting == []


def test_waiting_express_calls_get_seven_turns_in_eight(store):
    store.redis.hset("rf3:limit:a", "free_at", (store.redis.time()[0] + 60) * 1000)
    granted = []
    for _ in range(14):
        assert "deferred" not in store.run("limit", api="a", express=True)
        granted.append("deferred" not in store.run("limit", api="a"))
    assert granted == ([False] * 6 + [True]) * 2


def test_an_express_call_goes_a_tenth_of_a_second_early_and_others_pay_for_it(store):
    def wait_ms(**asked):
        store.redis.hset("rf3:limit:a", mapping={"free_at": free_at, "kept_until": 0})
        return store.run("limit", api="a", **asked)["wait_ms"]

    free_at = (store.redis.time()[0] + 60) * 1000
    assert wait_ms() - wait_ms(express=True) >= 100
    assert float(store.redis.hget("rf3:limit:a", "free_at")) > free_at


def test_express_calls_defer_nobody_while_the_budget_has_room(store):
    store.run("limit", api="a", express=True)
    assert "deferred" not in store.run("limit", api="a")


def test_a_replica_drops_out_when_it_leaves_or_falls_silent(store):
    roster = Roster(store)
    a, b, c = (Replica(name, {"things": [1]}, {"things": 1}) for name in "abc")
    assert [roster.beat(replica) for replica in (c, a, b)][-1] == [a, b, c]
    roster.leave("a")
    store.redis.zadd("rf3:beats", {"b": 1})
    assert roster.replicas() == [c]


def test_a_redis_that_may_evict_is_refused(store):
    store.redis.config_set("maxmemory-policy", "allkeys-lru")
    try:
        with pytest.raises(FleetError, match=r"allkeys-lru.*Set maxmemory-policy to noeviction"):
            store.check()
    finally:
        store.redis.config_set("maxmemory-policy", "noeviction")


def test_a_redis_older_than_7_is_refused(store, monkeypatch):
    old = store.redis.info() | {"redis_version": "6.2.14"}
    monkeypatch.setattr(store.redis, "info", lambda *_: old)
    with pytest.raises(FleetError, match=r"version 6\.2\.14\. Upgrade it to 7\.0"):
        store.check()


@pytest.mark.parametrize("rules", ["~* +@all", "&* +@all", "~* &* +@all -@scripting"])
def test_a_user_with_too_little_is_told_the_acl_that_works(store, redis_server, rules):
    def allow(rules):
        store.redis.execute_command("ACL SETUSER fleet reset on >secret", *rules.split())
        return RedisStore(Settings(redis_url=redis_server.url.replace("//", "//fleet:secret@")))

    with pytest.raises(FleetError, match="the ACL `") as refused:
        allow(rules).check()
    allow(str(refused.value).split("`")[-2]).check()
