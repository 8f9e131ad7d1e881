"""Apply objects on behalf of one owner, without touching what others have made or set."""

import hashlib
from contextlib import suppress
from http import HTTPStatus

from app.core.errors import FleetError
from app.core.keys import Key
from app.kube.client import FIELD_MANAGER, Kube
from app.kube.errors import Forbidden, KubeError
from app.kube.transport import Json


def apply_for(kube: Kube, key: Key, body: Json) -> Json:
    """Apply under the key's own field manager, so that another key's fields are left alone."""
    digest = hashlib.sha256(str(key).encode()).hexdigest()[:16]
    applied = kube.apply(body, f"{FIELD_MANAGER}/{key.kind}/{digest}")
    if not any(_is_shared_manager(entry) for entry in _managers(applied)):
        return applied
    # The first release applied everything under one manager. While that one still holds a field,
    # leaving the field out would not remove it. An empty apply makes it let go.
    place = {k: v for k, v in applied["metadata"].items() if k in ("namespace", "name", "uid")}
    try:
        return kube.apply(
            {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": place}
        )
    except KubeError as error:
        if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
            raise
    return applied  # It holds another key's required fields, until that key has run.


def require_ownable(kube: Kube, owner: Key, body: Json) -> None:
    """Raise if the object exists and someone else made it, since owning it would delete it too."""
    place = body["metadata"].get("namespace", ""), body["metadata"]["name"]
    found = None
    with suppress(Forbidden):  # A controller may have been given only create and patch.
        found = kube.get(body["apiVersion"], body["kind"], *place)
    if found is None or _is_owned_by(found, owner) or _was_made_by_the_fleet(found):
        return
    raise FleetError(
        f"{Key('', body['kind'], *place).label} exists, and was not made for {owner.label}. Owning "
        "it would delete it with its owner. Remove it, choose another name, or pass adopt=True."
    )


def _is_owned_by(found: Json, owner: Key) -> bool:
    owners = found["metadata"].get("ownerReferences") or []
    return any((other["kind"], other["name"]) == (owner.kind, owner.name) for other in owners)


def _was_made_by_the_fleet(found: Json) -> bool:
    """Whether we applied it, and others have at most touched its metadata and status."""
    ours = [e for e in _managers(found) if e["manager"].partition("/")[0] == FIELD_MANAGER]
    others = (entry.get("fieldsV1", {}) for entry in _managers(found) if entry not in ours)
    is_applied = any(entry["operation"] == "Apply" for entry in ours)
    return is_applied and all(fields.keys() <= {"f:metadata", "f:status"} for fields in others)


def _is_shared_manager(entry: Json) -> bool:
    return (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Apply")


def _managers(found: Json) -> list[Json]:
    return found["metadata"].get("managedFields") or []
