"""Keep a route out of reach until its IAMAuthPolicy is in force.

The route only waits. The policy's own run is the one writer, so the two cannot undo each other.
"""

from collections.abc import Iterable

from app.api import Pending
from tasks.lattice.act.auth import requires_auth
from tasks.lattice.act.policy_resources import network_named
from tasks.lattice.act.session import SyncSession
from tasks.lattice.decide.targeting import GATEWAY, has_target, label
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway
from tasks.lattice.model.policies import IAMAuthPolicy, TargetResource
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import policies_for, read_policies


def require_auth(
    session: SyncSession, cluster: ClusterReader, gateways: Iterable[Gateway], service: Json
) -> None:
    """Raises Pending while a policy on the route, or on one of its networks, does not yet apply."""
    if session.aws.is_dry_run:
        return
    # One listing serves the route and its networks, whose policies may be in any namespace.
    listed = read_policies(cluster, IAMAuthPolicy)
    route = session.owner
    local = (policy for policy in listed if policy.metadata.namespace == route.namespace)
    own = [policy for policy in local if has_target(policy, route.kind, route.name)]
    _require(session, own, TargetResource(service["name"], route, service["id"]))
    if any(policy.spec.target_ref.kind == GATEWAY for policy in listed):
        for gateway in gateways:
            network = network_named(
                session.inventory, session.settings.network_of(gateway.metadata.name)
            )
            _require(
                session, policies_for(session.settings, cluster, IAMAuthPolicy, network), network
            )


def _require(
    session: SyncSession, targeted: Iterable[IAMAuthPolicy], resource: TargetResource
) -> None:
    """Raise Pending if one of the policies is live and the resource does not require IAM auth.

    A policy with a mistake in it counts too: whoever wrote it did not want the target open.
    """
    policy = next((policy for policy in targeted if not policy.metadata.deletion_timestamp), None)
    if policy and not (resource.id and requires_auth(session.aws, resource)):
        raise Pending(f"Waiting for {label(policy)} to apply. Its status says more.")
