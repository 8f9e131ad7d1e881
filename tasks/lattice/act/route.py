"""Deploy one route, from the inside out: targets, then rules, and its networks last.

So no client can reach a new service before it is complete.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from app.api import Condition
from tasks.lattice.act import associations
from tasks.lattice.act.certificates import discover_certificate
from tasks.lattice.act.families import keep_families
from tasks.lattice.act.groups import ensure_groups
from tasks.lattice.act.hostnames import explaining_hostname_conflict, require_free_hostname
from tasks.lattice.act.imports import resolve_import
from tasks.lattice.act.listeners import listener_parts, read_listeners, sync_listeners
from tasks.lattice.act.service import ensure_service, require_active, sync_certificate
from tasks.lattice.act.session import SyncSession, user_tags_in
from tasks.lattice.model import names
from tasks.lattice.model.desired import Backend, DesiredService, Group, Import, Json, unsupported


@dataclass(frozen=True)
class Deployed:
    """`warnings` are those of the desired service, and any that were found while deploying."""

    service: Json
    unresolved: list[Condition]
    warnings: tuple[Condition, ...] = ()


def deploy(
    session: SyncSession,
    wanted: DesiredService,
    guard: Callable[[Json], None],
    review: Callable[[Json], Collection[str]],
) -> Deployed:
    """Make Lattice hold the desired service.

    Raises Pending while AWS works, and Refusal when the route cannot go further as it is.

    `guard` is given the service before each step that lets new clients reach it, and may raise.
    `review` is given it before anything is taken from it. It may raise too, and returns the
    networks that the service is to stay in.
    """
    imported, unresolved, warnings = _imports(session, wanted)
    wanted = _with_certificate(session, wanted)
    service = ensure_service(session, wanted)
    if service["customDomainName"]:
        unjoined = associations.unjoined(session, service, wanted.networks)
        require_free_hostname(session, service, unjoined)
    groups = _groups(session, wanted)
    require_active(session, service)
    associations.refresh_unsettled(session, service)
    leaving = associations.leave_networks(session, service, keep=review(service))
    if wanted.certificate_arn and service["customDomainName"] == wanted.custom_domain:
        sync_certificate(session, service, wanted.certificate_arn)
    if not read_listeners(session, service):
        guard(service)
    sync_listeners(session, service, wanted, dict([*groups.items(), *imported.items()]))
    if associations.unjoined(session, service, wanted.networks):
        guard(service)
    with explaining_hostname_conflict(session, service, wanted.networks):
        associations.join_networks(session, service, wanted.networks, session.tags_for(wanted.tags))
    _sync_user_tags(session, service, list(groups.values()), wanted.tags)
    if leaving:
        raise associations.waiting_for(leaving[0])
    return Deployed(service, unresolved, (*wanted.warnings, *warnings))


def _groups(session: SyncSession, wanted: DesiredService) -> dict[Group, Json]:
    kept = keep_families(session, wanted.groups)
    found = ensure_groups(session, kept, wanted.tags)
    return {group: found[chosen] for group, chosen in zip(wanted.groups, kept, strict=True)}


def _imports(
    session: SyncSession, wanted: DesiredService
) -> tuple[dict[Backend, Json], list[Condition], list[Condition]]:
    """Return the imported groups, why other imports are left out, and warnings."""
    found: dict[Backend, Json] = {}
    unresolved, warnings = [], []
    for backend in wanted.backends:
        if isinstance(backend, Import):
            if isinstance(outcome := resolve_import(session, wanted, backend), Condition):
                unresolved.append(outcome)
            else:
                found[backend] = outcome.group
                if outcome.warning:
                    warnings.append(outcome.warning)
    if wanted.passthrough and len(unresolved) == len(wanted.backends):
        raise unsupported(f"A TLS listener must forward somewhere. {unresolved[0].message}")
    return found, unresolved, warnings


def _with_certificate(session: SyncSession, wanted: DesiredService) -> DesiredService:
    terminates = any(port.protocol == "HTTPS" for port in wanted.ports)
    if wanted.certificate_arn or not (terminates and wanted.custom_domain):
        return wanted
    arn = discover_certificate(session.inventory, wanted.custom_domain)
    return replace(wanted, certificate_arn=arn)


def _sync_user_tags(
    session: SyncSession, service: Json, groups: list[Json], tags: dict[str, str]
) -> None:
    # The service goes last, so while it has no such tags, its parts need not be read.
    if not tags and not user_tags_in(session.tags_of(service["arn"])):
        return
    parts = listener_parts(session, service)
    parts += [(group["arn"], f"target group {group['name']}") for group in groups]
    parts += [
        (found["arn"], associations.label(found))
        for found in associations.read_associations(session, service)
        if found["status"] == "ACTIVE"
        and associations.managed_by(session, found) == session.aws.managed_by
    ]
    for arn, what in [*parts, (service["arn"], f"service {service['name']}")]:
        session.set_user_tags(arn, what, tags)


def assigned_annotations(service: Json) -> dict[str, str]:
    return {names.SERVICE_ARN: service["arn"], names.ASSIGNED_DOMAIN: service["domainName"] or ""}
