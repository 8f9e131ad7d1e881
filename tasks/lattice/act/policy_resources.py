"""Find where in Lattice a policy acts: on a route's service, or on a Gateway's network."""

from app.api import Key
from tasks.lattice.act.account import Account
from tasks.lattice.act.networks import find_network
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, Inventory
from tasks.lattice.aws.listing import SERVICES, named, owned
from tasks.lattice.model import names
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import TargetResource


def network_named(inventory: Inventory, name: str) -> TargetResource:
    try:
        found = find_network(inventory, name, MISS_AGE_SECONDS)
    except Refusal as refusal:
        if refusal.reason == "Pending":
            return TargetResource(name)
        raise
    return TargetResource(found["name"], None, found["id"], found["arn"])


def service_of(account: Account, route: Key, name: str) -> TargetResource:
    """Find the active service whose tags name this cluster and this route."""
    for key in (owned(account.aws.managed_by, route), named(name)):
        for entry in account.inventory.find(SERVICES, key):
            if (found := _our_service(account, entry["id"])) and found.route == route:
                status = account.get("GetService", serviceIdentifier=found.id).get("status")
                if status == "ACTIVE":
                    return found
    return TargetResource(name, route)


def resource_by_id(account: Account, id_: str, namespace: str) -> TargetResource | None:
    """Return the resource with this id, unless it has gone or is another namespace's service.

    The id comes from an annotation, which anyone who may edit the policy can set. So it says only
    where to look, and tags say what may be undone there.
    """
    if id_.startswith("sn-"):
        with tolerating(NOT_FOUND):
            network = account.get("GetServiceNetwork", serviceNetworkIdentifier=id_)
            return TargetResource(network["name"], None, network["id"], network["arn"])
        return None
    found = _our_service(account, id_)
    return found if found and found.route and found.route.namespace == namespace else None


def _our_service(account: Account, id_: str) -> TargetResource | None:
    with tolerating(NOT_FOUND):
        found = account.get("GetService", serviceIdentifier=id_)
        if not account.is_shared(arn := found["arn"]) and account.is_ours(arn):
            route = names.service_owner(account.tags(arn))
            return TargetResource(found["name"], route, id_, arn) if route else None
    return None
