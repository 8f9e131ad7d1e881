"""Apply objects on behalf of one key, without touching what others have made or set.

Each key has a field manager of its own, so keys that apply different fields of one object keep
them. Keys that apply the same fields, as when each writes a whole list, form a group. It shares
one manager, because a field goes only when every manager that holds it has left it out. An
annotation on the object lists each group's members.
"""

import hashlib
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus

from app.core.errors import FleetError
from app.core.keys import Key
from app.kube.client import FIELD_MANAGER, Kube
from app.kube.errors import Forbidden, KubeError, NotFound
from app.kube.transport import Json

_SHARED = f"{FIELD_MANAGER}/shared"
"""Each group's manager starts with this. Format 2 had one group, by this very name."""
_GROUPS = "reconfleet.io/applied-together"
"""Its value is entries of `key's hash=group's manager`, with commas between."""
_REMEMBERED_MEMBERS = 500
"""A key that is forgotten joins again when it next applies one of the group's fields."""

_managers: dict[tuple[Key, tuple[str, ...]], str] = {}
"""The groups that this process knows of. Each change of manager wakes the object's watchers."""


def apply_for(kube: Kube, key: Key, body: Json) -> Json:
    own, place = _manager_of(key), _place(body)
    manager = _managers.get((key, place), own)
    applied = kube.apply(body, manager)
    ours = _our_fields(applied)
    mine = ours.pop(manager, set())
    # Format 1's manager may hold this key's own fields, so it proves nothing.
    rivals = {name for name, theirs in ours.items() if mine & theirs and name != FIELD_MANAGER}
    group = _groups(applied).get(_hash_in(own), manager)
    outdated = ours.keys() & {FIELD_MANAGER}
    if rivals or group != manager:
        joining = {manager, group, *rivals}
        group = min(filter(_is_group, joining), default=f"{_SHARED}/{_hash_in(min(joining))}")
        kube.edit(applied, partial(_joined, group, {own, *joining}))
        applied = kube.apply(body, group)
        _managers[key, place] = group
        outdated |= joining - {group}
    for name in outdated:
        applied = _give_up(kube, applied, name)
    return applied


def _joined(group: str, managers: set[str], found: Json) -> Json | None:
    """Return the patch that puts these keys' managers, and these groups' members, in one group."""
    old = _groups(found)
    new = {member: group if former in managers else former for member, former in old.items()}
    new |= {_hash_in(name): group for name in sorted(managers) if not _is_group(name)}
    text = ",".join(map("=".join, list(new.items())[-_REMEMBERED_MEMBERS:]))
    return None if new == old else {"metadata": {"annotations": {_GROUPS: text}}}


def _groups(found: Json) -> dict[str, str]:
    text = (found["metadata"].get("annotations") or {}).get(_GROUPS, "")
    entries = (entry.partition("=") for entry in text.split(","))
    return {member: group for member, _, group in entries if _is_group(group)}


def _is_group(manager: str) -> bool:
    return manager.startswith(_SHARED)


def _hash_in(manager: str) -> str:
    return manager.rpartition("/")[2]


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
    is_its_own = bool(ours & {_manager_of(owner), FIELD_MANAGER}) or any(map(_is_group, ours))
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
