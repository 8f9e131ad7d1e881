"""Work out the RBAC rules that a set of controllers needs in every namespace. Internal."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from app.api.definition import Definition, Permission
from app.core.keys import Kind
from app.fleet.permits import fleet_lease

LEASES = ("coordination.k8s.io", "leases")

Rule = dict[str, list[str]]
Plural = Callable[[str, str], str | None]
"""Given an API version and a kind, its resource's name, or None to leave the kind out."""


def guess_plural(api_version: str, kind: str) -> str:
    word = kind.lower()
    if word.endswith("y") and word[-2] not in "aeiou":
        return f"{word[:-1]}ies"
    if word == "endpoints":
        return word
    return f"{word}es" if word.endswith(("s", "x", "ch", "sh")) else f"{word}s"


def plurals_in(definitions: Mapping[Kind, Definition]) -> Callable[[str, str], str]:
    """Name a resource as its model does, or else by a guess."""
    named = {kind: d.model._crd.plural for kind, d in definitions.items() if d.model}
    return lambda api, kind: named.get(Kind.of(api, kind)) or guess_plural(api, kind)


def watcher_needs(definitions: Mapping[Kind, Definition], plural: Plural) -> Iterator[Permission]:
    for definition in definitions.values():
        watched = [(watch.api_version, watch.type) for watch in definition.watches]
        watched += [] if definition.job else [(definition.api_version, definition.type)]
        for api_version, kind in watched:
            if name := plural(api_version, kind.name):
                yield Permission(kind.group, name, ["list", "watch"])
        if definition.permit:
            yield Permission(*LEASES, ["create", "get", "update"], fleet_lease(definition.permit))
        if old := definition.replaces:
            yield Permission(*LEASES, ["get", "list", "update"], old.lease)
        if old and old.image:
            yield Permission("", "pods", ["list"])


def worker_needs(definitions: Mapping[Kind, Definition], plural: Plural) -> Iterator[Permission]:
    """What the engine does in a run, what `owns` implies, and what the plug-ins declare."""
    for kind, definition in definitions.items():
        if not definition.job and (name := plural(definition.api_version, kind.name)):
            yield Permission(
                kind.group, name, ["get"] if definition.during_deletion else ["get", "patch"]
            )
            if kind.is_custom and not definition.during_deletion:
                yield Permission(kind.group, f"{name}/status", ["patch"])
        for watch in (watch for watch in definition.watches if watch.owned):
            if name := plural(watch.api_version, watch.kind):
                yield Permission(watch.type.group, name, ["get", "create", "patch"])
        if definition.plugin:
            yield from definition.plugin.permissions


def as_rules(permissions: Iterable[Permission]) -> list[Rule]:
    """One rule for all the resources of a group that need the same verbs."""
    verbs: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for group, resource, some, name in permissions:
        verbs[name, group, resource].update(some)
    resources: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (name, group, resource), all_verbs in sorted(verbs.items()):
        resources[name, group, tuple(sorted(all_verbs))].append(resource)
    return [
        {"apiGroups": [group], "resources": names, "verbs": list(shared)}
        | ({"resourceNames": [name]} if name else {})
        for (name, group, shared), names in resources.items()
    ]
