"""Decide what is garbage. A resource is kept unless its tags and its owner both say so."""

from collections.abc import Sequence

from app.api import Key
from tasks.lattice.decide.adoption import assign
from tasks.lattice.model import names
from tasks.lattice.model.desired import Group, Json
from tasks.lattice.model.gateway import Route
from tasks.lattice.settings import LatticeSettings


def our_group_owner(entry: Json, managed_by: str, settings: LatticeSettings) -> Key | None:
    """The group's owner, if the group is in our VPC and every one of its tags says it is ours."""
    tags = entry["tags"]
    found = (tags.get(names.MANAGED_BY), tags.get(names.CLUSTER_NAME), entry["vpcIdentifier"])
    ours = (managed_by, settings.cluster_name, settings.cluster_vpc_id)
    return names.group_owner(tags) if found == ours else None


def our_service_owner(entry: Json, managed_by: str) -> Key | None:
    tags = entry["tags"]
    return names.service_owner(tags) if tags.get(names.MANAGED_BY) == managed_by else None


def is_idle(group: Json) -> bool:
    return not group["serviceArns"] and not group["status"].endswith("_IN_PROGRESS")


def is_orphaned(route: Key, found: Json | None) -> bool:
    """Whether no run of the route will ever keep or delete its service.

    `found` is the route, or None if it has gone. A route that names any Gateway may be waiting for
    it, or for its class, to be restored.
    """
    if found is None:
        return True
    parsed = Route.without_rules(found)
    if names.finalizer(route.kind) in parsed.metadata.finalizers:
        return False
    return bool(parsed.metadata.deletion_timestamp) or not parsed.gateway_refs


def is_chosen(
    group: Json, siblings: Sequence[Json], wanted: Sequence[Group], settings: LatticeSettings
) -> bool:
    """Whether an owner that wants these groups, and has `siblings`, would use this one."""
    home = settings.cluster_name, settings.cluster_vpc_id
    chosen = assign(wanted, siblings, home, targets_of=lambda arn: ())
    return any(found["arn"] == group["arn"] for found in chosen.values())
