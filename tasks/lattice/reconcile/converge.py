"""Sync one route or export with AWS as far as it can go, and fill in its result.

Nothing here writes to Kubernetes, so a plan runs this very code with a dry-run client.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from app.api import Condition, Pending
from tasks.lattice.act import associations
from tasks.lattice.act.families import keep_families
from tasks.lattice.act.groups import ensure_groups
from tasks.lattice.act.imports import mark_superseded
from tasks.lattice.act.listeners import read_listeners
from tasks.lattice.act.route import deploy
from tasks.lattice.act.session import AwaitingApproval, Outdated, SyncSession
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.groups import export_groups
from tasks.lattice.decide.ownership import Conflicted, mismatched_settings
from tasks.lattice.decide.removals import (
    AWAITING_APPROVAL,
    Attachment,
    Removal,
    ordered_to_leave,
    was_waiting,
)
from tasks.lattice.decide.service import desired_service
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED
from tasks.lattice.model.desired import Json, Port, Refusal, unsupported
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.result import SyncResult
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.exports import read_export
from tasks.lattice.read.routes import read_backends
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


Allow = Callable[[SyncSession, Sequence[Removal]], None]
"""Checks the removals that no edit ordered, if any, and raises AwaitingApproval to hold them."""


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
    if result.refusal and was_waiting(route):
        allow(session, [])  # A refused route takes nothing away, so it has nothing to ask.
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
        _review(session, attachment, service, keep, allow, result)
        if leaving := associations.leave_networks(session, service, keep):
            raise associations.waiting_for(leaving[0])
        allow(session, [])
        found = associations.read_associations(session, service)
        is_joined = any(association["status"] == "ACTIVE" for association in found)
        message = _KEPT if is_joined else f"The service is in no service network. {_KEPT}"
        result.programmed = Condition(PROGRAMMED, False, "Invalid", message)
        result.is_complete = True


def follow_pods(session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport) -> None:
    """Sync the serving groups' targets while handling an error. A failure here is only logged."""
    try:
        sync_serving_groups(session, cluster, spec)
    except Exception as error:
        log.warning("The targets of %s may not follow its pods: %s", session.owner.label, error)


@contextmanager
def _following_pods(
    session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport, result: SyncResult
) -> Iterator[None]:
    """Turn the block's obstacles into its result, and sync serving groups however it ends."""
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
        _back_off(session, "refusals", result, _SLOW_POLL_SECONDS)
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
    backends = resolve_backends(route, read_backends(route, cluster))
    result.unresolved = list(backends.problems)
    wanted = desired_service(route, accepted, backends, session.settings)
    keep = [*wanted.networks, *_networks_of_lost_parents(session, attachment)]

    def review(service: Json) -> Collection[str]:
        _review(session, attachment, service, keep, allow, result, wanted.ports)
        return keep

    forget_serving_groups(session)
    joined = [parent.gateway for parent in accepted] if wanted.networks else []
    deployed = deploy(session, wanted, partial(require_auth, session, cluster, joined), review)
    allow(session, [])
    session.cache.prune(but="refusals")
    result.is_complete = True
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


def _review(
    session: SyncSession,
    attachment: Attachment,
    service: Json,
    keep: Collection[str],
    allow: Allow,
    result: SyncResult,
    ports: Collection[Port] | None = None,
) -> None:
    """Put to the breaker what the service would lose, with only these networks and ports left."""
    route, network_of = attachment.route, session.settings.network_of
    result.joined = {
        ref
        for ref in attachment.lost
        if not associations.unjoined(session, service, [network_of(ref.name)])
    }
    unordered = [
        found["serviceNetworkName"]
        for found in associations.unwanted(session, service, keep)
        if not ordered_to_leave(route, found, session.settings)
    ]
    removals = [_removal(route, service, f"from service network {name}") for name in unordered]
    if ports is not None:
        removals += _unordered_closures(session, attachment, service, ports)
    try:
        allow(session, removals)
    except AwaitingApproval:
        associations.leave_networks(session, service, [*keep, *unordered])  # An order never waits.
        raise


def _unordered_closures(
    session: SyncSession, attachment: Attachment, service: Json, wanted: Collection[Port]
) -> list[Removal]:
    ports = (Port(found["port"], found["protocol"]) for found in read_listeners(session, service))
    closing = [port for port in ports if port not in wanted]
    if not closing or attachment.route.dropped_refs:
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
    _back_off(session, "waits", result, _POLL_SECONDS)


def _back_off(session: SyncSession, counter: str, result: SyncResult, cap: float) -> None:
    tries = session.cache.put(counter, session.cache.entries.get(counter, 0) + 1)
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


def converge_export(
    session: SyncSession, export: ServiceExport, cluster: ClusterReader, result: SyncResult
) -> None:
    meta = export.metadata
    forget_serving_groups(session)
    with _following_pods(session, cluster, export, result):
        tags = names.user_tags(meta.annotations)
        wanted = keep_families(session, export_groups(export, read_export(export, cluster)))
        groups = ensure_groups(session, wanted, tags)
        for found in groups.values():
            session.set_user_tags(found["arn"], f"target group {found['name']}", tags)
        mark_superseded(session, current={found["arn"] for found in groups.values()})
    session.cache.prune()
