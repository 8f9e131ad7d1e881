"""Find the route from which a renamed one takes its service, and the other way round."""

from app.api import Key
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.listing import SERVICES, owned
from tasks.lattice.model import names
from tasks.lattice.model.base import KubeObject, Metadata
from tasks.lattice.model.gateway import Route
from tasks.lattice.read.cluster import ClusterReader


def predecessor_of(route: Route, cluster: ClusterReader) -> Key | None:
    meta = route.metadata
    if not (name := meta.annotations.get(names.RENAMED_FROM, "").strip()):
        return None
    old = next((each for each in _neighbours(route, cluster) if each.name == name), None)
    if name == meta.name or (old and not _succeeds(meta, old)):
        return None
    return names.owner_key(route.kind, meta.namespace, name)


def waiting_successor(session: SyncSession, route: Route, cluster: ClusterReader) -> Key | None:
    """Return a route that is renamed from this one, and has no service yet."""
    for other in _neighbours(route, cluster):
        if not other.deletion_timestamp and _succeeds(other, route.metadata):
            key = names.owner_key(route.kind, other.namespace, other.name)
            if not session.inventory.find(SERVICES, owned(session.aws.managed_by, key)):
                return key
    return None


def _neighbours(route: Route, cluster: ClusterReader) -> list[Metadata]:
    found = cluster.list(names.GATEWAY_API, route.kind, route.metadata.namespace)
    every = (KubeObject.model_validate(item).metadata for item in found)
    return [meta for meta in every if meta.name != route.metadata.name]


def _succeeds(new: Metadata, old: Metadata) -> bool:
    """Of two routes that name each other, as after renaming one back, the newer succeeds."""

    def follows(one: Metadata, other: Metadata) -> bool:
        return one.annotations.get(names.RENAMED_FROM, "").strip() == other.name

    is_newer = (new.creation_timestamp, new.name) > (old.creation_timestamp, old.name)
    return follows(new, old) and (is_newer or not follows(old, new))
