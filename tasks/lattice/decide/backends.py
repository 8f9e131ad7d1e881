"""Resolve a route's backendRefs. One that does not resolve is left out, and the rest share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from app.api import Condition, Key
from tasks.lattice.decide.groups import route_group, sole_port
from tasks.lattice.decide.rules import shares
from tasks.lattice.model import names
from tasks.lattice.model.conditions import RESOLVED_REFS
from tasks.lattice.model.desired import Backend, Group, Import, Json, Shares
from tasks.lattice.model.gateway import BackendRef, Route
from tasks.lattice.model.snapshots import BackendsSnapshot, EndpointsSnapshot

_GROUP_ARN = re.compile(r"arn:[a-z0-9-]+:vpc-lattice:[a-z0-9-]+:\d{12}:targetgroup/tg-[0-9a-z]{17}")


@dataclass(frozen=True)
class Backends:
    """The shares of each rule, and why some references were left out."""

    by_rule: list[Shares]
    problems: list[Condition]

    @property
    def groups(self) -> list[Group]:
        found = (backend for rule in self.by_rule for backend, _ in rule)
        return list(dict.fromkeys(backend for backend in found if isinstance(backend, Group)))


def resolve_backends(route: Route, snapshot: BackendsSnapshot) -> Backends:
    by_rule, problems = [], []
    for rule in route.spec.rules:
        outcomes = [(_resolve(route.owner, ref, snapshot), ref.weight) for ref in rule.backend_refs]
        problems += [outcome for outcome, _ in outcomes if isinstance(outcome, Condition)]
        by_rule.append(shares([(b, w) for b, w in outcomes if not isinstance(b, Condition)]))
    return Backends(by_rule, problems)


def _resolve(owner: Key, ref: BackendRef, snapshot: BackendsSnapshot) -> Backend | Condition:
    namespace = ref.namespace or owner.namespace
    path, label = (namespace, ref.name), f"{ref.kind} {namespace}/{ref.name}"
    if not is_supported(ref):
        return _unresolved("InvalidKind", f"Cannot send to {label}. Use a Service or import.")
    if not is_permitted(owner, ref.kind, *path, snapshot.grants[namespace]):
        remedy = f"Add a ReferenceGrant to namespace {namespace}."
        return _unresolved("RefNotPermitted", f"Nothing lets this route use {label}. {remedy}")
    if (found := snapshot.objects[ref.kind, path]) is None:
        return _unresolved("BackendNotFound", f"{label} does not exist. Create it.")
    if ref.kind == "ServiceImport":
        return _imported(found["metadata"], ref.port, label)
    port = sole_port(found) or ref.port
    if lacks_port(found, ref.port):
        return _unresolved("BackendNotFound", f"{label} has no port {port}. Use one that it has.")
    endpoints = EndpointsSnapshot(found, snapshot.slices[path])
    return route_group(owner, endpoints, port, snapshot.policies[path])


def _unresolved(reason: str, message: str) -> Condition:
    return Condition(RESOLVED_REFS, False, reason, message)


def is_supported(ref: BackendRef) -> bool:
    # Manifests written for the old controller give a ServiceImport any group, or none.
    return ref.kind == "ServiceImport" or (ref.group, ref.kind) == ("", "Service")


def lacks_port(service: Json, asked: int | None) -> bool:
    port = sole_port(service) or asked
    return bool(port) and all(port != found["port"] for found in service["spec"].get("ports") or [])


def is_permitted(route: Key, kind: str, namespace: str, name: str, grants: Sequence[Json]) -> bool:
    """Whether the route may use a backend. One in another namespace needs one of its `grants`."""
    if namespace == route.namespace:
        return True
    source = {"group": names.GATEWAY_GROUP, "kind": route.kind, "namespace": route.namespace}
    return any(
        source in grant["spec"].get("from", [])
        and any(_grants(target, kind, name) for target in grant["spec"].get("to", []))
        for grant in grants
    )


def _grants(target: Json, kind: str, name: str) -> bool:
    group = "" if kind == "Service" else names.AWS_GROUP
    named = (target.get("group", ""), target.get("kind"), target.get("name") or name)
    return named == (group, kind, name)


def _imported(metadata: Json, port: int | None, label: str) -> Import | Condition:
    annotations = metadata.get("annotations") or {}
    keys = (names.IMPORT_NAME, names.IMPORT_VPC, names.IMPORT_CLUSTER, names.IMPORT_ARN)
    name, vpc, cluster, arn = (annotations.get(key) or None for key in keys)
    if arn and (name or vpc or cluster):
        return _unresolved(
            "ConflictingServiceImportAnnotations",
            f"{label} names both a target group and an export. Keep one of the two.",
        )
    if arn and not _GROUP_ARN.fullmatch(arn):
        return _unresolved(
            "InvalidExternalTargetGroup",
            f"{label}: {arn[:200]!r} is not a Lattice target group's ARN. Correct the annotation.",
        )
    return Import(metadata["namespace"], name or metadata["name"], port, vpc, cluster, arn)
