"""Take one route or export as far as AWS lets it go, and say how far that was.

Nothing here writes to Kubernetes, so a plan runs this very code against a client that only
pretends to write.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from tasks.lattice import names
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.cluster import Cluster
from tasks.lattice.deploy.groups import delete_group, ensure_groups, own_groups, read_group
from tasks.lattice.deploy.imports import mark_superseded
from tasks.lattice.deploy.ownership import Conflicted
from tasks.lattice.deploy.route import deploy
from tasks.lattice.deploy.session import Pending, Session
from tasks.lattice.deploy.standby import forget_who_serves, keep_serving
from tasks.lattice.deploy.targets import sync_targets
from tasks.lattice.deploy.teardown import tear_down
from tasks.lattice.desired.backends import resolve_backends
from tasks.lattice.desired.groups import export_groups
from tasks.lattice.desired.parents import Parent
from tasks.lattice.desired.service import desired_service
from tasks.lattice.desired.shapes import Json, Refusal, Verdict, unsupported
from tasks.lattice.models.aws import ServiceExport
from tasks.lattice.models.gateway import Route
from tasks.lattice.policies.guard import require_auth

# How soon to look again at what no Kubernetes event announces.
_SLOW_POLL_SECONDS = 60.0
_POLL_SECONDS = 10.0


@dataclass
class Report:
    """Filled in as a pass goes, so that it holds what was learnt even if the pass raises."""

    refusal: Verdict | None = None
    unresolved: list[Verdict] = field(default_factory=list)
    programmed: Verdict = field(default_factory=lambda: Verdict(True, "Programmed"))
    service: Json | None = None
    contested_name: str | None = None
    retry_seconds: float | None = None

    def retry_within(self, seconds: float) -> None:
        self.retry_seconds = min(seconds, self.retry_seconds or seconds)


def converge_route(
    session: Session, route: Route, accepted: Sequence[Parent], cluster: Cluster, report: Report
) -> None:
    try:
        _deploy_route(session, route, accepted, cluster, report)
    except Pending as pending:
        _wait(session, pending, report)
        keep_serving(session, cluster, route)
    except AwsError:
        with suppress(AwsError):
            keep_serving(session, cluster, route)
        raise
    except Refusal as refusal:
        _refuse(refusal, report)
        if keep_serving(session, cluster, route):
            report.retry_within(_POLL_SECONDS)
    if any(ref.kind == "ServiceImport" for ref in route.backend_refs):
        report.retry_within(_POLL_SECONDS if report.unresolved else _SLOW_POLL_SECONDS)


def _deploy_route(
    session: Session, route: Route, accepted: Sequence[Parent], cluster: Cluster, report: Report
) -> None:
    if route.flaw:
        raise unsupported(route.flaw)
    backends = resolve_backends(route, cluster)
    report.unresolved = list(backends.problems)
    wanted = desired_service(route, accepted, backends, session.settings)
    forget_who_serves(session)
    joined = [parent.gateway for parent in accepted] if wanted.networks else []
    deployed = deploy(session, wanted, partial(require_auth, session, cluster, joined))
    session.memory.prune()
    report.service = deployed.service
    report.unresolved += deployed.unresolved
    if (domain := deployed.service["customDomainName"] or None) != wanted.custom_domain:
        report.programmed = Verdict(
            False,
            "HostnameImmutable",
            f"The service was created with {f'hostname {domain}' if domain else 'no hostname'}, "
            "which Lattice cannot change. All else is applied. Restore the first hostname, or "
            "delete the route and create it again.",
        )


def _wait(session: Session, pending: Pending, report: Report) -> None:
    report.programmed = Verdict(False, "Pending", str(pending))
    waits = session.memory.note("waits", session.memory.facts.get("waits", 0) + 1)
    report.retry_within(min(0.5 * 1.5 ** min(waits, 10), _POLL_SECONDS))


def _refuse(refusal: Refusal, report: Report) -> None:
    verdict = Verdict(False, refusal.reason, str(refusal))
    if refusal.reason in ("Pending", "Invalid"):
        report.programmed = verdict  # The Gateway's network is at fault, not the route.
    else:
        report.refusal = verdict
        report.programmed = Verdict(False, "Invalid", "What was deployed before is unchanged.")
    if isinstance(refusal, Conflicted):
        report.contested_name = refusal.service
    if refusal.reason not in ("UnsupportedValue", "QuotaExceeded", "ServiceNotFound"):
        report.retry_within(_SLOW_POLL_SECONDS)


def remove_route(session: Session, annotations: dict[str, str]) -> list[str]:
    name = annotations.get(names.NAME_OVERRIDE) or names.service_name(session.owner)
    return tear_down(session, name)


def is_federated(annotations: dict[str, str]) -> bool:
    return annotations.get(names.FEDERATION) == "amazon-vpc-lattice"


def converge_export(
    session: Session, export: ServiceExport, cluster: Cluster, report: Report
) -> None:
    meta = export.metadata
    forget_who_serves(session)
    try:
        tags = names.user_tags(meta.annotations)
        groups = ensure_groups(session, export_groups(export, cluster), tags)
        for found in groups.values():
            session.set_user_tags(found["arn"], f"target group {found['name']}", tags)
        mark_superseded(session, current={found["arn"] for found in groups.values()})
    except Pending as pending:
        _wait(session, pending, report)
    except AwsError:
        with suppress(AwsError):
            keep_serving(session, cluster, export)
        raise
    except Refusal as refusal:
        _refuse(refusal, report)
    # A group that has been replaced serves until the routes that import it have moved on.
    keep_serving(session, cluster, export)
    session.memory.prune()


def remove_export(session: Session) -> None:
    """Empty and delete an export's groups. Raises Pending until they have gone."""
    # The usual listing may lack a group whose maker was killed, so the last look is a fresh one.
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        entries = own_groups(session, max_age_seconds)
        if obstacles := [why for entry in entries if (why := _remove_exported(session, entry))]:
            raise Pending(" ".join(obstacles))


def _remove_exported(session: Session, entry: Json) -> str | None:
    """Return why the group is still there."""
    if (found := read_group(session, entry)) is None:
        return None
    what = f"group {found['name']}"
    if found["status"].endswith("_IN_PROGRESS"):
        return f"Target {what} is {found['status']}."
    sync_targets(session, found, ())
    if found["serviceArns"]:
        session.add_tags(found["arn"], f"target {what}", {names.SUPERSEDED: "true"})
        return f"Target {what} is still imported by {', '.join(found['serviceArns'])}."
    return None if delete_group(session, entry) else f"Target {what} is draining."
