"""Find the objects that a command line names, as kubectl would."""

import contextlib
from typing import NamedTuple

from app.api.definition import JOB_NAME
from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Key, Kind
from app.fleet.placement import Placement, read_placements
from app.kube.errors import KindNotServed
from app.kube.kubeconfig import default_namespace
from app.kube.transport import Json

NO_WATCHER = "No watcher has used this Redis yet. Start `reconfleet watch`, or check REDIS_URL."


class Target(NamedTuple):
    key: Key
    placement: Placement
    body: Json
    """Empty for a job."""


def find_object(fleet: Fleet, word: str, name: str | None, namespace: str | None) -> Target:
    if name is None:
        word, _, name = word.partition("/")
    if not name:
        raise FleetError(f"Name the object too, as in `{word} NAME` or `{word}/NAME`.")
    namespace = namespace or default_namespace(fleet.settings.kubeconfig)
    kinds = _kinds(fleet, word)
    named = (Target(kind.key(namespace, name), placement, {}) for kind, placement in kinds.items())
    found = [target for each in named if (target := with_body(fleet, each))]
    if not found:
        raise FleetError(
            f"There is no {next(iter(kinds)).name} named {name!r} in the namespace {namespace}. "
            "Check the name, or give its namespace with -n."
        )
    if len(found) > 1:
        choices = " or ".join(f"{target.placement.name}.{target.key.group}" for target in found)
        raise FleetError(f"Several kinds have a {word} named {name!r}. Say {choices}.")
    return found[0]


def find_key(fleet: Fleet, key: Key) -> Target:
    """Return the key's target, with no body yet. This needs only Redis."""
    placements = read_placements(fleet.store)
    if not placements:
        raise FleetError(NO_WATCHER)
    if key.type not in placements:
        raise _unknown_kind(key.type.label, placements)
    return Target(key, placements[key.type], {})


def with_body(fleet: Fleet, target: Target) -> Target | None:
    """Read the target's object. Return None if the cluster has none of that name."""
    key, placement = target.key, target.placement
    if not placement.api_version:
        return Target(key.type.key("", JOB_NAME), placement, {})
    body = fleet.kube.get(placement.api_version, key.kind, key.namespace, key.name)
    return Target(_key(key.type, body), placement, body) if body else None


def find_all(fleet: Fleet, word: str, namespace: str | None, everywhere: bool) -> list[Key]:
    namespaces = fleet.settings.namespaces or ("",)
    if not everywhere:
        namespaces = (namespace or default_namespace(fleet.settings.kubeconfig),)
    keys = []
    for kind, placement in _kinds(fleet, word).items():
        if not placement.api_version:
            keys.append(kind.key("", JOB_NAME))
            continue
        for each in namespaces:
            found = fleet.kube.list_metadata(placement.api_version, kind.name, each)
            keys += [_key(kind, body) for body in found]
    return keys


def _kinds(fleet: Fleet, word: str) -> dict[Kind, Placement]:
    """Two API groups may have a kind of the same name."""
    placements = read_placements(fleet.store)
    if not placements:
        raise FleetError(NO_WATCHER)
    noun, _, group = word.lower().partition(".")
    matching = {
        kind: placement
        for kind, placement in placements.items()
        if (not group or group in (kind.group, ".".join(placement.api_version.split("/")[::-1])))
        and noun in _nouns(fleet, kind, placement)
    }
    if not matching:
        raise _unknown_kind(word, placements)
    return matching


def _unknown_kind(word: str, placements: dict[Kind, Placement]) -> FleetError:
    known = ", ".join(sorted({placement.name for placement in placements.values()}))
    return FleetError(
        f"The fleet runs no kind called {word!r}, or its CRD is missing. It runs: {known}."
    )


def _nouns(fleet: Fleet, kind: Kind, placement: Placement) -> tuple[str, ...]:
    if not placement.api_version:
        return (placement.name,)
    with contextlib.suppress(KindNotServed):
        resource = fleet.kube.resource(placement.api_version, kind.name)
        return placement.name, resource.plural, *resource.short_names
    return ()


def _key(kind: Kind, body: Json) -> Key:
    return kind.key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
