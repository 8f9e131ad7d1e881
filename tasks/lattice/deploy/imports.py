"""Find the target group behind a ServiceImport."""

from tasks.lattice import names
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, exported
from tasks.lattice.deploy.groups import read_group
from tasks.lattice.deploy.session import Session
from tasks.lattice.desired.shapes import Import, Json, Verdict

_MISS_AGE_SECONDS = 5


def resolve_import(session: Session, wanted: Import) -> Json | Verdict:
    label = f"{wanted.namespace}/{wanted.name}"
    if wanted.arn:
        return _live(session, {"arn": wanted.arn}) or Verdict(
            False,
            "ExternalTargetGroupNotFound",
            f"ServiceImport {label} names target group {wanted.arn}, which does not exist.",
        )
    key = exported(wanted.namespace, wanted.name)
    for max_age_seconds in (USUAL_AGE_SECONDS, 0 if session.thorough else _MISS_AGE_SECONDS):
        for entry in ranked(session.inventory.find(GROUPS, key, max_age_seconds), wanted, session):
            if found := _live(session, entry):
                return found
    return Verdict(False, "BackendNotFound", f"No cluster exports {label}. Add a ServiceExport.")


def ranked(entries: list[Json], wanted: Import, session: Session) -> list[Json]:
    """The export's groups, best first: fit for the route's kind, on the port, and newest."""

    def rank(entry: Json) -> tuple[bool, bool, float, str]:
        version = entry["tags"].get(names.PROTOCOL_VERSION)
        kind = "GRPCRoute" if version == "GRPC" else "HTTPRoute"
        unfit = session.owner.kind != ("TLSRoute" if entry["protocol"] == "TCP" else kind)
        return unfit, entry["port"] != wanted.port, -entry["createdAt"], entry["arn"]

    narrowed = (
        entry
        for entry in entries
        if wanted.vpc in (None, entry["vpcIdentifier"])
        and wanted.cluster in (None, entry["tags"].get(names.CLUSTER_NAME))
    )
    return sorted(narrowed, key=rank)


def _live(session: Session, entry: Json) -> Json | None:
    key = f"import:{entry['arn']}"
    found = session.memory.recall(key, lambda: read_group(session, entry))
    if found is None or found["status"] != "ACTIVE":
        session.memory.drop(key)
        return None
    return found
