"""Resolve a route's backendRefs. The share of one that does not resolve fails."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from app.api import Condition, Key
from tasks.lattice.decide.groups import route_group, route_group_config, sole_port
from tasks.lattice.decide.rules import shares
from tasks.lattice.model import names
from tasks.lattice.model.annotations import ON_IMPORTS, unknown
from tasks.lattice.model.conditions import RESOLVED_REFS, WARNING
from tasks.lattice.model.desired import Backend, Group, Import, Json, Shares
from tasks.lattice.model.gateway import BackendRef, Route
from tasks.lattice.model.snapshots import BackendsSnapshot, EndpointsSnapshot, Path

_GROUP_ARN = re.compile(r"arn:[a-z0-9-]+:vpc-lattice:[a-z0-9-]+:\d{12}:targetgroup/tg-[0-9a-z]{17}")
_NO_SERVICE = "no.backend"  # No Service can have a dot in its name.
_REVOCATIONS = ("RefNotPermitted", "UnsupportedProtocol")


@dataclass(frozen=True)
class Backends:
    """The shares of each rule, and why some references do not resolve.

    `revoked` holds the backends that exist for all we know, and that the route may not send to.
    """

    by_rule: list[Shares]
    problems: list[Condition]
    revoked: frozenset[Path]
    warnings: list[Condition]

    @property
    def groups(self) -> list[Group]:
        found = (backend for rule in self.by_rule for backend, _ in rule)
        return list(dict.fromkeys(backend for backend in found if isinstance(backend, Group)))


def resolve_backends(route: Route, snapshot: BackendsSnapshot, legacy: bool = False) -> Backends:
    """With `legacy`, the others take a missing backend's share, and no BackendTLSPolicy counts."""
    owner, by_rule, problems, revoked = route.owner, [], [], set()
    for rule in route.spec.rules:
        resolved, failing = [], 0
        for ref in rule.backend_refs:
            outcome = _resolve(owner, ref, snapshot, legacy)
            if not isinstance(outcome, Condition):
                resolved.append((outcome, ref.weight))
                continue
            problems.append(outcome)
            failing += ref.weight
            if outcome.reason in _REVOCATIONS:
                revoked.add((ref.namespace or owner.namespace, ref.name))
        by_rule.append(shares(resolved) if legacy else _shares(owner, resolved, failing))
    return Backends(by_rule, problems, frozenset(revoked), list(_import_warnings(snapshot)))


def _import_warnings(snapshot: BackendsSnapshot) -> Iterator[Condition]:
    for (kind, path), found in snapshot.objects.items():
        if found and kind == "ServiceImport":
            label = f"{kind} {'/'.join(path)}"
            if message := unknown(found["metadata"].get("annotations") or {}, ON_IMPORTS, label):
                yield Condition(WARNING, False, "UnknownAnnotation", message)
            if found.get("spec", {}).get("sessionAffinity", "None") != "None":
                message = f"{label} sets sessionAffinity, which Lattice does not have. Remove it."
                yield Condition(WARNING, False, "UnsupportedValue", message)


def with_failing(owner: Key, split: Shares, failed: Collection[Backend]) -> Shares:
    """Make the shares of these backends fail, as they do when a Service is missing."""
    fails = {b for b, _ in split if b in failed or (isinstance(b, Group) and b.is_stand_in)}
    rest = [(backend, weight) for backend, weight in split if backend not in fails]
    return _shares(owner, rest, sum(weight for backend, weight in split if backend in fails))


def _shares(owner: Key, resolved: Sequence[tuple[Backend, int]], failing: int) -> Shares:
    """Lattice can give a fixed response only to a whole rule, which empty shares stand for.

    A part of a rule fails by going to a group with no targets. So does all of a TLSRoute's.
    """
    if not any(weight for _, weight in resolved):
        if owner.kind != "TLSRoute" or not resolved:
            return ()
        failing = 1
    return shares([*resolved, (_stand_in(owner, resolved), failing)] if failing else resolved)


def _stand_in(owner: Key, beside: Sequence[tuple[Backend, int]]) -> Group:
    path = owner.namespace, _NO_SERVICE
    protocol, version, check = route_group_config(owner.kind, path, None)
    family = next((group.ip_type for group, _ in beside if isinstance(group, Group)), "IPV4")
    probe = check | {"enabled": False}
    return Group(
        owner, *path, None, 80, protocol, version, family, probe, frozenset(), is_stand_in=True
    )


def _resolve(
    owner: Key, ref: BackendRef, snapshot: BackendsSnapshot, legacy: bool
) -> Backend | Condition:
    namespace = ref.namespace or owner.namespace
    path, label = (namespace, ref.name), f"{ref.kind} {namespace}/{ref.name}"
    if not is_supported(ref):
        return _unresolved("InvalidKind", f"Cannot send to {label}. Use a Service or import.")
    if not is_permitted(owner, ref.kind, *path, snapshot.grants[namespace]):
        return not_permitted(ref.kind, *path)
    if (found := snapshot.objects[ref.kind, path]) is None:
        return _unresolved("BackendNotFound", f"{label} does not exist. Create it.")
    # Passthrough leaves TLS to the client, so no BackendTLSPolicy applies to it.
    policies = () if legacy or owner.kind == "TLSRoute" else snapshot.tls_policies[namespace]
    if policy := _tls_policy(policies, ref, found):
        return _unresolved(
            "UnsupportedProtocol",
            f"BackendTLSPolicy {namespace}/{policy} wants the certificate of {label} checked, "
            "which Lattice cannot do. Delete it. For TLS without that check, give the Service a "
            "TargetGroupPolicy with protocol HTTPS.",
        )
    if ref.kind == "ServiceImport":
        return _imported(found["metadata"], ref.port, label)
    port = sole_port(found) or ref.port
    if lacks_port(found, ref.port):
        return _unresolved("BackendNotFound", f"{label} has no port {port}. Use one that it has.")
    endpoints = EndpointsSnapshot(found, snapshot.slices[path])
    return route_group(owner, endpoints, port, snapshot.policies[path])


def _tls_policy(policies: Sequence[Json], ref: BackendRef, backend: Json) -> str | None:
    """Return the name of a BackendTLSPolicy on this port of the backend, if there is one."""
    ports = backend["spec"].get("ports") or []
    sections = [None, *(found.get("name") for found in ports if ref.port in (None, found["port"]))]
    for policy in policies:
        for target in policy["spec"].get("targetRefs") or []:
            is_named = (target.get("kind"), target.get("name")) == (ref.kind, ref.name)
            if is_named and target.get("sectionName") in sections:
                return str(policy["metadata"]["name"])
    return None


def not_permitted(kind: str, namespace: str, name: str) -> Condition:
    return _unresolved(
        "RefNotPermitted",
        f"Nothing lets this route use {kind} {namespace}/{name}. "
        f"Add a ReferenceGrant to namespace {namespace}.",
    )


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
    name, vpc, cluster, arn = (annotations.get(key) or None for key in ON_IMPORTS)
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
