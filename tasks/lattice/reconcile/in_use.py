"""Find our services, and which target groups their owners want. The collector and a plan ask."""

from collections.abc import Sequence

from app.api import Key
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import SERVICES
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.garbage import is_chosen, our_service_owner
from tasks.lattice.decide.groups import export_groups, is_offered
from tasks.lattice.decide.parents import our_parents
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.desired import Group, Json, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.exports import read_export
from tasks.lattice.read.routes import read_backends, read_parents
from tasks.lattice.settings import LatticeSettings


def our_services(inventory: Inventory, aws: Aws, max_age_seconds: float) -> dict[str, Json]:
    """Return this cluster's services, by name."""
    entries = inventory.everything(SERVICES, max_age_seconds)
    return {entry["name"]: entry for entry in entries if our_service_owner(entry, aws.managed_by)}


def is_wanted(
    group: Json,
    siblings: Sequence[Json],
    owner: Key,
    cluster: ClusterReader,
    settings: LatticeSettings,
) -> bool:
    """Whether the owner would use this one of its groups. One that is refused keeps them all."""
    try:
        return is_chosen(group, siblings, _wanted_groups(owner, cluster), settings)
    except Refusal:
        return True


def _wanted_groups(owner: Key, cluster: ClusterReader) -> list[Group]:
    found = cluster.owner(owner)
    if found is None or found["metadata"].get("deletionTimestamp"):
        return []
    if owner.kind == names.EXPORT:
        export = ServiceExport.model_validate(found)
        if not is_offered(export.metadata):
            return []
        return export_groups(export, read_export(export, cluster))
    route = Route.model_validate(found)
    if names.finalizer(owner.kind) not in route.metadata.finalizers:
        parents = our_parents(route, read_parents(route, cluster))
        if not any(parent.accepted.status for parent in parents):
            return []
    return resolve_backends(route, read_backends(route, cluster)).groups
