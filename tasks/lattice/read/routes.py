"""Gather what a route's desired state depends on, with no request that it does not need."""

from collections.abc import Mapping, Sequence

from app.api import Condition, Key, Object
from tasks.lattice.decide.backends import is_permitted, is_supported, lacks_port, not_permitted
from tasks.lattice.decide.groups import exported_service, route_group_config
from tasks.lattice.decide.parents import needs_namespace_labels
from tasks.lattice.decide.readiness import true_conditions
from tasks.lattice.model import names
from tasks.lattice.model.aws import TargetGroupPolicySpec
from tasks.lattice.model.desired import Json, Refusal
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

    Raises Refusal at a TargetGroupPolicy that the route cannot use, or without the ServiceImport
    CRD, and reads no further.
    """
    grants: dict[str, Sequence[Json]] = {}
    objects: dict[tuple[str, Path], Json | None] = {}
    policies: dict[Path, TargetGroupPolicySpec | None] = {}
    slices: dict[Path, Sequence[Json]] = {}
    tls_policies: dict[str, Sequence[Json]] = {}
    owner = route.owner
    for ref in filter(is_supported, route.backend_refs):
        path = (namespace := ref.namespace or owner.namespace), ref.name
        grants[namespace] = read_grants(owner, namespace, cluster)
        if not is_permitted(owner, ref.kind, *path, grants[namespace]):
            continue
        tls_policies[namespace] = cluster.list(names.GATEWAY_API, "BackendTLSPolicy", namespace)
        if ref.kind == "ServiceImport":
            objects[ref.kind, path] = cluster.get(names.AWS_API, ref.kind, *path)
            if objects[ref.kind, path] is None and cluster.is_uninstalled(ref.kind):
                message = "The ServiceImport CRD is not installed, so the route is left as it is."
                raise Refusal("Pending", f"{message} Install it, and create {ref.name}.")
            continue
        objects[ref.kind, path] = service = cluster.service(*path)
        if service is not None and not lacks_port(service, ref.port):
            policies[path] = cluster.group_policy("Service", *path)
            route_group_config(route.kind, path, policies[path])
            slices[path] = cluster.slices(*path)
    return BackendsSnapshot(grants, objects, policies, slices, tls_policies)


def group_grant_problem(
    route: Key, tags: Mapping[str, str], cluster: ClusterReader, cluster_name: str
) -> Condition | None:
    """Say why a route may not name a target group by its ARN, if the group's tags forbid that.

    A group of this cluster needs what its Service would: the route's namespace, or a grant.
    """
    owner = names.group_owner(tags)
    if owner is None or tags.get(names.CLUSTER_NAME) != cluster_name:
        return None
    namespace, name = tags[names.SERVICE_NAMESPACE], tags[names.SERVICE_NAME]
    if owner.kind == names.EXPORT:
        export = cluster.get(names.AWS_API, names.EXPORT, namespace, name)
        name = exported_service(name, Object(export or {}).annotations)
    if is_permitted(route, "Service", namespace, name, read_grants(route, namespace, cluster)):
        return None
    return not_permitted("Service", namespace, name)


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


def read_ready_pods(service: Path, addresses: set[str], cluster: ClusterReader) -> set[str]:
    """Return those of a Service's former addresses at which a ready pod of its namespace runs.

    Pods are not listed if the Service selects none, or its slices say that these are terminating.
    """
    terminating = {
        address
        for endpoint_slice in cluster.slices(*service)
        for endpoint in endpoint_slice.get("endpoints") or []
        if (endpoint.get("conditions") or {}).get("terminating")
        for address in endpoint["addresses"]
    }
    if addresses <= terminating or not Object(cluster.service(*service) or {}).spec.get("selector"):
        return set()
    return addresses & {
        address["ip"]
        for pod in map(Object, cluster.list("v1", "Pod", service[0]))
        if "deletionTimestamp" not in pod.metadata and "Ready" in true_conditions(pod)
        for address in pod.status.get("podIPs", [])
    }
