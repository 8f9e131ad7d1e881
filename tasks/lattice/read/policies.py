"""Read policies, and the Kubernetes objects that they target."""

from app.api import KindNotServed, Object
from tasks.lattice.decide.targeting import (
    GATEWAY,
    TARGETS,
    TargetingPolicy,
    has_target,
    kind_of,
    target_ref_problem,
)
from tasks.lattice.model import names
from tasks.lattice.model.annotations import REQUIRE_AUTH, demands_auth
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import P, TargetResource
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.settings import LatticeSettings


def read_policies(cluster: ClusterReader, model: type[P], namespace: str = "") -> list[P]:
    found = cluster.list(names.AWS_API, model.__name__, namespace)
    return [model.model_validate(item) for item in found]


def require_target(policy: TargetingPolicy, cluster: ClusterReader) -> Json:
    """Return the Kubernetes object that the policy targets. Raises Refusal if there is none."""
    if problem := target_ref_problem(policy):
        raise Refusal("Invalid", problem)
    ref, namespace = policy.spec.target_ref, policy.metadata.namespace
    found = cluster.get(TARGETS[kind_of(policy)][ref.kind], ref.kind, namespace, ref.name)
    if found is None:
        raise Refusal(
            "TargetNotFound",
            f"{ref.kind} {namespace}/{ref.name} does not exist. Create it, or correct targetRef.",
        )
    return found


def policies_for(
    settings: LatticeSettings, cluster: ClusterReader, model: type[P], resource: TargetResource
) -> list[P]:
    """List the policies for a resource. Gateways of many namespaces may stand for one network."""
    if route := resource.route:
        found = read_policies(cluster, model, route.namespace)
        return [policy for policy in found if has_target(policy, route.kind, route.name)]
    found = naming_network(settings, cluster, model, resource)
    return [policy for policy in found if targets_our_gateway(policy, cluster)]


def targets_our_gateway(policy: TargetingPolicy, cluster: ClusterReader) -> bool:
    try:
        return bool(cluster.our_gateway(policy.metadata.namespace, policy.spec.target_ref.name))
    except KindNotServed:
        return False  # A policy must still be deletable once the Gateway API is uninstalled.


def naming_network(
    settings: LatticeSettings, cluster: ClusterReader, model: type[P], resource: TargetResource
) -> list[P]:
    """The policies of all namespaces that name a Gateway for the network, existing or not."""
    return [
        policy
        for policy in read_policies(cluster, model)
        if (ref := policy.spec.target_ref).kind == GATEWAY
        and settings.network_of(ref.name) in (resource.name, resource.id)
    ]


def gateways_for(
    settings: LatticeSettings, cluster: ClusterReader, network: TargetResource
) -> list[Object]:
    """The Gateways of any namespace and class whose name stands for the network."""
    found = map(Object, cluster.list(names.GATEWAY_API, GATEWAY))
    return [one for one in found if settings.network_of(one.name) in (network.name, network.id)]


def reason_to_keep_auth(
    settings: LatticeSettings,
    cluster: ClusterReader,
    policy: TargetingPolicy,
    resource: TargetResource,
) -> str | None:
    """Say why a policy's leaving is no order to open the resource, if it is none."""
    namespace, ref = policy.metadata.namespace, policy.spec.target_ref
    if not _is_staying(cluster.get("v1", "Namespace", "", namespace)):
        return f"namespace {namespace} is being deleted"
    # After a rename, the service lives on under another route.
    where = names.GATEWAY_API, ref.kind, namespace, ref.name
    if ref.kind in TARGETS[kind_of(policy)] and not _is_staying(cluster.get(*where)):
        return f"{ref.kind} {ref.name} is being deleted, or has gone"
    if route := resource.route:
        targets = [Object(cluster.get(names.GATEWAY_API, route.kind, namespace, route.name) or {})]
    else:
        targets = gateways_for(settings, cluster, resource)
        if not any(one.namespace == namespace and _is_staying(one) for one in targets):
            return "its Gateway is being deleted, or has gone"
    if guarded := next((one for one in targets if demands_auth(one.annotations)), None):
        return f"{guarded.namespace}/{guarded.name} has the annotation {REQUIRE_AUTH}"
    return None


def _is_staying(found: Json | None) -> bool:
    return found is not None and "deletionTimestamp" not in found["metadata"]
