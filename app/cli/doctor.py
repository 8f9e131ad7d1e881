"""Check what a fleet needs, with the settings and the identity that this process has."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Literal, NamedTuple

from app.api import Permission, Runtime
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.loading import entries, load_controllers, plugins_of
from app.api.permissions import LEASES, watcher_needs, worker_needs
from app.core.errors import FleetError
from app.core.keys import Kind
from app.fleet.ownership import read_ownership
from app.fleet.placement import read_placements
from app.kube.approvals import APPROVAL, APPROVALS, NO_POLICY, WORKER_VERBS
from app.kube.client import Kube
from app.kube.errors import KindNotServed
from app.kube.lease import WATCHER_LEASE
from app.settings import Settings


class Finding(NamedTuple):
    level: Literal["ok", "warn", "FAIL"]
    check: str
    problem: str | None = None


class Access(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        place = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{'.' if self.group else ''}{self.group}{place}"


def examine(role: str) -> Iterator[Finding]:
    settings = Settings.load()
    fleet = Fleet(settings)
    redis = _attempt(f"Redis at {fleet.store.address}, with noeviction", fleet.store.check)
    yield redis
    cluster = _attempt("Kubernetes API", lambda: fleet.kube.transport.send("GET", "/version"))
    yield cluster
    if redis.level == cluster.level == "ok":
        yield _attempt("Redis database, not another fleet's", lambda: _require_admission(fleet))
    if cluster.level == "ok" and role != "watcher":
        yield _approvals(fleet)
    for entry in entries(settings.controllers):
        try:
            definitions = load_controllers(entry)
            if redis.level == "ok":
                yield from _unwatched(fleet, entry, definitions)
            if cluster.level == "ok":
                yield _crds(fleet.kube, entry, definitions)
                yield _rbac(fleet.kube, entry, _needs(fleet, role, definitions))
            for plugin in plugins_of(definitions) if role != "watcher" else ():
                for check, problem in (
                    found for run in plugin.checks for found in run(Runtime(fleet))
                ):
                    yield Finding("FAIL" if problem else "ok", f"{entry}: {check}", problem)
        except FleetError as error:
            yield Finding("FAIL", entry, str(error))
        except Exception as error:  # A plug-in's own check may raise anything.
            yield Finding("FAIL", entry, f"A check raised {type(error).__name__}: {error}")


def _attempt(check: str, action: Callable[[], object]) -> Finding:
    try:
        action()
    except FleetError as error:
        return Finding("FAIL", check, str(error))
    return Finding("ok", check)


def _require_admission(fleet: Fleet) -> None:
    namespace, found = fleet.settings.namespace, read_ownership(fleet.store)
    if namespace in found.refused:
        raise FleetError(found.refusal(namespace))


def _approvals(fleet: Fleet) -> Finding:
    check = "Teams' approvals"
    if not _plural(fleet.kube, *APPROVAL):
        problem = "Only the administrator can approve. Apply k8s/chart/crds.yaml."
        return Finding("warn", check, problem)
    if not fleet.approvals.is_vouched_for():
        return Finding("warn", check, f"No second person can be required. {NO_POLICY}")
    return Finding("ok", check)


def _unwatched(
    fleet: Fleet, entry: str, definitions: Mapping[Kind, Definition]
) -> Iterator[Finding]:
    placements = read_placements(fleet.store)
    if placements and (
        missing := sorted(kind.label for kind in definitions.keys() - placements.keys())
    ):
        problem = f"No watcher has {', '.join(missing)}. Add {entry} to the watchers' CONTROLLERS."
        yield Finding("warn", f"{entry}: watched", problem)


def _crds(kube: Kube, entry: str, definitions: Mapping[Kind, Definition]) -> Finding:
    custom = {k: d.api_version for k, d in definitions.items() if not d.job and "." in k.group}
    custom.pop(Kind("discovery.k8s.io", "EndpointSlice"), None)
    missing = sorted(k for k, version in custom.items() if not _plural(kube, version, k.name))
    if not missing:
        return Finding("ok", f"{entry}: CRDs")
    names = ", ".join(f"{kind.name}.{kind.group}" for kind in missing)
    problem = f"Not installed: {names}. Install the CRDs of the kinds that you use."
    return Finding("FAIL" if len(missing) == len(custom) else "warn", f"{entry}: CRDs", problem)


def _plural(kube: Kube, api_version: str, kind: str) -> str | None:
    """None if the cluster does not have the kind."""
    with contextlib.suppress(KindNotServed):
        return kube.resource(api_version, kind).plural
    return None


def _needs(fleet: Fleet, role: str, definitions: Mapping[Kind, Definition]) -> Iterator[Access]:
    namespace, plural = fleet.settings.namespace, partial(_plural, fleet.kube)
    everywhere: list[Permission] = []
    if role != "worker":
        everywhere += watcher_needs(definitions, plural)
        yield Access("create", *LEASES, namespace)
        yield from (Access(verb, *LEASES, namespace, WATCHER_LEASE) for verb in ("get", "update"))
        yield from (Access(verb, "", "configmaps", namespace) for verb in ("list", "watch"))
    if role != "watcher":
        everywhere += worker_needs(definitions, plural)
        everywhere.append(Permission("", "events", ["create"]))
        if plugins_of(definitions):
            yield from (Access(verb, "", "configmaps", namespace) for verb in WORKER_VERBS)
        if fleet.settings.pod_name:
            for resource in (("", "pods"), ("apps", "replicasets")):
                yield from (Access(verb, *resource, namespace) for verb in ("get", "list", "watch"))
    if plural(*APPROVAL):
        roles = {"watcher": ["list", "watch"], "worker": list(WORKER_VERBS)}
        everywhere += [Permission(*APPROVALS, v) for r, v in roles.items() if role in (r, "both")]
    for group, name, verbs, only in everywhere:
        for place in fleet.settings.namespaces or ("",):
            yield from (Access(verb, group, name, place, only) for verb in verbs)


def _rbac(kube: Kube, entry: str, needs: Iterable[Access]) -> Finding:
    denied = [str(access) for access in sorted(set(needs)) if not _allowed(kube, access)]
    if not denied:
        return Finding("ok", f"{entry}: RBAC")
    problem = f"This identity may not: {'; '.join(denied)}. Grant these in a ClusterRole or Role."
    return Finding("FAIL", f"{entry}: RBAC", problem)


def _allowed(kube: Kube, access: Access) -> bool:
    resource, _, subresource = access.resource.partition("/")
    attributes = access._asdict() | {"resource": resource, "subresource": subresource}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": attributes},
    }
    return bool(kube.create(review)["status"]["allowed"])
