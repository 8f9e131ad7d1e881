"""Find the target group behind a ServiceImport.

Exporter and importer may be in different clusters, so all that they share is the groups' tags.
"""

from dataclasses import dataclass

from app.api import Condition
from tasks.lattice.act.groups import read_group
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS, USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, SERVICES, exported, named, owned, read_tags
from tasks.lattice.decide.service import listener_problem
from tasks.lattice.model import names
from tasks.lattice.model.conditions import RESOLVED_REFS, WARNING
from tasks.lattice.model.desired import DesiredService, Import, Json, unsupported

_UNLISTED_PORT = 80  # That of the one group of an export which lists no ports.


@dataclass(frozen=True)
class Resolved:
    group: Json
    warning: Condition | None = None


def resolve_import(
    session: SyncSession, service: DesiredService, wanted: Import
) -> Resolved | Condition:
    """Find an import's target group, or say why there is none.

    Raises Refusal if the group cannot be put behind the service's listeners.
    """
    outcome = _by_arn(session, wanted) if wanted.arn else _by_export(session, service, wanted)
    if isinstance(outcome, Resolved) and (problem := _problem(service, outcome.group)):
        raise unsupported(f"ServiceImport {_label(wanted)} {problem}")
    return outcome


def _label(wanted: Import) -> str:
    return f"{wanted.namespace}/{wanted.name}"


def _problem(service: DesiredService, group: Json) -> str | None:
    version = group["tags"].get(names.PROTOCOL_VERSION, "")
    return listener_problem(service.ports, group["protocol"], version)


def _by_arn(session: SyncSession, wanted: Import) -> Resolved | Condition:
    def read_version() -> str:
        answer = session.aws.call("GetTargetGroup", targetGroupIdentifier=wanted.arn)
        return str(answer.get("config", {}).get("protocolVersion", ""))

    if found := _live(session, {"arn": wanted.arn}):
        version = session.cache.get_or_read(f"version:{wanted.arn}", read_version)
        return Resolved(found | {"tags": {names.PROTOCOL_VERSION: version}})
    return Condition(
        RESOLVED_REFS,
        False,
        "ExternalTargetGroupNotFound",
        f"ServiceImport {_label(wanted)} names target group {wanted.arn}, which does not exist.",
    )


def _by_export(
    session: SyncSession, service: DesiredService, wanted: Import
) -> Resolved | Condition:
    key = exported(wanted.namespace, wanted.name)
    for max_age_seconds in (
        USUAL_AGE_SECONDS,
        0 if session.needs_fresh_listing else MISS_AGE_SECONDS,
    ):
        entries = [
            entry
            for entry in session.inventory.find(GROUPS, key, max_age_seconds)
            if wanted.vpc in (None, entry["vpcIdentifier"])
            and wanted.cluster in (None, entry["tags"].get(names.CLUSTER_NAME))
        ]
        is_sole = len(entries) == 1 and _offers(entries[0], wanted.port)
        if is_sole and (found := _live(session, entries[0])):
            return Resolved(found | {"tags": entries[0]["tags"]})
        groups = [] if is_sole else _read_active(session, entries)
        # Another controller may have made the route's service since the usual listing.
        ours = _own_services(session, service, max_age_seconds) if groups else set()
        mismatch = _port_mismatch(groups, wanted)
        if found := _best(groups, service, wanted, ours):
            if not mismatch and not _offers(found, wanted.port):
                mismatch = f"No group of {_label(wanted)} on port {wanted.port} suits the route."
            message = f"{mismatch} The route keeps sending to port {found['port']}."
            return Resolved(
                found, Condition(WARNING, False, "PortNotExported", message) if mismatch else None
            )
    missing = f"No cluster exports {_label(wanted)}. Add a ServiceExport."
    return Condition(RESOLVED_REFS, False, "BackendNotFound", mismatch or missing)


def _offers(group: Json, port: int | None) -> bool:
    """Whether a backendRef with this port may use the group. An unlisted port answers to any."""
    is_listed = group["port"] != _UNLISTED_PORT or names.LISTED_PORT in group["tags"]
    return not is_listed or port in (None, group["port"])


def _port_mismatch(groups: list[Json], wanted: Import) -> str | None:
    current = [group for group in groups if names.SUPERSEDED not in group["tags"]]
    if not current or any(_offers(group, wanted.port) for group in current):
        return None
    ports = ", ".join(map(str, sorted({group["port"] for group in current})))
    return (
        f"Export {_label(wanted)} does not list port {wanted.port}, only {ports}. "
        "Use one of those in the backendRef, or export the port."
    )


def _own_services(
    session: SyncSession, service: DesiredService, max_age_seconds: float
) -> set[str]:
    """The ARN of the route's service, also when it is yet to be adopted or taken over."""
    found = session.inventory.find(SERVICES, named(service.name), max_age_seconds)
    found += session.inventory.find(SERVICES, owned(session.aws.managed_by, session.owner))
    return {entry["arn"] for entry in found}


def _read_active(session: SyncSession, entries: list[Json]) -> list[Json]:
    session.hold(*entries)
    groups = []
    for entry in entries:
        with tolerating(NOT_FOUND):
            if (found := read_group(session, entry)) and found["status"] == "ACTIVE":
                groups.append(found | {"tags": read_tags(session.aws, entry["arn"])})
    return groups


def _best(
    groups: list[Json], service: DesiredService, wanted: Import, ours: set[str]
) -> Json | None:
    """Choose among an export's groups.

    A port that the route already sends to stays usable. Among equals, the route keeps its group.
    """
    serving = {group["port"] for group in groups if ours.intersection(group["serviceArns"])}

    def is_usable(group: Json) -> bool:
        is_current = names.SUPERSEDED not in group["tags"]
        return group["port"] in serving or (is_current and _offers(group, wanted.port))

    def rank(group: Json) -> tuple[object, ...]:
        tags, users = group["tags"], set(group["serviceArns"])
        kind = "GRPCRoute" if tags.get(names.PROTOCOL_VERSION) == "GRPC" else "HTTPRoute"
        unfit = service.owner.kind != ("TLSRoute" if group["protocol"] == "TCP" else kind)
        flaws = (unfit, group["port"] != wanted.port, names.SUPERSEDED in tags, bool(users - ours))
        refused = _problem(service, group) is not None
        return refused, *flaws, not users, -(group["createdAt"] or 0), group["arn"]

    return min(filter(is_usable, groups), key=rank, default=None)


def _live(session: SyncSession, entry: Json) -> Json | None:
    session.hold(entry)
    key = f"import:{entry['arn']}"
    found = session.cache.get_or_read(key, lambda: read_group(session, entry))
    if found is None or found["status"] != "ACTIVE":
        session.cache.drop(key)
        return None
    return found
