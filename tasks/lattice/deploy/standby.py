"""Keep the targets of serving groups current while their owner's newest spec cannot be deployed.

Without this, the next rollout would empty a route whose only fault is a bad edit.
"""

from collections.abc import Collection

from tasks.lattice import names
from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.groups import own_groups, read_group
from tasks.lattice.deploy.session import Session
from tasks.lattice.deploy.targets import registered, sync_targets
from tasks.lattice.desired.backends import is_permitted
from tasks.lattice.desired.groups import targets
from tasks.lattice.desired.shapes import Json, Target

_SERVING = "serving:"


def keep_serving(
    session: Session, cluster: Cluster, source: str | None = None
) -> set[tuple[str, str]]:
    """Sync the owner's groups that are in use, and that this pass has not synced.

    `source` names the Service, where the groups' tags do not. Returns the namespace and name of
    each Service followed.
    """
    followed = set()
    for entry in own_groups(session):
        if entry["id"] in session.synced or not _is_serving(session, entry):
            continue
        namespace = entry["tags"][names.SERVICE_NAMESPACE]
        name = source or entry["tags"][names.SERVICE_NAME]
        followed.add((namespace, name))
        sync_targets(session, entry, _targets(session, cluster, entry, namespace, name))
    return followed


def forget_who_serves(session: Session) -> None:
    """Call before rules may change."""
    for key in [key for key in session.memory.facts if key.startswith(_SERVING)]:
        session.memory.drop(key)


def _is_serving(session: Session, entry: Json) -> bool:
    def read() -> bool:
        found = read_group(session, entry)
        return bool(found and found["serviceArns"])

    return session.memory.recall(_SERVING + entry["id"], read)


def _targets(
    session: Session, cluster: Cluster, entry: Json, namespace: str, name: str
) -> Collection[Target]:
    service = cluster.service(namespace, name)
    if service is None or not is_permitted(session.owner, "Service", namespace, name, cluster):
        return ()
    tag = entry["tags"].get(names.SERVICE_PORT, "")
    ports = [int(tag)] if tag.isdigit() else []
    found = targets(service, cluster.slices(namespace, name), ports, entry["ipAddressType"])
    if tag:
        return found
    # No tag says which port the group stands for, so it stays on the ports that it has.
    current = {port for _, port in registered(session, entry)}
    if not current and len(offered := {port for _, port in found}) == 1:
        current = offered
    return [target for target in found if target[1] in current]
