"""Take one route or export as far as AWS lets it go, and say how far that was.

Nothing here writes to Kubernetes, so a plan runs this very code against a client that only
pretends to write.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from app.api import Condition, Pending
from tasks.lattice.act import associations
from tasks.lattice.act.families import keep_families
from tasks.lattice.act.groups import delete_group, ensure_groups, own_groups, read_group
from tasks.lattice.act.imports import mark_superseded
from tasks.lattice.act.listeners import read_listeners
from tasks.lattice.act.route import deploy
from tasks.lattice.act.session import AwaitingApproval, Outdated, SyncSession
from tasks.lattice.act.targets import sync_targets
from tasks.lattice.act.teardown import tear_down
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.groups import export_groups
from tasks.lattice.decide.ownership import Conflicted, mismatched_settings
from tasks.lattice.decide.parents import Parent, lost_parents, our_parents
from tasks.lattice.decide.removals import (
    AWAITING_APPROVAL,
    Removal,
    ServiceAction,
    ordered_new_listeners,
    ordered_to_leave,
    service_action,
)
from tasks.lattice.decide.service import desired_service
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED
from tasks.lattice.model.desired import Json, Port, Refusal, unsupported
from tasks.lattice.model.gateway import ParentRef, Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.auth_guard import require_auth
from tasks.lattice.reconcile.serving import forget_serving_groups, sync_serving_groups

log = logging.getLogger(__name__)

_KEPT = (
    "No Gateway accepts the route, so edits to it wait. Its service and domain are kept, and its "
    "targets follow their pods. To delete the service, delete the route or its parentRefs."
)
# How soon to look again at what no Kubernetes event announces.
_SLOW_POLL_SECONDS = 60.0
_POLL_SECONDS = 10.0


@dataclass
class SyncResult:
    """Filled in as a pass goes, so that it holds what was learnt even if the pass raises."""

    refusal: Condition | None = None
    unresolved: list[Condition] = field(default_factory=list)
    warnings: list[Condition] = field(default_factory=list)
    programmed: Condition = field(default_factory=lambda: Condition(PROGRAMMED, True, "Programmed"))
    target_problems: list[str] = field(default_factory=list)
    service: Json | None = None
    contested_name: str | None = None
    retry_seconds: float | None = None

    def retry_within(self, seconds: float) -> None:
        self.retry_seconds = min(seconds, self.retry_seconds or seconds)

    @property
    def progress(self) -> Condition:
        """`programmed`, with whatever keeps a group from following its pods."""
        if not self.target_problems:
            return self.programmed
        reason = "TargetsMissing" if self.programmed.status else self.programmed.reason
        message = " ".join([self.programmed.message, *self.target_problems]).strip()
        return Condition(PROGRAMMED, False, reason, message)


@dataclass(frozen=True)
class Attachment:
    """A route, and how it stands with its Gateways."""

    route: Route
    parents: Sequence[Parent]
    lost: Mapping[ParentRef, Condition]

    @classmethod
    def read(cls, route: Route, cluster: ClusterReader) -> Self:
        return cls(route, our_parents(route, cluster), lost_parents(route, cluster))

    @property
    def action(self) -> ServiceAction:
        return service_action(self.route, self.parents, self.lost)


Allow = Callable[[SyncSession, Sequence[Removal]], None]
"""Is given what a pass would remove without an order, if anything. Raises AwaitingApproval."""


def converge_route(
    session: SyncSession,
    attachment: Attachment,
    cluster: ClusterReader,
    allow: Allow,
    result: SyncResult,
) -> None:
    route = attachment.route
    with _following_pods(session, cluster, route, result):
        _deploy_route(session, attachment, cluster, allow, result)
    if any(ref.kind == "ServiceImport" for ref in route.backend_refs):
        result.retry_within(_POLL_SECONDS if result.unresolved else _SLOW_POLL_SECONDS)


def keep_route(
    session: SyncSession,
    attachment: Attachment,
    service: Json,
    cluster: ClusterReader,
    allow: Allow,
    result: SyncResult,
) -> None:
    """Keep the service of a route that no Gateway accepts. Leave the networks that refuse it."""
    route, keep = attachment.route, _networks_of_lost_parents(session, attachment)
    with _following_pods(session, cluster, route, result):
        associations.refresh_unsettled(session, service)
        allow(session, _unordered_departures(session, route, service, keep))
        if leaving := associations.leave_networks(session, service, keep):
            raise associations.waiting_for(leaving[0])
        allow(session, [])
        result.programmed = Condition(PROGRAMMED, False, "Invalid", _KEPT)


def follow_pods(session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport) -> None:
    """Call while handling an error, which is the one to report even if this fails too."""
    try:
        sync_serving_groups(session, cluster, spec)
    except Exception as error:
        log.warning("The targets of %s may not follow its pods: %s", session.owner.label, error)


@contextmanager
def _following_pods(
    session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport, result: SyncResult
) -> Iterator[None]:
    """However the block ends, each serving group follows its pods, or the report says why not."""
    try:
        yield
    except Pending as pending:
        _wait(session, pending, result)
    except AwaitingApproval as waiting:
        result.programmed = Condition(PROGRAMMED, False, AWAITING_APPROVAL, str(waiting))
        result.retry_within(_SLOW_POLL_SECONDS)
    except Refusal as refusal:
        _refuse(session, spec, refusal, result)
    except Outdated:
        raise
    except Exception:
        follow_pods(session, cluster, spec)
        result.target_problems = list(session.target_problems.values())
        raise
    # An export's replaced group serves until the routes that import it have moved on.
    may_serve_others = isinstance(spec, ServiceExport) or not result.programmed.status
    if may_serve_others and sync_serving_groups(session, cluster, spec):
        result.retry_within(_POLL_SECONDS)
    result.target_problems = list(session.target_problems.values())
    if result.target_problems:
        _retry_later_each_time(session, "refusals", result, _SLOW_POLL_SECONDS)
    else:
        session.cache.drop("refusals")


def _deploy_route(
    session: SyncSession,
    attachment: Attachment,
    cluster: ClusterReader,
    allow: Allow,
    result: SyncResult,
) -> None:
    route = attachment.route
    if route.rules_error:
        raise unsupported(route.rules_error)
    accepted = [parent for parent in attachment.parents if parent.accepted.status]
    backends = resolve_backends(route, cluster)
    result.unresolved = list(backends.problems)
    wanted = desired_service(route, accepted, backends, session.settings)
    keep = [*wanted.networks, *_networks_of_lost_parents(session, attachment)]

    def review(service: Json) -> Collection[str]:
        removals = _unordered_departures(session, route, service, keep)
        allow(session, removals + _unordered_closures(session, attachment, service, wanted.ports))
        return keep

    forget_serving_groups(session)
    joined = [parent.gateway for parent in accepted] if wanted.networks else []
    deployed = deploy(session, wanted, partial(require_auth, session, cluster, joined), review)
    allow(session, [])
    session.cache.prune(but="refusals")
    result.service, result.warnings = deployed.service, list(deployed.warnings)
    result.unresolved += deployed.unresolved
    if (domain := deployed.service["customDomainName"] or None) != wanted.custom_domain:
        result.programmed = Condition(
            PROGRAMMED,
            False,
            "HostnameImmutable",
            f"The service was created with {f'hostname {domain}' if domain else 'no hostname'}, "
            "which Lattice cannot change. All else is applied. Restore the first hostname, or "
            "delete the route and create it again.",
        )


def _networks_of_lost_parents(session: SyncSession, attachment: Attachment) -> list[str]:
    return [session.settings.network_of(ref.name) for ref in attachment.lost]


def _unordered_departures(
    session: SyncSession, route: Route, service: Json, keep: Collection[str]
) -> list[Removal]:
    return [
        _removal(route, service, f"from service network {found['serviceNetworkName']}")
        for found in associations.unwanted(session, service, keep)
        if not ordered_to_leave(route, found, session.settings)
    ]


def _unordered_closures(
    session: SyncSession, attachment: Attachment, service: Json, wanted: Collection[Port]
) -> list[Removal]:
    ports = (Port(found["port"], found["protocol"]) for found in read_listeners(session, service))
    closing = [port for port in ports if port not in wanted]
    if not closing or ordered_new_listeners(attachment.route):
        return []
    if attachment.lost:  # These listeners may be the missing Gateway's.
        raise Refusal("Pending", next(iter(attachment.lost.values())).message)
    return [
        _removal(attachment.route, service, f"from its {port.protocol} listener on {port.number}")
        for port in closing
    ]


def _removal(route: Route, service: Json, what: str) -> Removal:
    name = service["name"]
    return Removal(name, f"Disconnect service {name} of {route.owner.label} {what}")


def _wait(session: SyncSession, pending: Pending, result: SyncResult) -> None:
    result.programmed = Condition(PROGRAMMED, False, "Pending", str(pending))
    _retry_later_each_time(session, "waits", result, _POLL_SECONDS)


def _retry_later_each_time(
    session: SyncSession, tally: str, result: SyncResult, cap: float
) -> None:
    tries = session.cache.put(tally, session.cache.entries.get(tally, 0) + 1)
    result.retry_within(min(0.5 * 1.5 ** min(tries, 20), cap))


def _refuse(
    session: SyncSession, spec: Route | ServiceExport, refusal: Refusal, result: SyncResult
) -> None:
    condition = Condition(ACCEPTED, False, refusal.reason, str(refusal))
    if isinstance(refusal, Conflicted):
        result.contested_name = refusal.service
        if refusal.managed_by and names.SERVICE_ARN in spec.metadata.annotations:
            why = mismatched_settings(refusal.service, refusal.managed_by, session.aws.managed_by)
            condition = Condition(ACCEPTED, False, refusal.reason, why)
    if refusal.reason in ("Pending", "Invalid"):
        # The Gateway or its network is at fault, not the route.
        result.programmed = condition._replace(type=PROGRAMMED)
    else:
        result.refusal = condition
        result.programmed = Condition(
            PROGRAMMED, False, "Invalid", "What was deployed before is unchanged."
        )
    if refusal.reason not in ("UnsupportedValue", "QuotaExceeded", "ServiceNotFound"):
        result.retry_within(_SLOW_POLL_SECONDS)


def remove_route(session: SyncSession, annotations: dict[str, str]) -> list[str]:
    name = annotations.get(names.NAME_OVERRIDE) or names.service_name(session.owner)
    return tear_down(session, name)


def is_federated(annotations: dict[str, str]) -> bool:
    return annotations.get(names.FEDERATION) == "amazon-vpc-lattice"


def converge_export(
    session: SyncSession, export: ServiceExport, cluster: ClusterReader, result: SyncResult
) -> None:
    meta = export.metadata
    forget_serving_groups(session)
    with _following_pods(session, cluster, export, result):
        tags = names.user_tags(meta.annotations)
        wanted = keep_families(session, export_groups(export, cluster))
        groups = ensure_groups(session, wanted, tags)
        for found in groups.values():
            session.set_user_tags(found["arn"], f"target group {found['name']}", tags)
        mark_superseded(session, current={found["arn"] for found in groups.values()})
    session.cache.prune()


def remove_export(session: SyncSession) -> None:
    """Empty and delete an export's groups. Raises Pending until they have gone."""
    # The usual listing may lack a group whose maker was killed, so the last look is a fresh one.
    for max_age_seconds in (USUAL_AGE_SECONDS, 0):
        entries = own_groups(session, max_age_seconds)
        if obstacles := [why for entry in entries if (why := _remove_exported(session, entry))]:
            raise Pending(" ".join(obstacles))


def _remove_exported(session: SyncSession, entry: Json) -> str | None:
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
