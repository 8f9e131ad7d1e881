"""Find the target group behind a ServiceImport.

Exporter and importer may be in different clusters, so all that they share is the groups' tags.
"""

from collections.abc import Collection

from tasks.lattice import names
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, SERVICES, exported, owned, read_tags
from tasks.lattice.deploy.groups import own_groups, read_group
from tasks.lattice.deploy.session import Session
from tasks.lattice.desired.shapes import Import, Json, Verdict


def mark_superseded(session: Session, current: Collection[str]) -> None:
    """Tell importers which of an export's groups to leave. `current` holds the others' ARNs."""
    for entry in sorted(own_groups(session), key=lambda entry: entry["arn"] not in current):
        arn, what = entry["arn"], f"target group {entry['name']}"
        with tolerating(NOT_FOUND):
            if arn in current:
                session.remove_tags(arn, what, {names.SUPERSEDED})
            else:
                session.add_tags(arn, what, {names.SUPERSEDED: "true"})


def resolve_import(session: Session, wanted: Import) -> Json | Verdict:
    label = f"{wanted.namespace}/{wanted.name}"
    if wanted.arn:
        return _live(session, {"arn": wanted.arn}) or Verdict(
            False,
            "ExternalTargetGroupNotFound",
            f"ServiceImport {label} names target group {wanted.arn}, which does not exist.",
        )
    key = exported(wanted.namespace, wanted.name)
    for max_age_seconds in (USUAL_AGE_SECONDS, 0 if session.thorough else MISS_AGE_SECONDS):
        entries = [
            entry
            for entry in session.inventory.find(GROUPS, key, max_age_seconds)
            if wanted.vpc in (None, entry["vpcIdentifier"])
            and wanted.cluster in (None, entry["tags"].get(names.CLUSTER_NAME))
        ]
        found = _live(session, entries[0]) if len(entries) == 1 else _best(session, entries, wanted)
        if found:
            return found
    return Verdict(False, "BackendNotFound", f"No cluster exports {label}. Add a ServiceExport.")


def _best(session: Session, entries: list[Json], wanted: Import) -> Json | None:
    """Choose from fresh reads. Among equals, a route stays with the group that it has."""
    key = owned(session.aws.managed_by, session.owner)
    ours = {service["arn"] for service in session.inventory.find(SERVICES, key)}

    def rank(group: Json) -> tuple[object, ...]:
        tags, users = group["tags"], set(group["serviceArns"])
        kind = "GRPCRoute" if tags.get(names.PROTOCOL_VERSION) == "GRPC" else "HTTPRoute"
        unfit = session.owner.kind != ("TLSRoute" if group["protocol"] == "TCP" else kind)
        flaws = (unfit, group["port"] != wanted.port, names.SUPERSEDED in tags, bool(users - ours))
        return *flaws, not users, -(group["createdAt"] or 0), group["arn"]

    groups = []
    for entry in entries:
        with tolerating(NOT_FOUND):
            if (found := read_group(session, entry)) and found["status"] == "ACTIVE":
                groups.append(found | {"tags": read_tags(session.aws, entry["arn"])})
    return min(groups, key=rank, default=None)


def _live(session: Session, entry: Json) -> Json | None:
    key = f"import:{entry['arn']}"
    found = session.memory.recall(key, lambda: read_group(session, entry))
    if found is None or found["status"] != "ACTIVE":
        session.memory.drop(key)
        return None
    return found
