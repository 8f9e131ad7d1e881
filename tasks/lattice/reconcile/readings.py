"""Work out what a route asks for: by today's rules, or by those that its service was built by."""

from dataclasses import replace

from app.api import Change, Condition, FleetError
from tasks.lattice.act.certificates import discover_certificate
from tasks.lattice.act.hostnames import require_free_hostname
from tasks.lattice.act.imports import resolve_import
from tasks.lattice.act.service import visible_tags
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import tolerating
from tasks.lattice.aws.listing import GROUPS, exported
from tasks.lattice.decide import upgrade
from tasks.lattice.decide.backends import is_permitted, resolve_backends, with_failing
from tasks.lattice.decide.parents import permitted_networks
from tasks.lattice.decide.removals import Attachment
from tasks.lattice.decide.service import desired_service
from tasks.lattice.decide.upgrade import Reading
from tasks.lattice.model import names
from tasks.lattice.model.actual import Service, id_in
from tasks.lattice.model.base import KubeObject
from tasks.lattice.model.conditions import WARNING
from tasks.lattice.model.desired import (
    Backend,
    DesiredService,
    Import,
    Json,
    Port,
    Refusal,
    Shares,
    unsupported,
)
from tasks.lattice.model.gateway import Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import group_grant_problem, read_backends, read_grants, read_parents


def legacy_or_current(
    session: SyncSession, cluster: ClusterReader, route: Route, service: Service
) -> tuple[Reading, Change | None]:
    """Choose the reading for a service built by the legacy rules, and what to ask, if anything."""
    old, new = (read_route(session, cluster, route, service, legacy) for legacy in (True, False))
    if error := old.error or new.error:
        return replace(old, wanted=None, error=error), None
    old = upgrade.without_gains(old, new, service)
    if gained := _barred_backends(session, old, new, service):
        problem = f"{gained[0]} has a BackendTLSPolicy, which Lattice cannot honour. Delete it."
        old = replace(old, wanted=None, refusal=unsupported(problem))
    if found := upgrade.differences(old, new, service.entry):
        return old, upgrade.question(route.owner, found)
    if upgrade.is_same(old, new):
        return new, None
    if old.wanted and not new.wanted:
        why = new.refusal or next((p.accepted.message for p in new.attachment.parents), "")
        message = f"The route is served as it always was, but a new one would be refused. {why}"
        old.warnings.append(Condition(WARNING, False, "LegacyRules", message))
    return old, None


def _barred_backends(
    session: SyncSession, old: Reading, new: Reading, service: Service
) -> list[str]:
    """Name the backends that only the legacy rules allow, and that the service does not use yet."""
    if not (old.wanted and (barred := new.revoked_services - old.revoked_services)):
        return []
    every = (_group_tags(session, service, id_) for id_ in service.group_keys)
    used = {(tags.get(names.SERVICE_NAMESPACE), tags.get(names.SERVICE_NAME)) for tags in every}
    imported = (item for item in old.imports.items() if item[1]["id"] in service.group_keys)
    used |= {(one.namespace, one.name) for one, _ in imported if isinstance(one, Import)}
    return [f"Backend {'/'.join(path)}" for path in sorted(barred) if path not in used]


def _group_tags(session: SyncSession, service: Service, id_: str) -> dict[str, str]:
    return visible_tags(session, f"{service.entry['arn'].rpartition(':')[0]}:targetgroup/{id_}")


def read_route(
    session: SyncSession,
    cluster: ClusterReader,
    route: Route,
    service: Service | None,
    legacy: bool = False,
) -> Reading:
    settings = session.settings
    attachment = Attachment.of(route, read_parents(route, cluster), legacy)
    accepted = [parent for parent in attachment.parents if parent.accepted.status]
    networks = [*permitted_networks(route, accepted, settings)]
    networks += [settings.network_of(ref.name) for ref in attachment.lost]
    # While a Gateway is missing, we cannot tell which listeners it allowed, so none is deleted.
    is_in_doubt = bool(attachment.lost) and not route.dropped_refs
    ports = [Port.of(one.port, one.protocol) for parent in accepted for one in parent.listeners]
    reading = Reading(attachment, legacy, networks, None if is_in_doubt else ports or None)
    try:
        if route.rules_error:
            raise unsupported(route.rules_error)
        backends = resolve_backends(route, read_backends(route, cluster), legacy)
        reading.unresolved, reading.revoked_services = [*backends.problems], backends.revoked
        if legacy and any(rule.timeouts for rule in route.spec.rules):
            raise unsupported("The rules set timeouts, which this service has never applied.")
        if accepted:
            wanted = desired_service(route, accepted, backends, settings, legacy)
            # The legacy rules asked for no grant to use an ARN. That covers only groups in use.
            excused = service.group_keys if service and legacy else set()
            wanted = _with_imports(session, cluster, wanted, reading, excused)
            wanted = _with_certificate(session, wanted)
            _check_hostname(session, wanted, service)
            existing = {found.port for found in service.listeners} if service else set()
            if is_in_doubt and existing.difference(wanted.ports):
                raise Refusal("Pending", next(iter(attachment.lost.values())).message)
            reading.wanted, reading.ports = wanted, wanted.ports
            reading.warnings = [*wanted.warnings, *reading.warnings]
    except Refusal as refusal:
        reading.refusal = refusal if accepted else None
    except FleetError as error:
        if service is None:
            raise
        reading.error = error
    return reading


def _check_hostname(session: SyncSession, wanted: DesiredService, service: Service | None) -> None:
    if service:
        require_free_hostname(session, service.entry, service.unjoined(wanted.networks))
    else:
        # A custom domain is for good, so a route must be free to choose another before it has one.
        entry = {"name": wanted.name, "customDomainName": wanted.custom_domain}
        require_free_hostname(session, entry, wanted.networks)


def _with_certificate(session: SyncSession, wanted: DesiredService) -> DesiredService:
    terminates = any(port.protocol == "HTTPS" for port in wanted.ports)
    if wanted.certificate_arn or not (terminates and wanted.custom_domain):
        return wanted
    arn = discover_certificate(session.inventory, wanted.custom_domain)
    return replace(wanted, certificate_arn=arn)


def _with_imports(
    session: SyncSession,
    cluster: ClusterReader,
    wanted: DesiredService,
    reading: Reading,
    excused: set[str],
) -> DesiredService:
    """Note each import's group in the reading, and take out the imports that have none.

    The groups whose ids are in `excused` need no grant.
    """
    imports: dict[Backend, Json] = {}
    failed: dict[Backend, Condition] = {}
    for backend in (each for each in wanted.backends if isinstance(each, Import)):
        is_excused = id_in(backend.arn or "") in excused
        forbidden = None if is_excused else _grant_problem(session, cluster, backend.arn)
        if isinstance(outcome := forbidden or resolve_import(session, wanted, backend), Condition):
            failed[backend] = outcome
        else:
            imports[backend] = outcome.group
            reading.warnings += [outcome.warning] if outcome.warning else []
    reading.imports = imports
    reading.unresolved += failed.values()
    if not failed:
        return wanted

    def left(shares: Shares) -> Shares:
        if reading.is_legacy:
            return tuple(share for share in shares if share[0] not in failed)
        return with_failing(wanted.owner, shares, failed)

    if wanted.passthrough and not left(wanted.passthrough):
        why = next(iter(failed.values())).message
        raise unsupported(f"A TLS listener must forward somewhere. {why}")
    rules = tuple(replace(rule, backends=left(rule.backends)) for rule in wanted.rules)
    return replace(wanted, rules=rules, passthrough=left(wanted.passthrough))


def _grant_problem(
    session: SyncSession, cluster: ClusterReader, arn: str | None
) -> Condition | None:
    tags = visible_tags(session, arn or "")
    return group_grant_problem(session.owner, tags, cluster, session.settings.cluster_name)


def revoked_imports(session: SyncSession, cluster: ClusterReader, reading: Reading) -> set[str]:
    """Return the ids of the groups behind the imports that no grant lets the route use."""
    route, revoked = reading.attachment.route, set()
    for ref in (ref for ref in route.backend_refs if ref.kind == "ServiceImport"):
        path = ref.namespace or route.metadata.namespace, ref.name
        found = cluster.get(names.AWS_API, ref.kind, *path)
        notes = KubeObject.model_validate(found).metadata.annotations if found else {}
        arn = notes.get(names.IMPORT_ARN, "")
        if not is_permitted(
            route.owner, ref.kind, *path, read_grants(route.owner, path[0], cluster)
        ):
            key = exported(path[0], notes.get(names.IMPORT_NAME) or ref.name)
            revoked |= {id_in(arn), *(each["id"] for each in session.inventory.find(GROUPS, key))}
        elif not reading.is_legacy and arn.count(":") == 5:
            with tolerating("ValidationException"):  # The annotation may be mistyped.
                revoked |= {id_in(arn)} if _grant_problem(session, cluster, arn) else set()
    return revoked - {group["id"] for group in reading.imports.values()}


def has_lost_grant(
    session: SyncSession, cluster: ClusterReader, service: Service, group_id: str
) -> bool:
    """Whether an import that the route is moving away from is one that no grant now allows."""
    tags = _group_tags(session, service, group_id)
    if names.group_owner(tags) is None:
        return False
    path = tags[names.SERVICE_NAMESPACE], tags[names.SERVICE_NAME]
    grants = read_grants(session.owner, path[0], cluster)
    kinds = "Service", "ServiceImport"
    return not any(is_permitted(session.owner, kind, *path, grants) for kind in kinds)
