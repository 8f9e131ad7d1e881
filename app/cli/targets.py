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
    kinds, found = _kinds(fleet, word), []
    for kind, route in kinds.items():
        if not route.api_version:
            found.append(Target(kind.key("", JOB_NAME), route, {}))
        elif body := fleet.kube.get(route.api_version, kind.name, namespace, name):
            found.append(Target(_key(kind, body), route, body))
    if not found:
        raise FleetError(
            f"There is no {next(iter(kinds)).name} named {name!r} in the namespace {namespace}. "
            "Check the name, or give its namespace with -n."
        )
    if len(found) > 1:
        choices = " or ".join(f"{target.route.name}.{target.key.group}" for target in found)
        raise FleetError(f"Several kinds have a {word} named {name!r}. Say {choices}.")
    return found[0]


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
        known = ", ".join(sorted({route.name for route in routes.values()}))
        raise FleetError(
            f"The fleet runs no kind called {word!r}, or its CRD is missing. It runs: {known}."
        )
    return matching


def _nouns(fleet: Fleet, kind: Kind, route: KindRouting) -> tuple[str, ...]:
    if not route.api_version:
        return (route.name,)
    with contextlib.suppress(KindNotServed):
        resource = fleet.kube.resource(route.api_version, kind.name)
        return route.name, resource.plural, *resource.short_names
    return ()


def _key(kind: Kind, body: Json) -> Key:
    return kind.key(body["metadata"].get("namespace", ""), body["metadata"]["name"])
