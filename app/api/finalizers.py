"""Decide which finalizer is a controller's own, and how to add and remove it. No I/O. Internal.

Controllers that name none share `reconfleet.io/cleanup`. Several fleets may watch one kind, so an
annotation lists the namespaces of those that hold it, and the last to let go removes it. The first
release wrote no annotation. Such a finalizer may be another fleet's, so it is removed only from an
object that is being deleted, and only after a cleanup.
"""

from typing import Any

from app.api.objects import Object

SHARED = "reconfleet.io/cleanup"
HOLDERS = "reconfleet.io/cleanup-by"


def is_held(found: Object, own_name: str, fleet: str) -> bool:
    """Whether the object is known to wait for this controller's cleanup."""
    return own_name in (found.metadata.get("finalizers") or []) or fleet in _holders(found)


def has_no_holder(found: Object) -> bool:
    return SHARED in (found.metadata.get("finalizers") or []) and not _holders(found)


def other_holders(found: Object, fleet: str) -> list[str]:
    return [holder for holder in _holders(found) if holder != fleet]


def patch(found: Object, own_name: str, fleet: str, *, held: bool) -> dict[str, Any] | None:
    """The merge patch that makes this controller hold the object or let it go, if one is needed."""
    old = found.metadata.get("finalizers") or []
    holders = other_holders(found, fleet)
    if held and not own_name:
        holders = sorted([*holders, fleet])
    stays = has_no_holder(found) and "deletionTimestamp" not in found.metadata
    wanted = {SHARED: bool(holders) or stays, own_name: held and bool(own_name)}
    new = [name for name in old if wanted.get(name, True)]
    new += [name for name, present in wanted.items() if present and name not in old]
    if (new, holders) == (old, _holders(found)):
        return None
    return {"metadata": {"finalizers": new, "annotations": {HOLDERS: ",".join(holders) or None}}}


def _holders(found: Object) -> list[str]:
    if SHARED not in (found.metadata.get("finalizers") or []):
        return []
    return sorted(filter(None, found.annotations.get(HOLDERS, "").split(",")))
