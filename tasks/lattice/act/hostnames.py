"""Keep a route out of a network where another service has its hostname.

Lattice allows a custom domain once per network, so the service that has joined keeps it.
"""

from collections.abc import Collection
from contextlib import suppress

from tasks.lattice.act.networks import find_network
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import SERVICES, read_tags
from tasks.lattice.decide.ownership import Conflicted
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal


class HostnameTaken(Conflicted):
    """Service `service` has the route's hostname. The route runs again when that is deleted."""

    def __init__(self, service: str, holder: str, hostname: str, network: str) -> None:
        super().__init__(service, holder)
        self.args = (
            f"{holder} already has hostname {hostname} in network {network}, and Lattice allows "
            "it once. Merge the two routes, or give this one another hostname or Gateway.",
        )


def require_free_hostname(session: SyncSession, service: Json, networks: Collection[str]) -> None:
    """Raise HostnameTaken if the service cannot join one of these networks.

    `service` need not exist yet. AWS is asked only if the inventory has another with its hostname.
    """
    if networks and service["customDomainName"]:
        known = session.inventory.everything(SERVICES, USUAL_AGE_SECONDS)
        if any(
            _shares_hostname(service, entry["name"], entry["customDomainName"]) for entry in known
        ):
            ask_networks(session, service, networks)


def _shares_hostname(service: Json, name: str | None, hostname: str | None) -> bool:
    same = (hostname or "").lower() == service["customDomainName"].lower()
    return bool(same and name != service["name"])


def ask_networks(session: SyncSession, service: Json, networks: Collection[str]) -> None:
    hostname = service["customDomainName"]
    for network in networks:
        for found in _members(session, network):
            name, status = found.get("serviceName", ""), found.get("status")
            if _shares_hostname(service, name, found.get("customDomainName")):
                if status == "DELETE_IN_PROGRESS":
                    raise Refusal(
                        "Busy", f"Service {name} has hostname {hostname} until it has left."
                    )
                if status != "CREATE_FAILED":
                    raise HostnameTaken(name, _holder(session, found), hostname, network)


def _members(session: SyncSession, network: str) -> list[Json]:
    # A network that is missing, or is another account's to list, is judged when it is joined.
    with suppress(Refusal), tolerating(NOT_FOUND, DENIED):
        id_ = find_network(session.inventory, network, MISS_AGE_SECONDS)["id"]
        operation = "ListServiceNetworkServiceAssociations"
        return session.aws.items(operation, serviceNetworkIdentifier=id_)
    return []


def _holder(session: SyncSession, association: Json) -> str:
    tags: dict[str, str] = {}
    if arn := association.get("serviceArn"):
        with tolerating(NOT_FOUND, DENIED):
            tags = read_tags(session.aws, arn)
    route, cluster = names.service_owner(tags), tags.get(names.MANAGED_BY)
    holder = route.label if route else f"Lattice service {association.get('serviceName')}"
    return holder if cluster in (None, session.aws.managed_by) else f"{holder} of {cluster}"
