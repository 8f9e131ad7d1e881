"""Each invariant accepts a small good history, and fails on a small bad one."""

import pytest

from app.core.keys import SHARDS, Key
from tests.chaos.history import (
    BY_HAND,
    COLLECTOR,
    DOWN,
    HEALTHY,
    PROBING,
    REPLACED_AT_ONCE,
    Answer,
    Apply,
    Fault,
    History,
    Life,
    Rest,
    Want,
)
from tests.chaos.invariants import INVARIANTS, violations
from tests.chaos.vitals import grows

KEY, OTHER = "g/Route/shop/a", "g/Route/shop/b"
EVERY_SHARD = {"w": {"lane": list(range(SHARDS))}}


def event(op, at, token="t", key=KEY, **fields):
    usual = {"replica": "w", "lane": "lane", "expires": at + 15, "again": False, "dirty": False}
    usual |= {"due": at, "sharded": True, "turns": 1}
    return {"op": op, "at": at, "token": token, "key": key, **usual, **fields}


def run(start, end, token="t", key=KEY, **fields):
    """An add and its run, which never finishes if `end` is None."""
    begun = [event("add", start, key=key), event("claim", start, token, key, **fields)]
    return begun + ([event("finish", end, token, key)] if end else [])


def hold(side, start, end, token, run="t", of="tg-1", **fields):
    """A hold of the lock of a group or a route."""
    fields |= {"side": side, "name": f"lattice:{of}"}
    return [event("lock", start, token, run=run, **fields), event("unlock", end, token, **fields)]


def call(time, operation="UpdateRule", *resources, run="t", service=None):
    made = {"time": time, "operation": operation, "resources": list(resources), "run": run}
    return made | {"api": "lattice", "write": True, "error": None, "service": service, "seq": time}


def history(*events, calls=(), granted=True, **rest):
    grants = [event("grant", c["time"], c["run"], api="vpc-lattice") for c in calls if granted]
    ordered = sorted([*events, *grants], key=lambda e: e["at"])
    return History(ordered, list(calls), limits={"lane": 1}, **rest)


def resting(**changes):
    return [Rest(**{"start": 50, "drained_at": 60, "end": 70, "shards": EVERY_SHARD} | changes)]


def collecting(*earlier, locked=("write", "tg-1"), service=None, **rest):
    """The collector deletes tg-1 at 7, after some calls of a route's run."""
    events = [*run(1, 4), *run(5, 9, "gc", COLLECTOR)]
    events += [held for group in ("tg-1", "tg-2") for held in hold("read", 1, 4, "both", of=group)]
    events += hold(locked[0], 6, 8, "l", "gc", of=locked[1]) if locked else []
    return history(
        *events,
        calls=[*earlier, call(7, "DeleteTargetGroup", "tg-1", run="gc", service=service)],
        **rest,
    )


def collecting_a_service(route):
    """The collector deletes the service of KEY, under the lock of `route`."""
    return history(
        *run(5, 9, "gc", COLLECTOR),
        *hold("write", 6, 8, "l", "gc", of=Key.parse(route).label),
        calls=[call(7, "DeleteService", "svc-1", run="gc", service="s")],
        lives={KEY: Life("s", ordered_at=1)},
    )


def serving(*calls):
    """Calls about the service of a route that is deleted at 5."""
    return history(*run(1, 9), calls=calls, lives={KEY: Life("s", ordered_at=5)})


def answering(state, operation="UpdateRule", at=3, *, since=0, backend="a", guarded=False, **rest):
    """A service that has been healthy is left in `state` by one call. Its route is deleted at 5."""
    answers = [Answer("s", since, HEALTHY, not guarded, None), Answer("s", at, state, True, at)]
    return history(
        *run(1, 9),
        *hold("read", 1, 9, "l"),
        calls=[call(at, operation, "tg-1", service="s")],
        answers=answers,
        lives={KEY: Life("s", ordered_at=5, guarded=guarded)},
        groups={"tg-1": (KEY, backend)},
        **rest,
    )


def applying(*applies):
    """A Workspace whose value v1 is edited at 3, and which is deleted at 8."""
    notes = [Apply(KEY, at, at, verb, value) for at, verb, value in applies]
    return history(applies=notes, lives={KEY: Life(ordered_at=8, outdated_at={"v1": 3})})


def waiting(*events, sharded=True, **rest):
    """OTHER is due from 10 until its claim at 14, on a replica that has run before."""
    claim = event("claim", 14, "u", OTHER, due=10, sharded=sharded)
    return history(*run(1, 2, "first"), *events, event("add", 10, key=OTHER), claim, **rest)


def borrowing(at, **fields):
    """At rest, a replica with no shards takes a key that has been due since 61."""
    claim = event("claim", at, replica="v", due=61, **fields)
    return history(event("add", 61), claim, rests=resting())


def spending(*times):
    """Calls at these times, after another run of the replica has booked three turns at 2."""
    grant = event("grant", 2, "u", api="vpc-lattice", turns=3, expires=2.1)
    return history(*run(1, 15), grant, calls=[*map(call, times)], granted=False)


EPOCH = event("epoch", 5, opens=20)
FROZEN = [Fault("freeze worker", 2, 20, ("w",))]
KILLED = [Fault("kill worker", 9, 10, ("v",))]
RULE = ("svc-1", "listener-1", "rule-1")
OURS = {"tg-1": (KEY, "a")}
WRITER = hold("write", 1, 2, "x")

GOOD = {
    "a run": history(*run(1, 3), calls=[call(2)], rests=resting(), lives={KEY: Life(None, 1, 4)}),
    "a run after an expiry": history(*run(1, None), event("expire", 16), event("claim", 16, "u")),
    "a lease reasserted": history(*run(1, 25), EPOCH, event("renew", 12), calls=[call(24)]),
    "a renewal in the millisecond of the finish": history(
        *run(1, None), event("renew", 3), event("finish", 3)
    ),
    "an add lost, and a relist": history(
        event("add", 1), EPOCH, event("add", 6, key=COLLECTOR), rests=resting()
    ),
    "a relist just after a leader has resumed": history(
        EPOCH,
        event("add", 5, key=COLLECTOR),
        event("add", 5.5),
        event("add", 6, key=COLLECTOR),
        rests=resting(),
    ),
    "a run put off until after the queue has drained": history(
        event("add", 49), event("claim", 61), event("finish", 62), rests=resting()
    ),
    "one late write of a frozen run": history(
        *run(1, None), *run(22, 23, "u"), calls=[call(20)], faults=FROZEN
    ),
    "a finish delivered late": history(
        *run(1, 9), *run(8, 20, "u", OTHER), faults=[Fault("hang redis", 2, 9)]
    ),
    "readers together": history(*hold("read", 1, 3, "x"), *hold("read", 2, 4, "y")),
    "holds of other groups beside a writer": history(
        *WRITER, *hold("read", 1.5, 3, "y", of="tg-2"), *hold("write", 1.5, 3, "z", of="tg-3")
    ),
    "a reader beside another group's waiting writer": history(
        event("intend", 1, name="lattice:tg-2"), *hold("read", 1.1, 2, "y")
    ),
    "collection under the group's lock": collecting(),
    "a key borrowed from a backlog": borrowing(62.1),
    "spare turns used at once": spending(2.05, 2.06),
    "late writes of a frozen run's two threads": history(
        *run(1, None), *run(22, 23, "u"), calls=[call(20), call(20.1, "Tag")], faults=FROZEN
    ),
    "a service collected under its route's lock": collecting_a_service(KEY),
    "a group wanted too late": collecting(groups=OURS, wants=[Want(KEY, "a", 6.5, 99)]),
    "a service gone with its route": answering(DOWN, "DeleteService", at=6),
    "pods all replaced at once": answering(PROBING, "DeregisterTargets", backend=REPLACED_AT_ONCE),
    "a refused route that leaves its network": answering(
        DOWN, "DeleteServiceNetworkServiceAssociation", faults=[Fault("listener typo", 0, 2)]
    ),
    "resources replaced and destroyed as asked": applying(
        (1, "made", "kept"), (2, "made", "v1"), (4, "destroyed", "v1"), (9, "destroyed", "kept")
    ),
    "a resource made again after a person removed it": applying(
        (1, "made", "v1"), (2, BY_HAND, "v1"), (3, "made", "v1")
    ),
    "a wait for a busy lane": waiting(*run(9, 13)),
    "a wait while Redis is away": waiting(faults=[Fault("cut redis", 9, 10)]),
    "a wait on a replica that lost Redis": waiting(faults=[Fault("cut redis", 9, 10, ("w",))]),
    "an unsharded key's wait for a dead replica": waiting(faults=KILLED, sharded=False),
    "a wait with no permit": waiting(forbidden=[(9, 13)]),
}
BAD = {
    "traffic moved before the probes passed": (15, answering(PROBING)),
    "traffic moved from pods first probed during the run": (15, answering(PROBING, since=2)),
    "a request left with no target, however new its pods": (15, answering(DOWN, since=2)),
    "the last healthy pod deregistered": (15, answering(PROBING, "DeregisterTargets")),
    "pods deregistered before their successors are registered": (
        15,
        answering(DOWN, "DeregisterTargets", backend=REPLACED_AT_ONCE),
    ),
    "a route that leaves its network for a deleted class": (
        15,
        answering(
            DOWN, "DeleteServiceNetworkServiceAssociation", faults=[Fault("class deleted", 0, 4)]
        ),
    ),
    "auth turned off": (16, answering(HEALTHY, "UpdateService", guarded=True)),
    "auth turned off before the service goes": (
        16,
        answering(HEALTHY, "UpdateService", at=6, guarded=True),
    ),
    "a tenant that reads the marker": (
        17,
        history(applies=[Apply(KEY, 1, 2, read_the_marker=True)]),
    ),
    "a wait beside an idle lane": (18, waiting()),
    "a wait after a busy spell": (18, waiting(*run(9, 11))),
    "a wait after a lost wake-up": (18, waiting(faults=[Fault("lose wake-ups", 9, 11)])),
    "a wait while another replica is dead": (18, waiting(faults=KILLED)),
    "a wait while AWS fails": (18, waiting(faults=[Fault("fail aws", 9, 15)])),
    "a resource made twice": (13, applying((1, "made", "kept"), (2, "made", "kept"))),
    "a resource destroyed by an edit of another": (13, applying((4, "destroyed", "kept"))),
    "a resource replaced before its edit": (13, applying((2, "destroyed", "v1"))),
    "a snapshot from before an edit": (
        14,
        history(event("add", 1, version="8"), event("claim", 2, version="7")),
    ),
    "a snapshot though a dependency changed": (
        14,
        history(event("add", 1, version="7"), event("add", 1), event("claim", 2, version="7")),
    ),
    "a service deleted before its route": (13, serving(call(2, "DeleteService", service="s"))),
    "a service made twice": (
        13,
        serving(*(call(n, "CreateService", f"svc-{n}", service="s") for n in (2, 3))),
    ),
    "two leases": (1, history(*run(1, None), *run(2, None, "u"))),
    "two leases across epochs": (1, history(*run(1, None), EPOCH, *run(10, 11, "u"))),
    "a lapsed lease renewed": (2, history(*run(1, None), event("renew", 17))),
    "a lapsed lease released": (2, history(*run(1, 17))),
    "a finished lease renewed": (2, history(*run(1, 3), event("renew", 3))),
    "an unknown token": (2, history(event("finish", 1))),
    "an add never run": (3, history(event("add", 1), rests=resting())),
    "an add lost by a leader that resumed": (
        3,
        history(event("add", 1), event("add", 6, key=COLLECTOR), rests=resting()),
    ),
    "an add that only the resync made up for": (
        3,
        history(event("add", 1), *run(61, 62), rests=resting()),
    ),
    "an add whose run died": (3, history(*run(1, None), rests=resting())),
    "an add forgotten at finish": (3, history(*run(1, 3), event("add", 2))),
    "a run from nowhere": (4, history(*run(1, 2), event("claim", 3, "u"))),
    "a write after the finish": (5, history(*run(1, 2), calls=[call(3)])),
    "a write by no run": (5, history(calls=[call(3)])),
    "two late writes of a frozen run": (
        5,
        history(*run(1, None), *run(22, 23, "u"), calls=[call(20), call(20.1)], faults=FROZEN),
    ),
    "a frozen run that goes on writing": (
        5,
        history(*run(1, None), *run(22, 23, "u"), calls=[call(20), call(21, "Tag")], faults=FROZEN),
    ),
    "a frozen run not rerun": (5, history(*run(1, None), calls=[call(20)], faults=FROZEN)),
    "two applies": (5, history(applies=[Apply(KEY, 1, 3), Apply(KEY, 2, 4, value="v2")])),
    "a lane over its limit": (6, history(*run(1, 3), *run(2, 4, "u", OTHER))),
    "a reader beside a writer": (7, history(*WRITER, *hold("read", 1.5, 3, "y"))),
    "a reader of two locks beside a writer": (
        7,
        history(*WRITER, *hold("read", 1.5, 3, "y", of="tg-0"), *hold("read", 1.5, 3, "y")),
    ),
    "a starved writer": (
        7,
        history(event("intend", 1, name="lattice:tg-1"), *hold("read", 1.1, 2, "y")),
    ),
    "starved readers": (7, history(*WRITER, *hold("write", 2.1, 3, "y"))),
    "a foreign group": (8, collecting(groups={"tg-1": None})),
    "an attached group": (8, collecting(service="s", lives={KEY: Life("s")})),
    "a wanted group": (8, collecting(groups=OURS, wants=[Want(KEY, "a", 1, 99)])),
    "collection with no lock": (8, collecting(locked=None)),
    "collection under another group's lock": (8, collecting(locked=("write", "tg-2"))),
    "collection as a reader": (8, collecting(locked=("read", "tg-1"))),
    "a service collected under another route's lock": (8, collecting_a_service(OTHER)),
    "a group attached without its lock": (8, collecting(call(2, "CreateRule", *RULE, "tg-3"))),
    "a group filled without its lock": (8, collecting(call(2, "RegisterTargets", "tg-3"))),
    "a late finalizer": (9, history(*run(1, 4), calls=[call(2)], lives={KEY: Life(bare_at=3)})),
    "cleanup after the finalizer": (
        9,
        history(*run(1, 4), calls=[call(3, service="s")], lives={OTHER: Life("s", gone_at=2)}),
    ),
    "a queue with no consumer": (10, history(rests=resting(shards={"w": {"lane": [0]}}))),
    "a queue with two": (
        10,
        history(rests=resting(shards=EVERY_SHARD | {"v": {"lane": [Key.parse(KEY).shard]}})),
    ),
    "a key borrowed at once": (10, borrowing(61.3)),
    "an unsharded key borrowed": (10, borrowing(62.1, sharded=False)),
    "more attempts than turns": (11, spending(2.05, 2.06, 2.07)),
    "a spare turn used late": (11, spending(9)),
    "an attempt with no grant": (11, history(*run(1, 3), calls=[call(2)], granted=False)),
    "a difference": (12, history(rests=resting(differences=["An orphan."]))),
    "a resync that writes": (12, history(*run(61, 63), calls=[call(62)], rests=resting())),
    "a resync that applies": (12, history(applies=[Apply(KEY, 61, 62)], rests=resting())),
    "a resync that edits": (12, history(rests=resting(rewritten=[KEY]))),
}


@pytest.mark.parametrize("name", GOOD)
def test_a_good_history_passes(name):
    assert violations(GOOD[name]) == []


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_breaks_its_invariant_and_no_other(name):
    invariant, bad = BAD[name]
    assert {found.invariant for found in violations(bad)} == {invariant}


def test_every_check_fails_on_some_history():
    assert list(INVARIANTS) == list(range(1, 19))
    for number, checks in INVARIANTS.items():
        for check in checks:
            assert any(list(check(bad)) for n, bad in BAD.values() if n == number), check


def test_a_steady_leak_is_told_from_warming_up():
    assert grows(range(100, 160))
    assert not grows([80, 90, 100, 120, *[125, 130] * 30])
