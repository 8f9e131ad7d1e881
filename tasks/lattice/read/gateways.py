"""Gather what a Gateway's finalizer and status depend on."""

from app.api import KindNotServed, Object
from tasks.lattice.model import names
from tasks.lattice.model.gateway import Gateway, Route
from tasks.lattice.model.snapshots import ChildrenSnapshot
from tasks.lattice.read.cluster import ClusterReader


def read_gateway(gateway: Object, cluster: ClusterReader) -> Gateway | None:
    """Parse a Gateway, if its class is ours."""
    try:
        return cluster.as_our_gateway(gateway)
    except KindNotServed:
        if "deletionTimestamp" in gateway.metadata:
            return None  # The Gateway API is being uninstalled, and must not wait on us.
        raise


def read_children(gateway: Gateway, cluster: ClusterReader) -> ChildrenSnapshot:
    """List every route in the cluster, and keep the references to this Gateway."""
    path = (gateway.metadata.namespace, gateway.metadata.name)
    found = [item for kind in names.ROUTE_KINDS for item in cluster.list(names.GATEWAY_API, kind)]
    references = [
        (route, ref)
        for route in map(Route.without_rules, found)
        for ref in route.spec.parent_refs
        if ref.is_gateway and route.gateway_path(ref) == path
    ]
    return ChildrenSnapshot(references, len(found))
