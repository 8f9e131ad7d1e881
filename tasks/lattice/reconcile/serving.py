"""Keep each serving group following its pods, whatever else is wrong with its route or export.

Without this, the next rollout would empty a route whose only fault is a bad edit.
"""

from collections.abc import Collection
from functools import partial

from tasks.lattice.act.groups import own_groups, read_group
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.targets import registered, sync_targets
from tasks.lattice.decide.groups import exported_service, targets
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.desired import Json, Target
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.snapshots import Path
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_endpoints

_SERVING = "serving:"


def sync_serving_groups(
    session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport
) -> set[Path]:
    """Sync the owner's groups that are in use, and that this pass has not synced.

    Returns the Services followed that the spec does not name, for which no change wakes it. If a
    group cannot be synced, the others still are, and its error is raised at the end.
    """
    unwatched, errors = set(), []
    for entry in own_groups(session):
        try:
            if entry["id"] not in session.synced and _is_serving(session, entry):
                unwatched |= _follow(session, cluster, spec, entry)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return unwatched


def _follow(
    session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport, entry: Json
) -> set[Path]:
    path = entry["tags"][names.SERVICE_NAMESPACE], entry["tags"][names.SERVICE_NAME]
    if isinstance(spec, ServiceExport):
        path = path[0], exported_service(spec.metadata.name, spec.metadata.annotations)
        ports, is_watched = [entry["port"]], True
    else:
        home = spec.metadata.namespace
        refs = [ref for ref in spec.backend_refs if (ref.namespace or home, ref.name) == path]
        ports, is_watched = [ref.port for ref in refs if ref.port], bool(refs)
    sync_targets(session, entry, _targets(session, cluster, entry, path, ports[:1]))
    return set() if is_watched else {path}


def forget_serving_groups(session: SyncSession) -> None:
    """Drop the cached answers to which groups are in use. Call this before rules may change."""
    for key in [key for key in session.cache.entries if key.startswith(_SERVING)]:
        session.cache.drop(key)


def _is_serving(session: SyncSession, entry: Json) -> bool:
    def read() -> bool:
        found = read_group(session, entry)
        return bool(found and found["serviceArns"])

    return session.cache.get_or_read(_SERVING + entry["id"], read)


def _targets(
    session: SyncSession, cluster: ClusterReader, entry: Json, path: Path, likely_ports: list[int]
) -> Collection[Target]:
    if (found := read_endpoints(session.owner, path, cluster)) is None:
        return ()
    behind = partial(targets, found.service, found.slices, family=entry["ipAddressType"])
    if tag := entry["tags"].get(names.SERVICE_PORT):
        return behind([int(tag)] if tag.isdigit() else [])
    # No tag says which port the group stands for, so it stays on its ports while they exist.
    every, current = behind([]), {port for _, port in registered(session, entry)}
    if same := [target for target in every if target[1] in current]:
        return same
    if len({port for _, port in every}) == 1:
        return every
    return behind(likely_ports) if likely_ports else ()
