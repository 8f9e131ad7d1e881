"""Find where in Lattice a policy acts: on a route's service, or on a Gateway's network."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar

from app.api import Key
from tasks.lattice.act.associations import find_network
from tasks.lattice.act.service import candidates, read_service
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.decide.ownership import Claim, ownership_of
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
from tasks.lattice.model.policies import AttachedPolicy
from tasks.lattice.read.cluster import ClusterReader

P = TypeVar("P", bound=AttachedPolicy)


@dataclass(frozen=True)
class TargetResource:
    """The service of `route`, or with no route a network. It has an id only if it is usable."""

    name: str
    route: Key | None = None
    id: str = ""
    arn: str = ""

    def __str__(self) -> str:
        return f"{'service' if self.route else 'service network'} {self.name}"


def require_target(policy: TargetingPolicy, cluster: ClusterReader) -> Json:
    """The Kubernetes object that the policy aims at. Raises Refusal if there is none."""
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


def locate(session: SyncSession, cluster: ClusterReader, policy: AttachedPolicy) -> TargetResource:
    """Raises Refusal if the policy has no target of ours."""
    target = require_target(policy, cluster)
    ref, namespace = policy.spec.target_ref, policy.metadata.namespace
    if ref.kind != GATEWAY:
        route = names.owner_key(ref.kind, namespace, ref.name)
        override = (target["metadata"].get("annotations") or {}).get(names.NAME_OVERRIDE)
        return _service_of(replace(session, owner=route), override or names.service_name(route))
    if cluster.our_gateway(namespace, ref.name) is None:
        raise Refusal(
            "TargetNotFound",
            f"Gateway {namespace}/{ref.name} is not of a GatewayClass whose controller is "
            f"{names.CONTROLLER_NAME}. Correct its class, or targetRef.",
        )
    return network_of(session, ref.name)


def network_of(session: SyncSession, gateway: str) -> TargetResource:
    name = session.settings.network_of(gateway)
    try:
        found = find_network(session.inventory, name, MISS_AGE_SECONDS)
    except Refusal as refusal:
        if refusal.reason == "Pending":
            return TargetResource(name)
        raise
    return TargetResource(found["name"], None, found["id"], found["arn"])


def _service_of(session: SyncSession, name: str) -> TargetResource:
    route = session.owner
    for entry in candidates(session, name, USUAL_AGE_SECONDS):
        if ownership_of(name, entry["tags"], route, session.aws.managed_by) is not Claim.OURS:
            continue
        # Without the route's tags, the service may yet go to another route of a similar name.
        if names.service_owner(entry["tags"]) != route:
            continue
        if entry["status"] == "ACTIVE" or read_service(session, entry)["status"] == "ACTIVE":
            return TargetResource(entry["name"], route, entry["id"], entry["arn"])
    return TargetResource(name, route)


def is_id(text: str) -> bool:
    return re.fullmatch(r"(sn|svc)-[0-9a-z]{17}", text) is not None


def describe(session: SyncSession, id_: str) -> TargetResource | None:
    """The place with this id, unless it has gone or is a service that is not ours to change.

    The id comes from an annotation, which anyone who may edit the policy can set. So a service
    must belong to the policy's own namespace.
    """
    with tolerating(NOT_FOUND):
        if id_.startswith("sn-"):
            found = session.aws.call("GetServiceNetwork", serviceNetworkIdentifier=id_)
            return TargetResource(found["name"], None, found["id"], found["arn"])
        found = read_service(session, {"id": id_})
        tags = session.tags_of(found["arn"])
        route = names.service_owner(tags)
        is_ours = tags.get(names.MANAGED_BY) == session.aws.managed_by
        if route and route.namespace == session.owner.namespace and is_ours:
            return TargetResource(found["name"], route, found["id"], found["arn"])
    return None


def policies_for(
    session: SyncSession, cluster: ClusterReader, model: type[P], resource: TargetResource
) -> list[P]:
    """The policies that aim at a place. Gateways of many namespaces may stand for one network."""
    if route := resource.route:
        found = policies(cluster, model, route.namespace)
        return [policy for policy in found if has_target(policy, route.kind, route.name)]
    return [
        policy
        for policy in naming_network(session, cluster, model, resource)
        if cluster.our_gateway(policy.metadata.namespace, policy.spec.target_ref.name)
    ]


def naming_network(
    session: SyncSession, cluster: ClusterReader, model: type[P], resource: TargetResource
) -> list[P]:
    """The policies of all namespaces that name a Gateway for the network, existing or not."""
    return [
        policy
        for policy in policies(cluster, model)
        if (ref := policy.spec.target_ref).kind == GATEWAY
        and session.settings.network_of(ref.name) in (resource.name, resource.id)
    ]


def policies(cluster: ClusterReader, model: type[P], namespace: str = "") -> list[P]:
    found = cluster.list(names.AWS_API, model.__name__, namespace)
    return [model.model_validate(item) for item in found]
