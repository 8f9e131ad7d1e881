"""Invariants 7 and 8: the locks, and what they keep garbage collection from. No I/O."""

from collections import defaultdict

from app.core.keys import Key
from tests.chaos.history import COLLECTOR, ROUNDING, describe, grouped, ids, inside, overlaps

_INTENT_SECONDS, _REST_SECONDS = 0.5, 0.25
_USES = ("RegisterTargets", "DeregisterTargets", "UpdateTargetGroup", "DeleteTargetGroup")
_ATTACHMENTS = ("CreateListener", "UpdateListener", "CreateRule", "UpdateRule", "BatchUpdateRule")


def a_writer_is_alone(history):
    for name, holds in grouped(history.locks.values(), lambda hold: hold.grant["name"]).items():
        for hold, others in overlaps(holds):
            for other in others:
                if "write" in (hold.grant["side"], other.grant["side"]):
                    yield f"The holds {hold} and {other} of {name} overlap, though one writes."


def neither_side_starves(history):
    """No reader passes a waiting writer of its lock, and readers get a turn after each writer."""
    waiting_until, resting_until = defaultdict(int), defaultdict(int)
    for event in history.of("intend", "withdraw", "lock", "unlock"):
        at, side, name = event["at"], event.get("side"), event["name"]
        if event["op"] == "intend":
            waiting_until[name] = at + _INTENT_SECONDS
        elif event["op"] == "withdraw":
            waiting_until[name] = 0
        elif event["op"] == "unlock":
            if side == "write":
                resting_until[name] = at + _REST_SECONDS
        elif side == "write":
            waiting_until[name] = 0
            if at < resting_until[name] - ROUNDING:
                yield f"A writer followed another at {at:.3f}, with no turn for readers."
        elif at < waiting_until[name] - ROUNDING:
            yield f"A reader passed a waiting writer at {at:.3f}."


def collection_takes_only_garbage(history):
    holds = grouped(history.locks.values(), lambda hold: hold.grant["run"])
    routes = {life.service: key for key, life in history.lives.items() if life.service}
    for call in history.writes:
        if history.key_of(call) == COLLECTOR:
            route = routes.get(call["service"])
            began = {
                subject: _held_since(holds, call, "write", subject)
                for subject in ([Key.parse(route).label] if route else ids(call, "tg-"))
            }
            is_locked = any(inside(call, hold) for hold in holds[call["run"]])
            is_locked &= None not in began.values()
            if not is_locked and not history.was_frozen(history.leases[call["run"]]):
                yield f"{describe(call)} was made without the write lock of its subject."
            for group in ids(call, "tg-"):
                owner, since = history.groups.get(group, ()), began.get(group)
                # An edit that comes after the lock was taken may be missed. The owner then runs.
                wants = (w for w in history.wants if (w.key, w.backend) == owner and since)
                if owner is None:
                    yield f"{describe(call)} touched a foreign group."
                elif route:  # The simulator names a service only while it forwards to the group.
                    yield f"{describe(call)} touched an attached group."
                elif any(w.start < since and call["time"] < w.end for w in wants):
                    yield f"{describe(call)} touched a group that {owner[0]} wanted."


def groups_are_used_under_their_lock(history):
    holds = grouped(history.locks.values(), lambda hold: hold.grant["run"])
    for call in history.writes:
        lease = history.leases.get(call["run"])
        is_routes = lease and lease.grant["key"] != COLLECTOR and not history.was_frozen(lease)
        if is_routes and call["operation"] in _USES + _ATTACHMENTS:
            for group in ids(call, "tg-"):
                if _held_since(holds, call, "read", group) is None:
                    yield f"{describe(call)} was made without the read lock of {group}."


def _held_since(holds, call, side, subject):
    """When the call's run took the lock of a group or route, or None if it does not hold it."""
    for hold in holds[call["run"]]:
        is_the_lock = (hold.grant["name"], hold.grant["side"]) == (f"lattice:{subject}", side)
        if is_the_lock and inside(call, hold):
            return hold.start
    return None
