"""Decide which finalizer is a controller's own, and how to add and remove it. No I/O. Internal.

Controllers that name none share `reconfleet.io/cleanup`. Several fleets may watch one kind, so an
annotation lists the namespaces of those that hold it, and the last to let go removes it. Without
that annotation it belongs to whoever finds it, which is how the first release left it.
"""

from typing import Any

from app.api.objects import Object

SHARED = "reconfleet.io/cleanup"
HOLDERS = "reconfleet.io/cleanup-by"


def is_held(found: Object, own_name: str, fleet: str) -> bool:
    """Whether the object waits for this controller's cleanup."""
    finalizers, holders = found.metadata.get("finalizers") or [], _holders(found)
    return own_name in finalizers or (SHARED in finalizers and (fleet in holders or not holders))


def other_holders(found: Object, fleet: str) -> list[str]:
    return [holder for holder in _holders(found) if holder != fleet]


def patch(found: Object, own_name: str, fleet: str, *, held: bool) -> dict[str, Any] | None:
    """The merge patch that makes this controller hold the object or let it go, if one is needed."""
    old = found.metadata.get("finalizers") or []
    holders = other_holders(found, fleet)
    if held and not own_name:
        holders = sorted([*holders, fleet])
    wanted = {SHARED: bool(holders), own_name: held and bool(own_name)}
    new = [name for name in old if wanted.get(name, True)]
    new += [name for name, present in wanted.items() if present and name not in old]
    if (new, holders) == (old, _holders(found)):
        return None
    return {"metadata": {"finalizers": new, "annotations": {HOLDERS: ",".join(holders) or None}}}


def _holders(found: Object) -> list[str]:
    if SHARED not in (found.metadata.get("finalizers") or []):
        return []
    return sorted(filter(None, found.annotations.get(HOLDERS, "").split(",")))
