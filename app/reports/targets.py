"""Find the objects that a command line names, as kubectl would."""

import contextlib
from typing import NamedTuple

from app.api.definition import JOB_NAME
from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Key, Kind
from app.fleet.routes import KindRouting, read_routes
from app.kube.errors import KindNotServed
from app.kube.transport import Json, default_namespace

NO_WATCHER = "No watcher has used this Redis yet. Start `reconfleet watch`, or check REDIS_URL."


class Target(NamedTuple):
    key: Key
    route: KindRouting
    body: Json
    """Empty for a job."""


def find_object(fleet: Fleet, word: str, name: str | None, namespace: str | None) -> Target:
    if name is None:
        word, _, name = word.partition("/")
    if not name:
        raise FleetError(f"Name the object too, as in `{word} NAME` or `{word}/NAME`.")
    namespace = namespace or default_namespace(fleet.settings.kubeconfig)
    kinds = _kinds(fleet, word)
    named = (Target(kind.key(namespace, name), route, {}) for kind, route in kinds.items())
    found = [target for each in named if (target := with_body(fleet, each))]
    if not found:
        raise FleetError(
            f"There is no {next(iter(kinds)).name} named {name!r} in the namespace {namespace}. "
            "Check the name, or give its namespace with -n."
        )
    if len(found) > 1:
        choices = " or ".join(f"{target.route.name}.{target.key.group}" for target in found)
        raise FleetError(f"Several kinds have a {word} named {name!r}. Say {choices}.")
    return found[0]


def find_key(fleet: Fleet, key: Key) -> Target:
    """Return the key's target, with no body yet. This needs only Redis."""
    routes = read_routes(fleet.store)
    if not routes:
        raise FleetError(NO_WATCHER)
    if key.type not in routes:
        raise _unknown_kind(key.type.label, routes)
    return Target(key, routes[key.type], {})


def with_body(fleet: Fleet, target: Target) -> Target | None:
    """Read the target's object. Return None if the cluster has none of that name."""
    key, route = target.key, target.route
    if not route.api_version:
        return Target(key.type.key("", JOB_NAME), route, {})
    body = fleet.kube.get(route.api_version, key.kind, key.namespace, key.name)
    return Target(_key(key.type, body), route, body) if body else None


def find_all(fleet: Fleet, word: str, namespace: str | None, everywhere: bool) -> list[Key]:
    namespace = "" if everywhere else namespace or default_namespace(fleet.settings.kubeconfig)
    keys = []
    for kind, route in _kinds(fleet, word).items():
        if not route.api_version:
            keys.append(kind.key("", JOB_NAME))
            continue
        for page in fleet.kube.pages(route.api_version, kind.name, namespace, metadata_only=True):
            keys += [_key(kind, body) for body in page["items"]]
    return keys


def _kinds(fleet: Fleet, word: str) -> dict[Kind, KindRouting]:
    """Two API groups may have a kind of the same name."""
    routes = read_routes(fleet.store)
    if not routes:
        raise FleetError(NO_WATCHER)
    noun, _, group = word.lower().partition(".")
    matching = {
        kind: route
        for kind, route in routes.items()
        if (not group or group in (kind.group, ".".join(route.api_version.split("/")[::-1])))
        and noun in _nouns(fleet, kind, route)
    }
    if not matching:
        raise _unknown_kind(word, routes)
    return matching


def _unknown_kind(word: str, routes: dict[Kind, KindRouting]) -> FleetError:
    known = ", ".join(sorted({route.name for route in routes.values()}))
    return FleetError(
        f"The fleet runs no kind called {word!r}, or its CRD is missing. It runs: {known}."
    )


def _nouns(fleet: Fleet, kind: Kind, route: KindRouting) -> tuple[str, ...]:
    if not route.api_version:
        return (route.name,)
    with contextlib.suppress(KindNotServed):
        resource = fleet.kube.resource(route.api_version, kind.name)
        return route.name, resource.plural, *resource.short_names
    return ()


def _key(kind: Kind, body: Json) -> Key:
    return kind.key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
