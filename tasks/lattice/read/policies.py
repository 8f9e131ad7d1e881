"""Read policies, and the Kubernetes objects that they target."""

from tasks.lattice.decide.targeting import (
    GATEWAY,
    TARGETS,
    TargetingPolicy,
    has_target,
    kind_of,
    target_ref_problem,
)
from tasks.lattice.model import names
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
    return [
        policy
        for policy in naming_network(settings, cluster, model, resource)
        if cluster.our_gateway(policy.metadata.namespace, policy.spec.target_ref.name)
    ]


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
