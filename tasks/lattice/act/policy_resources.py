"""Find where in Lattice a policy acts: on a route's service, or on a Gateway's network."""

from tasks.lattice.act.associations import find_network
from tasks.lattice.act.service import candidates, read_service
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.decide.ownership import Claim, ownership_of
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import TargetResource


def network_of(session: SyncSession, gateway: str) -> TargetResource:
    name = session.settings.network_of(gateway)
    try:
        found = find_network(session.inventory, name, MISS_AGE_SECONDS)
    except Refusal as refusal:
        if refusal.reason == "Pending":
            return TargetResource(name)
        raise
    return TargetResource(found["name"], None, found["id"], found["arn"])


def service_of(session: SyncSession, name: str) -> TargetResource:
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


def resource_by_id(session: SyncSession, id_: str) -> TargetResource | None:
    """Return the resource with this id, unless it has gone or is a service that is not ours.

    The id comes from an annotation, which anyone who may edit the policy can set. So a service must
    belong to the policy's own namespace.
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
