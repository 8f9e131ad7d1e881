"""Keep a route out of reach until its IAMAuthPolicy is in force.

The route only waits. The policy's own run is the one writer, so the two cannot undo each other.
"""

from collections.abc import Iterable

from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.session import Pending, Session
from tasks.lattice.desired.shapes import Json
from tasks.lattice.models.gateway import Gateway
from tasks.lattice.policies.auth import requires_auth
from tasks.lattice.policies.models import IAMAuthPolicy
from tasks.lattice.policies.places import Place, network_of, policies
from tasks.lattice.policies.targeting import GATEWAY, aims_at, label


def require_auth(
    session: Session, cluster: Cluster, gateways: Iterable[Gateway], service: Json
) -> None:
    """Raises Pending while a policy on the route, or on one of the Gateways, does not yet apply."""
    if not session.aws.is_real:
        return
    route = session.owner
    if policy := _policy_on(cluster, route.kind, route.namespace, route.name):
        _require(session, policy, Place(service["name"], route, service["id"]))
    for meta in (gateway.metadata for gateway in gateways):
        if policy := _policy_on(cluster, GATEWAY, meta.namespace, meta.name):
            _require(session, policy, network_of(session, meta.name))


def _policy_on(cluster: Cluster, kind: str, namespace: str, name: str) -> IAMAuthPolicy | None:
    """One with a mistake in it counts too: whoever wrote it did not want the target open."""
    found = (p for p in policies(cluster, IAMAuthPolicy, namespace) if aims_at(p, kind, name))
    return next((policy for policy in found if not policy.metadata.deletion_timestamp), None)


def _require(session: Session, policy: IAMAuthPolicy, place: Place) -> None:
    if not (place.id and requires_auth(session, place)):
        raise Pending(f"Waiting for {label(policy)} to apply. Its status says more.")
