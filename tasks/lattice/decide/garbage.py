"""Decide what is garbage. Age proves nothing, and any doubt keeps a resource."""

from collections.abc import Sequence

from app.api import Key
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import SERVICES
from tasks.lattice.decide.adoption import assign
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.groups import export_groups
from tasks.lattice.decide.parents import our_parents
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.desired import Group, Json, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.converge import is_federated


def our_group_owner(entry: Json, aws: Aws) -> Key | None:
    """The group's owner, if the group is in our VPC and every one of its tags says it is ours."""
    tags, settings = entry["tags"], aws.settings
    found = (tags.get(names.MANAGED_BY), tags.get(names.CLUSTER_NAME), entry["vpcIdentifier"])
    ours = (aws.managed_by, settings.cluster_name, settings.cluster_vpc_id)
    return names.group_owner(tags) if found == ours else None


def our_service_owner(entry: Json, aws: Aws) -> Key | None:
    tags = entry["tags"]
    return names.service_owner(tags) if tags.get(names.MANAGED_BY) == aws.managed_by else None


def is_idle(group: Json) -> bool:
    return not group["serviceArns"] and not group["status"].endswith("_IN_PROGRESS")


def our_services(inventory: Inventory, aws: Aws, max_age_seconds: float) -> dict[str, Json]:
    """This cluster's services, by name."""
    entries = inventory.everything(SERVICES, max_age_seconds)
    return {entry["name"]: entry for entry in entries if our_service_owner(entry, aws)}


def is_orphaned(route: Key, cluster: ClusterReader) -> bool:
    """Whether nothing will ever come to keep, or to delete, the route's service.

    A route that names any Gateway may be waiting for it, or for its class, to be restored.
    """
    found = cluster.owner(route)
    if found is None:
        return True
    parsed = Route.without_rules(found)
    if names.finalizer(route.kind) in parsed.metadata.finalizers:
        return False
    return bool(parsed.metadata.deletion_timestamp) or not parsed.gateway_refs


def is_wanted(
    group: Json, siblings: Sequence[Json], owner: Key, cluster: ClusterReader, aws: Aws
) -> bool:
    """Whether the owner, given all its groups, would use this one."""
    try:
        wanted = _wanted_groups(owner, cluster)
    except Refusal:
        return True
    home = aws.settings.cluster_name, aws.settings.cluster_vpc_id
    chosen = assign(wanted, siblings, home, targets_of=lambda arn: ())
    return any(found["arn"] == group["arn"] for found in chosen.values())


def _wanted_groups(owner: Key, cluster: ClusterReader) -> list[Group]:
    found = cluster.owner(owner)
    if found is None or found["metadata"].get("deletionTimestamp"):
        return []
    if owner.kind == names.EXPORT:
        export = ServiceExport.model_validate(found)
        return export_groups(export, cluster) if is_federated(export.metadata.annotations) else []
    route = Route.model_validate(found)
    is_held = names.finalizer(owner.kind) in route.metadata.finalizers
    if not (is_held or any(parent.accepted.status for parent in our_parents(route, cluster))):
        return []
    return resolve_backends(route, cluster).groups
