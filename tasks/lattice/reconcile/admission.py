"""Decide whether a new pod gets the readiness gate: it does if Lattice will send to it."""

import base64
import json
from collections.abc import Callable

from app.api import Object
from tasks.lattice.decide.backends import is_permitted
from tasks.lattice.decide.groups import exported_service, is_federated
from tasks.lattice.decide.parents import our_parents
from tasks.lattice.decide.readiness import GATE
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Route, is_our_entry
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_grants, read_parents

_PROBED_KINDS = ("HTTPRoute", "GRPCRoute")


def admit(request: Json, cluster: ClusterReader) -> Json:
    """Answer an AdmissionRequest. Raises KubeError if the cluster cannot be read."""
    response = {"uid": request["uid"], "allowed": True}
    if (request["operation"], request["kind"]["kind"]) != ("CREATE", "Pod"):
        return response
    pod, gate = Object(request["object"]), {"conditionType": GATE}
    gates = pod.spec.get("readinessGates") or []
    if gate in gates or not _is_behind_lattice(request["namespace"], pod.labels, cluster):
        return response
    patch = [{"op": "add", "path": "/spec/readinessGates", "value": [*gates, gate]}]
    encoded = base64.b64encode(json.dumps(patch).encode()).decode()
    return response | {"patchType": "JSONPatch", "patch": encoded}


def _is_behind_lattice(namespace: str, labels: dict[str, str], cluster: ClusterReader) -> bool:
    services = {
        service.name
        for service in map(Object, cluster.list("v1", "Service", namespace))
        if (selector := service.spec.get("selector")) and selector.items() <= labels.items()
    }
    return bool(services) and (
        is_routed(namespace, services, cluster, unless=_was_never_accepted)
        or _is_exported(namespace, services, cluster)
    )


def _is_exported(namespace: str, services: set[str], cluster: ClusterReader) -> bool:
    return any(
        is_federated(export.annotations)
        and exported_service(export.name, export.annotations) in services
        and "deletionTimestamp" not in export.metadata
        for export in map(Object, cluster.list(names.AWS_API, names.EXPORT, namespace))
    )


def is_routed(
    namespace: str, services: set[str], cluster: ClusterReader, unless: Callable[[Object], bool]
) -> bool:
    """Whether a route sends to one of these Services, or is about to."""
    # Routes elsewhere need a grant, so the grants say which namespaces are worth listing.
    grants = cluster.list(names.GATEWAY_API, "ReferenceGrant", namespace)
    granted = (source["namespace"] for grant in grants for source in grant["spec"]["from"])
    return any(
        _sends_to(Route.parse_leniently(found), namespace, services, cluster)
        and not unless(Object(found))
        for home in dict.fromkeys([namespace, *granted])
        for kind in _PROBED_KINDS
        for found in cluster.list(names.GATEWAY_API, kind, home)
    )


def _was_never_accepted(route: Object) -> bool:
    """Whether the route was refused from the start. It has no target group to open a gate."""
    ours = filter(is_our_entry, route.status.get("parents") or [])
    accepted = {c["status"] for p in ours for c in p["conditions"] if c["type"] == "Accepted"}
    return accepted == {"False"} and names.SERVICE_ARN not in route.annotations


def _sends_to(route: Route, namespace: str, services: set[str], cluster: ClusterReader) -> bool:
    names_one = any(
        (ref.group, ref.kind) == ("", "Service")
        and (ref.namespace or route.metadata.namespace) == namespace
        and ref.name in services
        and is_permitted(
            route.owner, ref.kind, namespace, ref.name, read_grants(route.owner, namespace, cluster)
        )
        for ref in route.backend_refs
    )
    if not names_one or route.metadata.deletion_timestamp:
        return False
    # A route that has lost its class goes on serving.
    is_deployed = names.SERVICE_ARN in route.metadata.annotations
    return is_deployed or any(
        parent.accepted.status for parent in our_parents(route, read_parents(route, cluster))
    )
