"""Apply objects on behalf of one key, without touching what others have made or set.

Each key has a field manager of its own, so keys that apply different fields of one object keep
them. Keys that apply the same fields, as when each writes a whole list, are one writer. They then
share a manager, because a field goes only when every manager that holds it has left it out.
"""

import hashlib
from collections.abc import Iterator
from http import HTTPStatus

from app.core.errors import FleetError
from app.core.keys import Key
from app.kube.client import FIELD_MANAGER, Kube
from app.kube.errors import Forbidden, KubeError, NotFound
from app.kube.transport import Json

_SHARED = f"{FIELD_MANAGER}/shared"

_known_to_be_shared: set[tuple[str, ...]] = set()


def apply_for(kube: Kube, key: Key, body: Json) -> Json:
    place = _place(body)
    manager = _SHARED if place in _known_to_be_shared else _manager_of(key)
    applied = kube.apply(body, manager)
    ours = _our_fields(applied)
    mine = ours.pop(manager, set())
    # The first release's manager may hold this key's own fields, so it proves nothing.
    if manager != _SHARED and (
        _SHARED in ours
        or any(mine & theirs for name, theirs in ours.items() if name != FIELD_MANAGER)
    ):
        _known_to_be_shared.add(place)
        return apply_for(kube, key, body)
    for name in ours if manager == _SHARED else ours.keys() & {FIELD_MANAGER}:
        applied = _give_up(kube, applied, name)
    return applied


def require_ownable(kube: Kube, owner: Key, body: Json) -> None:
    """Raise if the object exists and someone else made it, since owning it would delete it too."""
    found = _read(kube, *(place := _place(body)))
    if found is None or _is_owned_by(found, owner) or _was_made_for(found, owner):
        return
    raise FleetError(
        f"{Key('', *place[1:]).label} exists, and was not made for {owner.label}. Owning it would "
        "delete it with its owner. Remove it, choose another name, or pass adopt=True."
    )


def _read(kube: Kube, *place: str) -> Json | None:
    api_version, kind, namespace, name = place
    try:
        return kube.get(api_version, kind, namespace, name)
    except Forbidden:
        # A controller may have been given only create and patch. An empty patch reads too.
        try:
            return kube.patch(api_version, kind, namespace, name, {})
        except NotFound:
            return None


def _give_up(kube: Kube, found: Json, manager: str) -> Json:
    """Apply nothing as this manager, which removes the fields that it alone holds."""
    metadata = {k: v for k, v in found["metadata"].items() if k in ("namespace", "name", "uid")}
    empty = {"apiVersion": found["apiVersion"], "kind": found["kind"], "metadata": metadata}
    try:
        return kube.apply(empty, manager)
    except KubeError as error:
        if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
    return found  # It holds another key's required fields, until that key has run.


def _is_owned_by(found: Json, owner: Key) -> bool:
    owners = found["metadata"].get("ownerReferences") or []
    return any((other["kind"], other["name"]) == (owner.kind, owner.name) for other in owners)


def _was_made_for(found: Json, owner: Key) -> bool:
    """Whether this key applied it, or another owner did, and nobody else set its content."""
    ours = _our_fields(found).keys()
    is_its_own = bool(ours & {_manager_of(owner), _SHARED, FIELD_MANAGER})
    has_our_owner = bool(ours and found["metadata"].get("ownerReferences"))
    others = (
        e.get("fieldsV1", {}) for e in _entries(found) if e["manager"] not in {*ours, FIELD_MANAGER}
    )
    is_untouched = all(fields.keys() <= {"f:metadata", "f:status"} for fields in others)
    return (is_its_own or has_our_owner) and is_untouched


def _our_fields(found: Json) -> dict[str, set[tuple[str, ...]]]:
    """The content that each of the fleet's managers holds. A label or a `type` is no content."""
    return {
        entry["manager"]: {
            path
            for path in _leaves(entry.get("fieldsV1", {}))
            if path[1:] and path[0] != "f:metadata"
        }
        for entry in _entries(found)
        if entry["manager"].partition("/")[0] == FIELD_MANAGER and entry["operation"] == "Apply"
    }


def _leaves(fields: Json) -> Iterator[tuple[str, ...]]:
    for name, inner in fields.items():
        if name != ".":
            yield from ((name, *path) for path in (_leaves(inner) if inner else [()]))


def _manager_of(key: Key) -> str:
    return f"{FIELD_MANAGER}/{key.kind}/{hashlib.sha256(str(key).encode()).hexdigest()[:16]}"


def _place(body: Json) -> tuple[str, ...]:
    metadata = body["metadata"]
    return body["apiVersion"], body["kind"], metadata.get("namespace", ""), metadata["name"]


def _entries(found: Json) -> list[Json]:
    return found["metadata"].get("managedFields") or []
