"""Find where in Lattice a policy acts: on a route's service, or on a Gateway's network."""

import re
from dataclasses import dataclass, replace
from typing import TypeVar

from tasks.lattice.act.associations import find_network
from tasks.lattice.act.service import candidates, read_service
from tasks.lattice.act.session import Session
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.decide.ownership import Claim, judge
from tasks.lattice.decide.targeting import GATEWAY, TARGETS, Aimed, aims_at, bad_aim, kind_of
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import Policy
from tasks.lattice.read.cluster import Cluster

P = TypeVar("P", bound=Policy)


@dataclass(frozen=True)
class Place:
    """The service of `route`, or with no route a network. It has an id only if it is usable."""

    name: str
    route: names.Owner | None = None
    id: str = ""
    arn: str = ""

    def __str__(self) -> str:
        return f"{'service' if self.route else 'service network'} {self.name}"


def require_target(policy: Aimed, cluster: Cluster) -> Json:
    """The Kubernetes object that the policy aims at. Raises Refusal if there is none."""
    if problem := bad_aim(policy):
        raise Refusal("Invalid", problem)
    ref, namespace = policy.spec.target_ref, policy.metadata.namespace
    found = cluster.get(TARGETS[kind_of(policy)][ref.kind], ref.kind, namespace, ref.name)
    if found is None:
        raise Refusal(
            "TargetNotFound",
            f"{ref.kind} {namespace}/{ref.name} does not exist. Create it, or correct targetRef.",
        )
    return found


def locate(session: Session, cluster: Cluster, policy: Policy) -> Place:
    """Raises Refusal if the policy has no target of ours."""
    target = require_target(policy, cluster)
    ref, namespace = policy.spec.target_ref, policy.metadata.namespace
    if ref.kind != GATEWAY:
        route = names.Owner(ref.kind, namespace, ref.name)
        override = (target["metadata"].get("annotations") or {}).get(names.NAME_OVERRIDE)
        return _service_of(replace(session, owner=route), override or names.service_name(route))
    if cluster.our_gateway(namespace, ref.name) is None:
        raise Refusal(
            "TargetNotFound",
            f"Gateway {namespace}/{ref.name} is not of a GatewayClass whose controller is "
            f"{names.CONTROLLER_NAME}. Correct its class, or targetRef.",
        )
    return network_of(session, ref.name)


def network_of(session: Session, gateway: str) -> Place:
    name = session.settings.network_of(gateway)
    try:
        found = find_network(session.inventory, name, MISS_AGE_SECONDS)
    except Refusal as refusal:
        if refusal.reason == "Pending":
            return Place(name)
        raise
    return Place(found["name"], None, found["id"], found["arn"])


def _service_of(session: Session, name: str) -> Place:
    route = session.owner
    for entry in candidates(session, name, USUAL_AGE_SECONDS):
        if judge(name, entry["tags"], route, session.aws.managed_by) is not Claim.OURS:
            continue
        # Without the route's tags, the service may yet go to another route of a similar name.
        if names.service_owner(entry["tags"]) != route:
            continue
        if entry["status"] == "ACTIVE" or read_service(session, entry)["status"] == "ACTIVE":
            return Place(entry["name"], route, entry["id"], entry["arn"])
    return Place(name, route)


def is_id(text: str) -> bool:
    return re.fullmatch(r"(sn|svc)-[0-9a-z]{17}", text) is not None


def describe(session: Session, id_: str) -> Place | None:
    """The place with this id, unless it has gone or is a service that is not ours to change.

    The id comes from an annotation, which anyone who may edit the policy can set. So a service
    must belong to the policy's own namespace.
    """
    with tolerating(NOT_FOUND):
        if id_.startswith("sn-"):
            found = session.aws.call("GetServiceNetwork", serviceNetworkIdentifier=id_)
            return Place(found["name"], None, found["id"], found["arn"])
        found = read_service(session, {"id": id_})
        tags = session.tags_of(found["arn"])
        route = names.service_owner(tags)
        is_ours = tags.get(names.MANAGED_BY) == session.aws.managed_by
        if route and route.namespace == session.owner.namespace and is_ours:
            return Place(found["name"], route, found["id"], found["arn"])
    return None


def claimants(session: Session, cluster: Cluster, model: type[P], place: Place) -> list[P]:
    """The policies that aim at a place. Gateways of many namespaces may stand for one network."""
    if route := place.route:
        found = policies(cluster, model, route.namespace)
        return [policy for policy in found if aims_at(policy, route.kind, route.name)]
    return [
        policy
        for policy in aimed_at_network(session, cluster, model, place)
        if cluster.our_gateway(policy.metadata.namespace, policy.spec.target_ref.name)
    ]


def aimed_at_network(session: Session, cluster: Cluster, model: type[P], place: Place) -> list[P]:
    """The policies of all namespaces that name a Gateway for the network, existing or not."""
    return [
        policy
        for policy in policies(cluster, model)
        if (ref := policy.spec.target_ref).kind == GATEWAY
        and session.settings.network_of(ref.name) in (place.name, place.id)
    ]


def policies(cluster: Cluster, model: type[P], namespace: str = "") -> list[P]:
    found = cluster.list(names.AWS_API, model.__name__, namespace)
    return [model.model_validate(item) for item in found]
