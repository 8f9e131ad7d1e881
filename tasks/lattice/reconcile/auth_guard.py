"""Keep a route out of reach until the IAM auth that it should have is in force.

The route only waits. The policy's own run is the one writer, so the two cannot undo each other.
"""

from tasks.lattice.act.auth import requires_auth
from tasks.lattice.act.policy_resources import network_named
from tasks.lattice.act.session import SyncSession
from tasks.lattice.decide.parents import guarded_networks
from tasks.lattice.decide.targeting import GATEWAY, has_target, label
from tasks.lattice.decide.upgrade import Reading
from tasks.lattice.model.actual import ACTIVE, Service
from tasks.lattice.model.annotations import REQUIRE_AUTH, demands_auth
from tasks.lattice.model.desired import DesiredService
from tasks.lattice.model.policies import IAMAuthPolicy, TargetResource
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import policies_for, read_policies

_ADD_ONE = f"has the annotation {REQUIRE_AUTH}, so the route waits for an IAMAuthPolicy on it."


def missing_auth(
    session: SyncSession, cluster: ClusterReader, wanted: DesiredService, service: Service
) -> str | None:
    """Say which auth the route must wait for before it lets in more requests, if any.

    A policy with a mistake in it counts too: whoever wrote it did not want the target open.
    """
    # One listing serves the route and its networks, whose policies may be in any namespace.
    listed = [p for p in read_policies(cluster, IAMAuthPolicy) if not p.metadata.deletion_timestamp]
    route = session.owner
    local = (policy for policy in listed if policy.metadata.namespace == route.namespace)
    own = next((policy for policy in local if has_target(policy, route.kind, route.name)), None)
    if (own or wanted.requires_auth) and not _service_has_auth(session, service):
        return _waiting_for(own) if own else f"{route.label} {_ADD_ONE}"
    has_any = any(policy.spec.target_ref.kind == GATEWAY for policy in listed)
    for name in wanted.networks if has_any else wanted.auth_networks:
        network = network_named(session.inventory, name)
        found = policies_for(session.settings, cluster, IAMAuthPolicy, network)
        policy = next((each for each in found if not each.metadata.deletion_timestamp), None)
        if (policy or name in wanted.auth_networks) and not _network_has_auth(session, name):
            return _waiting_for(policy) if policy else f"The Gateway of network {name} {_ADD_ONE}"
    return None


def unguarded_networks(session: SyncSession, reading: Reading, service: Service) -> list[str]:
    """Return the networks that the service is in without the auth that is required there."""
    route, parents = reading.attachment.route, reading.attachment.parents
    guarded = guarded_networks(route, parents, session.settings)
    is_required = demands_auth(route.metadata.annotations)
    joined = [
        n for n in (reading.networks if is_required else guarded) if not service.unjoined([n])
    ]
    # Once seen to be in force, auth is checked again only when the route is verified.
    if not joined or session.cache.get(key := f"guarded:{is_required}:{guarded}"):
        return []
    if is_required and not _service_has_auth(session, service):
        return joined
    unguarded = [n for n in joined if n in guarded and not _network_has_auth(session, n)]
    session.cache.put(key, not unguarded)
    return unguarded


def _waiting_for(policy: IAMAuthPolicy) -> str:
    return f"Waiting for {label(policy)} to apply. Its status says more."


def _service_has_auth(session: SyncSession, service: Service) -> bool:
    entry = service.entry
    resource = TargetResource(entry["name"], session.owner, entry["id"])
    return entry["status"] == ACTIVE and requires_auth(session.aws, resource)


def _network_has_auth(session: SyncSession, name: str) -> bool:
    network = network_named(session.inventory, name)
    return bool(network.id) and requires_auth(session.aws, network)
