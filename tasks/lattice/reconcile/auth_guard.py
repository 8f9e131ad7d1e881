"""Keep a route out of reach until its IAMAuthPolicy is in force.

The route only waits. The policy's own run is the one writer, so the two cannot undo each other.
"""

from collections.abc import Iterable

from tasks.lattice.act.auth import requires_auth
from tasks.lattice.act.policy_resources import Place, claimants, network_of, policies
from tasks.lattice.act.session import Pending, Session
from tasks.lattice.decide.targeting import GATEWAY, aims_at, label
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway
from tasks.lattice.model.policies import IAMAuthPolicy
from tasks.lattice.read.cluster import Cluster


def require_auth(
    session: Session, cluster: Cluster, gateways: Iterable[Gateway], service: Json
) -> None:
    """Raises Pending while a policy on the route, or on one of its networks, does not yet apply."""
    if not session.aws.is_real:
        return
    # One listing serves the route and its networks, whose policies may be in any namespace.
    listed = policies(cluster, IAMAuthPolicy)
    route = session.owner
    local = (policy for policy in listed if policy.metadata.namespace == route.namespace)
    own = [policy for policy in local if aims_at(policy, route.kind, route.name)]
    _require(session, own, Place(service["name"], route, service["id"]))
    if any(policy.spec.target_ref.kind == GATEWAY for policy in listed):
        for gateway in gateways:
            network = network_of(session, gateway.metadata.name)
            _require(session, claimants(session, cluster, IAMAuthPolicy, network), network)


def _require(session: Session, aimed: Iterable[IAMAuthPolicy], place: Place) -> None:
    """A policy with a mistake in it counts too: whoever wrote it did not want the target open."""
    policy = next((policy for policy in aimed if not policy.metadata.deletion_timestamp), None)
    if policy and not (place.id and requires_auth(session, place)):
        raise Pending(f"Waiting for {label(policy)} to apply. Its status says more.")
