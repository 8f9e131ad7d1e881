"""Resolve a route's backendRefs. One that does not resolve is left out, and the rest share."""

import re
from dataclasses import dataclass

from app.api import Condition, Key
from tasks.lattice.decide.groups import route_group, sole_port
from tasks.lattice.decide.rules import shares
from tasks.lattice.model import names
from tasks.lattice.model.conditions import RESOLVED_REFS
from tasks.lattice.model.desired import Backend, Group, Import, Json, Shares
from tasks.lattice.model.gateway import BackendRef, Route
from tasks.lattice.read.cluster import ClusterReader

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


def resolve_backends(route: Route, cluster: ClusterReader) -> Backends:
    by_rule, problems = [], []
    for rule in route.spec.rules:
        outcomes = [(_resolve(route.owner, ref, cluster), ref.weight) for ref in rule.backend_refs]
        problems += [outcome for outcome, _ in outcomes if isinstance(outcome, Condition)]
        by_rule.append(shares([(b, w) for b, w in outcomes if not isinstance(b, Condition)]))
    return Backends(by_rule, problems)


def _resolve(owner: Key, ref: BackendRef, cluster: ClusterReader) -> Backend | Condition:
    namespace = ref.namespace or owner.namespace
    label = f"{ref.kind} {namespace}/{ref.name}"
    # Manifests written for the old controller give a ServiceImport any group, or none.
    if ref.kind != "ServiceImport" and (ref.group, ref.kind) != ("", "Service"):
        return Condition(
            RESOLVED_REFS, False, "InvalidKind", f"Cannot send to {label}. Use a Service or import."
        )
    if not is_permitted(owner, ref.kind, namespace, ref.name, cluster):
        remedy = f"Add a ReferenceGrant to namespace {namespace}."
        return Condition(
            RESOLVED_REFS,
            False,
            "RefNotPermitted",
            f"Nothing lets this route use {label}. {remedy}",
        )
    if ref.kind == "ServiceImport":
        found = cluster.get(names.AWS_API, ref.kind, namespace, ref.name)
    else:
        found = cluster.service(namespace, ref.name)
    if found is None:
        return Condition(
            RESOLVED_REFS, False, "BackendNotFound", f"{label} does not exist. Create it."
        )
    if ref.kind == "ServiceImport":
        return _imported(found["metadata"], ref.port, label)
    port = sole_port(found) or ref.port
    if port and all(port != offered["port"] for offered in found["spec"].get("ports") or []):
        return Condition(
            RESOLVED_REFS,
            False,
            "BackendNotFound",
            f"{label} has no port {port}. Use one that it has.",
        )
    return route_group(owner, found, port, cluster)


def is_permitted(route: Key, kind: str, namespace: str, name: str, cluster: ClusterReader) -> bool:
    """A backend in another namespace needs a ReferenceGrant there."""
    if namespace == route.namespace:
        return True
    source = {"group": names.GATEWAY_GROUP, "kind": route.kind, "namespace": route.namespace}
    return any(
        source in grant["spec"].get("from", [])
        and any(_grants(target, kind, name) for target in grant["spec"].get("to", []))
        for grant in cluster.list(names.GATEWAY_API, "ReferenceGrant", namespace)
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
        return Condition(
            RESOLVED_REFS,
            False,
            "ConflictingServiceImportAnnotations",
            f"{label} names both a target group and an export. Keep one of the two.",
        )
    if arn and not _GROUP_ARN.fullmatch(arn):
        return Condition(
            RESOLVED_REFS,
            False,
            "InvalidExternalTargetGroup",
            f"{label}: {arn[:200]!r} is not a Lattice target group's ARN. Correct the annotation.",
        )
    return Import(metadata["namespace"], name or metadata["name"], port, vpc, cluster, arn)
