"""Gather what a route's desired state depends on, with no request that it does not need."""

from collections.abc import Sequence

from app.api import Key
from tasks.lattice.decide.backends import is_permitted, is_supported, lacks_port
from tasks.lattice.decide.groups import route_group_config
from tasks.lattice.decide.parents import needs_namespace_labels
from tasks.lattice.model import names
from tasks.lattice.model.aws import TargetGroupPolicySpec
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway, ParentRef, Route
from tasks.lattice.model.snapshots import (
    BackendsSnapshot,
    EndpointsSnapshot,
    GatewaySnapshot,
    ParentsSnapshot,
    Path,
)
from tasks.lattice.read.cluster import ClusterReader


def read_parents(route: Route, cluster: ClusterReader) -> ParentsSnapshot:
    """Read the Gateways that the route names, and their classes. A missing CRD raises."""
    gateways: dict[Path, GatewaySnapshot] = {}
    labels: dict[str, str] = {}
    for ref in route.gateway_refs:
        ours = cluster.our_gateway(*(path := route.gateway_path(ref)))
        gateways[path] = GatewaySnapshot(*cluster.class_of(*path), ours)
        if ours:
            labels |= read_namespace_labels(route, ref, ours, cluster)
    return ParentsSnapshot(gateways, labels)


def read_namespace_labels(
    route: Route, ref: ParentRef, gateway: Gateway, cluster: ClusterReader
) -> dict[str, str]:
    """Read the labels of the route's namespace, if the Gateway selects by them."""
    needed = needs_namespace_labels(route, ref, gateway)
    return cluster.namespace_labels(route.metadata.namespace) if needed else {}


def read_backends(route: Route, cluster: ClusterReader) -> BackendsSnapshot:
    """Read each backend as far as it is usable.

    Raises Refusal at a TargetGroupPolicy that the route cannot use, and reads no further.
    """
    grants: dict[str, Sequence[Json]] = {}
    objects: dict[tuple[str, Path], Json | None] = {}
    policies: dict[Path, TargetGroupPolicySpec | None] = {}
    slices: dict[Path, Sequence[Json]] = {}
    owner = route.owner
    for ref in filter(is_supported, route.backend_refs):
        path = (namespace := ref.namespace or owner.namespace), ref.name
        grants[namespace] = read_grants(owner, namespace, cluster)
        if not is_permitted(owner, ref.kind, *path, grants[namespace]):
            continue
        if ref.kind == "ServiceImport":
            objects[ref.kind, path] = cluster.get(names.AWS_API, ref.kind, *path)
            continue
        objects[ref.kind, path] = service = cluster.service(*path)
        if service is not None and not lacks_port(service, ref.port):
            policies[path] = cluster.group_policy("Service", *path)
            route_group_config(route.kind, path, policies[path])
            slices[path] = cluster.slices(*path)
    return BackendsSnapshot(grants, objects, policies, slices)


def read_grants(owner: Key, namespace: str, cluster: ClusterReader) -> Sequence[Json]:
    """Read a namespace's ReferenceGrants. The owner needs none in its own."""
    if namespace == owner.namespace:
        return ()
    return cluster.list(names.GATEWAY_API, "ReferenceGrant", namespace)


def read_endpoints(owner: Key, path: Path, cluster: ClusterReader) -> EndpointsSnapshot | None:
    """Read a Service and its EndpointSlices. None if it is absent, or the owner may not use it."""
    if (service := cluster.service(*path)) is None:
        return None
    if not is_permitted(owner, "Service", *path, read_grants(owner, path[0], cluster)):
        return None
    return EndpointsSnapshot(service, cluster.slices(*path))
