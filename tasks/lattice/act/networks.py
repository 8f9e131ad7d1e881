"""Find service networks, and work out the writes of a ServiceNetwork.

A ServiceNetwork adopts a network that exists. It never deletes or claims one that it did not make.
"""

from datetime import datetime

from tasks.lattice.act.account import Account
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS, Inventory
from tasks.lattice.aws.listing import NETWORKS, named
from tasks.lattice.decide.bounds import check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.annotations import checked_tags
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.writes import Write, retagging, tagging

KIND = "ServiceNetwork"
FINALIZER = names.finalizer(KIND)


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


def local_network(account: Account, name: str) -> Json | None:
    """This account's network of that name. Reading its tags shows that it still exists."""
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        for entry in account.inventory.find(NETWORKS, named(name), max_age_seconds):
            if not account.is_shared(entry["arn"]):
                with tolerating(NOT_FOUND):
                    return entry | {"tags": account.tags(entry["arn"])}
                account.inventory.drop(NETWORKS, entry)
    return None


def creating(account: Account, name: str, tags: dict[str, str]) -> Write:
    params = {"name": name, "tags": tags | account.managed_by_tag}
    return Write("CreateServiceNetwork", f"service network {name}", params)


def keeping(account: Account, meta: Metadata) -> list[Write]:
    """Raises Refusal for a bad name, or another controller's network."""
    tags, what = checked_tags(meta.annotations, "Invalid"), f"service network {meta.name}"
    check_text("ServiceNetworkName", meta.name, "The object's name", "Invalid")
    check_tags(tags, 1, "a network", "Invalid")
    if (found := local_network(account, meta.name)) is None:
        return [creating(account, meta.name, tags)]
    holder = found["tags"].get(names.MANAGED_BY)
    if holder not in (None, account.aws.managed_by):
        raise Refusal(
            "Conflicted",
            f"The {what} belongs to another controller, {holder}. Gateways can use it without "
            "this object, so delete the object.",
        )
    return (retagging if holder else tagging)(found["arn"], what, found["tags"], tags)


def is_made_by(account: Account, network: Json, meta: Metadata) -> bool:
    """AWS's controller also tags a network that it adopts. Such a one is older than its object."""
    described = account.get("GetServiceNetwork", serviceNetworkIdentifier=network["id"])
    asked_at = datetime.fromisoformat(meta.creation_timestamp).timestamp()
    return account.is_ours(network["arn"]) and described.get("createdAt", 0) >= asked_at


def deleting(network: Json) -> Write:
    params = {"serviceNetworkIdentifier": network["id"]}
    return Write("DeleteServiceNetwork", f"service network {network['name']}", params)
