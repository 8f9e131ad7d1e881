"""ServiceNetwork: create a network or adopt it by name, and delete it once nothing uses it."""

from app.api import Pending
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import NETWORKS, named
from tasks.lattice.decide.bounds import check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.desired import Json, Refusal

KIND = "ServiceNetwork"
FINALIZER = names.finalizer(KIND)


def ensure_network(session: SyncSession, meta: Metadata) -> Json:
    """Create or adopt a network. Raises Refusal for a bad name, or another controller's network."""
    tags, what = names.user_tags(meta.annotations), f"service network {meta.name}"
    check_text("ServiceNetworkName", meta.name, "The object's name", "Invalid")
    check_tags(tags, 1, "a network", "Invalid")
    found = _find(session, meta.name) or _create(session, meta.name, tags)
    holder = session.tags_of(found["arn"]).get(names.MANAGED_BY)
    if holder not in (None, session.aws.managed_by):
        raise Refusal(
            "Conflicted",
            f"The {what} belongs to another controller, {holder}. Gateways can use it without "
            "this object, so delete the object.",
        )
    session.add_tags(found["arn"], what, session.tags_for({}))
    session.set_user_tags(found["arn"], what, tags)
    return found


def find_own_network(session: SyncSession, name: str) -> Json | None:
    """Return the network of that name, if its tags say that this cluster manages it."""
    found = _find(session, name)
    if not found or session.tags_of(found["arn"]).get(names.MANAGED_BY) != session.aws.managed_by:
        return None
    return found


def delete_network(session: SyncSession, name: str, network: Json) -> None:
    """Raises Pending while anything is associated with the network."""
    with tolerating(CONFLICT):
        what = f"service network {name}"
        session.write("DeleteServiceNetwork", what, serviceNetworkIdentifier=network["id"])
        session.inventory.drop(NETWORKS, network)
        return
    raise Pending("Services or VPCs are still associated with it. Remove their associations.")


def _find(session: SyncSession, name: str) -> Json | None:
    """This account's network of that name, with its tags freshly read."""
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        for entry in session.inventory.find(NETWORKS, named(name), max_age_seconds):
            if entry["arn"].split(":")[4] == session.aws.account:
                with tolerating(NOT_FOUND):
                    session.tags_of(entry["arn"])
                    return entry
                session.inventory.drop(NETWORKS, entry)
    return None


def _create(session: SyncSession, name: str, tags: dict[str, str]) -> Json:
    what = f"service network {name}"
    try:
        made = session.write("CreateServiceNetwork", what, name=name, tags=session.tags_for(tags))
    except AwsError as error:
        if error.code == "ValidationException":
            raise Refusal("Invalid", f"{error} Give the object another name.") from None
        raise
    entry = {key: made[key] for key in ("id", "arn", "name")}
    session.inventory.record(NETWORKS, entry)
    return entry
