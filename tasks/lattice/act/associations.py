"""Join a service to its networks, and take it out of those that it no longer names."""

from collections.abc import Collection

from app.api import Pending
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS, Inventory
from tasks.lattice.aws.listing import NETWORKS, association_entry, named
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal


def find_network(inventory: Inventory, name: str, miss_age_seconds: float) -> Json:
    """The service network with this name or id. Raises Refusal unless there is exactly one."""
    found = inventory.find(NETWORKS, named(name), USUAL_AGE_SECONDS)
    found = found or inventory.find(NETWORKS, named(name), miss_age_seconds)
    if not found:
        raise Refusal("Pending", f"There is no service network named {name}. Create it.")
    if len(found) > 1:
        ids = ", ".join(sorted(network["id"] for network in found))
        raise Refusal("Invalid", f"Networks {ids} are all named {name}. Name the Gateway by id.")
    return found[0]


def read_associations(session: SyncSession, service: Json) -> list[Json]:
    def read() -> list[Json]:
        items = session.aws.items(
            "ListServiceNetworkServiceAssociations", serviceIdentifier=service["id"]
        )
        return [association_entry(item) for item in items]

    return session.cache.get_or_read(_key(service), read)


def refresh_unsettled(session: SyncSession, service: Json) -> None:
    """Drop the cached associations if AWS was still working on any of them."""
    if any(found["status"] != "ACTIVE" for found in session.cache.entries.get(_key(service), [])):
        session.cache.drop(_key(service))


def managed_by(session: SyncSession, association: Json) -> str | None:
    """Return its ManagedBy tag, or None if that cannot be read, as in another account."""
    if not association["arn"]:
        return None
    try:
        return session.tags_of(association["arn"]).get(names.MANAGED_BY)
    except AwsError as error:
        foreign = association["arn"].split(":")[4] != session.aws.account
        if error.code == NOT_FOUND or (error.code == DENIED and foreign):
            return None
        raise


def label(association: Json) -> str:
    return f"association with {association['serviceNetworkName']}"


def waiting_for(association: Json) -> Pending:
    return Pending(f"The {label(association)} is {association['status']}.")


def unwanted(session: SyncSession, service: Json, keep: Collection[str]) -> list[Json]:
    """Our associations with other networks than these, less those that are being deleted."""
    return [
        found
        for found in read_associations(session, service)
        if not (_joins(found, keep) or found["status"] == "DELETE_IN_PROGRESS")
        and managed_by(session, found) == session.aws.managed_by
    ]


def leave_networks(session: SyncSession, service: Json, keep: Collection[str]) -> list[Json]:
    """Delete our associations with other networks. Return those that cannot be deleted yet."""
    waiting = []
    for found in unwanted(session, service, keep):
        if found["status"] == "CREATE_IN_PROGRESS":
            waiting.append(found)
        else:
            delete_association(session, found)
    return waiting


def delete_association(session: SyncSession, association: Json) -> None:
    with tolerating(NOT_FOUND):
        session.change(
            "DeleteServiceNetworkServiceAssociation",
            label(association),
            serviceNetworkServiceAssociationIdentifier=association["id"],
        )
    association["status"] = "DELETE_IN_PROGRESS"


def unjoined(session: SyncSession, service: Json, networks: Collection[str]) -> list[str]:
    associations = read_associations(session, service)
    return [name for name in networks if not any(_joins(found, [name]) for found in associations)]


def join_networks(
    session: SyncSession, service: Json, networks: Collection[str], tags: Json
) -> None:
    associations, missing = read_associations(session, service), []
    for name in unjoined(session, service, networks):
        try:
            associations.append(_create(session, service, name, tags))
        except Refusal as refusal:
            missing.append(refusal)
    for found in associations:
        if _joins(found, networks):
            _require_active(session, found)
    if missing:
        raise missing[0]


def _key(service: Json) -> str:
    return f"associations:{service['id']}"


def _joins(association: Json, networks: Collection[str]) -> bool:
    return any(association[f"serviceNetwork{key}"] in networks for key in ("Name", "Id"))


def _create(session: SyncSession, service: Json, name: str, tags: Json) -> Json:
    network = find_network(session.inventory, name, MISS_AGE_SECONDS)
    joined = {"serviceNetworkId": network["id"], "serviceNetworkName": network["name"]}
    try:
        answer = session.change(
            "CreateServiceNetworkServiceAssociation",
            label(joined),
            serviceIdentifier=service["id"],
            serviceNetworkIdentifier=network["arn"],
            tags=tags,
        )
    except AwsError as error:
        if error.code == NOT_FOUND:
            session.inventory.drop(NETWORKS, network)
        raise
    return association_entry(answer) | joined


def _require_active(session: SyncSession, association: Json) -> None:
    status = association["status"]
    if status.endswith("_FAILED"):
        answer = session.aws.call(
            "GetServiceNetworkServiceAssociation",
            serviceNetworkServiceAssociationIdentifier=association["id"],
        )
        delete_association(session, association)
        reason = f"{label(association)}: {answer.get('failureMessage', 'AWS gave no reason')}"
        raise AwsError("CreateServiceNetworkServiceAssociation", status, reason)
    if status != "ACTIVE":
        raise waiting_for(association)
