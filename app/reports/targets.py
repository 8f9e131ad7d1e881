"""Find the objects that a command line names, as kubectl would."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from redis import RedisError

from app.api.definition import JOB_NAME
from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Key, Kind
from app.fleet.placement import Placement, read_placements
from app.kube.errors import Forbidden, KindNotServed
from app.kube.kubeconfig import default_namespace
from app.kube.transport import Json

NO_WATCHER = "No watcher has used this Redis yet. Start `reconfleet watch`, or check REDIS_URL."

_T = TypeVar("_T")


class Target(NamedTuple):
    key: Key
    placement: Placement
    body: Json
    """Empty for a job."""

    @property
    def has_queue(self) -> bool:
        """False without the fleet's Redis, as on a team's own machine."""
        return bool(self.placement.lane)


def candidates(fleet: Fleet, word: str, name: str | None, namespace: str | None) -> list[Target]:
    """Return each object that the words could name, with no body yet. It may not exist."""
    if name is None:
        word, _, name = word.partition("/")
    if not name:
        raise FleetError(f"Name the object too, as in `{word} NAME` or `{word}/NAME`.")
    namespace = namespace or default_namespace(fleet.settings.kubeconfig)
    return [Target(kind.key(namespace, name), p, {}) for kind, p in _kinds(fleet, word).items()]


def find_object(fleet: Fleet, word: str, name: str | None, namespace: str | None) -> Target:
    named = candidates(fleet, word, name, namespace)
    found, key = where_allowed(fleet, named, partial(with_body, fleet)), named[0].key
    if not found:
        raise FleetError(
            f"There is no {key.kind} named {key.name!r} in the namespace {key.namespace}. "
            "Check the name, or give its namespace with -n."
        )
    if len(found) > 1:
        choices = " or ".join(f"{target.placement.name}.{target.key.group}" for target in found)
        raise FleetError(f"Several kinds have a {key.kind} named {key.name!r}. Say {choices}.")
    return found[0]


def where_allowed(
    fleet: Fleet, targets: Sequence[Target], read: Callable[[Target], _T | None]
) -> list[_T]:
    """Return what `read` finds. A team may read only some of the kinds that share a name.

    Raises if nothing was found and, of the namespaced kinds or else of all, none may be read.
    """
    found, refusals = list[_T](), {}
    for target in targets:
        try:
            found += filter(None, [read(target)])
        except Forbidden as refusal:
            refusals[target.key] = refusal
    likely = [target for target in targets if is_namespaced(fleet, target)] or targets
    if not found and all(target.key in refusals for target in likely):
        raise refusals[likely[0].key]
    return found


def is_namespaced(fleet: Fleet, target: Target) -> bool:
    api_version = target.placement.api_version
    return bool(api_version) and fleet.kube.resource(api_version, target.key.kind).namespaced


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


def find_all(fleet: Fleet, word: str, namespace: str | None, everywhere: bool) -> list[Target]:
    """Return every object of a kind. Each body holds only metadata."""
    namespaces = fleet.settings.namespaces or ("",)
    if not everywhere:
        namespaces = (namespace or default_namespace(fleet.settings.kubeconfig),)

    def listed(any_one: Target) -> list[Target]:
        kind, placement = any_one.key.type, any_one.placement
        if not placement.api_version:
            return [Target(kind.key("", JOB_NAME), placement, {})]
        return [
            Target(_key(kind, body), placement, body)
            for each in namespaces
            for body in fleet.kube.list_metadata(placement.api_version, kind.name, each)
        ]

    kinds = [Target(kind.key("", ""), p, {}) for kind, p in _kinds(fleet, word).items()]
    return [target for some in where_allowed(fleet, kinds, listed) for target in some]


def _kinds(fleet: Fleet, word: str) -> dict[Kind, Placement]:
    """Two API groups may have a kind of the same name. Without Redis, the cluster is asked."""
    noun, _, group = word.lower().partition(".")
    published: dict[Kind, Placement] = {}
    with contextlib.suppress(RedisError):
        published = read_placements(fleet.store)
    placements = published or {
        Kind.of(api_version, kind): Placement(kind.lower(), "", api_version=api_version)
        for api_version, kind in fleet.kube.kinds_called(noun)
    }
    matching = {
        kind: placement
        for kind, placement in placements.items()
        if (not group or group in (kind.group, ".".join(placement.api_version.split("/")[::-1])))
        and noun in _nouns(fleet, kind, placement)
    }
    if not (matching or published):
        raise FleetError(
            f"The cluster has no kind called {word!r}. A job is found only through the fleet's "
            "Redis, so check REDIS_URL."
        )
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
