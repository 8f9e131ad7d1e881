"""Read a route or an export, in Kubernetes and in AWS, and work out the steps that it needs.

Nothing here writes to either. A run makes the steps, and `plan` prints them.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from app.api import Change, Condition
from tasks.lattice.act import service as services
from tasks.lattice.act.groups import inherited_groups, load_group, own_groups, target_statuses
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, exported
from tasks.lattice.decide import traffic
from tasks.lattice.decide.bounds import TAGS_PER_RESOURCE
from tasks.lattice.decide.diff import diff
from tasks.lattice.decide.goals import has_room, service_goal
from tasks.lattice.decide.groups import export_groups, unnamed_ports
from tasks.lattice.decide.ownership import Claim, Conflicted, Unproven, mistaken_identity
from tasks.lattice.decide.readiness import INITIAL, SERVING
from tasks.lattice.decide.removals import Attachment, ServiceAction
from tasks.lattice.decide.upgrade import REVISION, Reading, is_same
from tasks.lattice.model import names
from tasks.lattice.model.actual import Actual, Goal, GroupGoal, Service, Tags
from tasks.lattice.model.annotations import checked_tags
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.conditions import WARNING
from tasks.lattice.model.desired import Backend, Json, Refusal, Target
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.steps import Step, Wait
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.exports import read_export
from tasks.lattice.read.routes import read_parents
from tasks.lattice.reconcile.auth_guard import unguarded_networks
from tasks.lattice.reconcile.readings import (
    has_lost_grant,
    legacy_or_current,
    read_route,
    revoked_imports,
)
from tasks.lattice.reconcile.renames import predecessor_of
from tasks.lattice.reconcile.serving import OwnGroups, in_use


@dataclass
class Proposal:
    """`question` is a further change, which a person would have to approve."""

    actual: Actual
    goal: Goal
    steps: list[Step]
    groups: OwnGroups
    refusal: Refusal | None = None
    reading: Reading | None = None
    claim: Claim | None = None
    question: Change | None = None
    warnings: list[Condition] = field(default_factory=list)


def propose_route(
    session: SyncSession, cluster: ClusterReader, route: Route, *, is_approved: bool = False
) -> Proposal:
    """With `is_approved`, a person has agreed to the question of this route's last proposal."""
    service, claim = _find(session, cluster, route, is_approved)
    tags = session.tags_of(service.entry["arn"]) if service else {}
    is_unmarked = bool(service and service.listeners and names.REVISION not in tags)
    has_agreed = service and route.metadata.annotations.get(names.UPGRADED) == service.entry["id"]
    question = claim.question if isinstance(claim, Unproven) else None
    if service and is_unmarked and not (has_agreed or is_approved):
        reading, question = legacy_or_current(session, cluster, route, service)
        marks_revision = False
    else:
        reading = read_route(session, cluster, route, service)
        # While the legacy rules would build the same, the service needs no write to say otherwise.
        marks_revision = not (is_unmarked and has_agreed) or not is_same(
            read_route(session, cluster, route, service, legacy=True), reading
        )
    if isinstance(claim, Conflicted):
        if reading.wanted or isinstance(reading.refusal, Conflicted):
            reading.wanted, reading.refusal = None, claim
        else:
            question = None
        claim = None
    if not reading.wanted and claim is not Claim.OURS:
        service, claim, question = None, None, question if not service else None
    groups = OwnGroups(session, cluster, route)
    goal = _route_goal(reading, groups, service, tags)
    shape = goal.service.tags if goal.service else {}
    if marks_revision and has_room(goal.user_tags or {}, {**tags, **shape}, names.REVISION):
        goal = replace(goal, marks={names.REVISION: REVISION})
    actual = _with_details(session, Actual(service, groups.found), goal, claim)
    steps = diff(actual, goal, session.settings, int(time.time()))
    if reading.error:
        steps.insert(0, Wait(what=str(reading.error), error=reading.error))
    warnings = [*reading.warnings, *_naming_warnings(route, service)]
    return Proposal(
        actual, goal, steps, groups, reading.refusal, reading, claim, question, warnings
    )


def _find(
    session: SyncSession, cluster: ClusterReader, route: Route, is_approved: bool
) -> tuple[Service | None, Claim | Conflicted | None]:
    """Return the route's service, or else why it cannot have the service of its name."""
    if cached := session.cache.service:
        return services.refreshed(session, cached), Claim.OURS
    takeover_from = route.metadata.annotations.get(names.TAKEOVER) or None
    predecessor = predecessor_of(route, cluster)
    age = 0 if session.needs_fresh_listing else USUAL_AGE_SECONDS
    name = names.asked_name(route.owner, route.metadata.annotations)
    found = services.find_service(session, name, age, takeover_from, predecessor)
    # A miss would take the finalizer off, or give a renamed route a second service.
    if not found and (predecessor or (route.has_finalizer and _is_unaccepted(route, cluster))):
        found = services.find_service(session, name, 0, takeover_from, predecessor)
    if not found:
        return None, None
    entry, claim = found
    if isinstance(claim, Unproven) and is_approved:
        claim = Claim.TAKEOVER if names.MANAGED_BY in entry["tags"] else Claim.UNCLAIMED
    if isinstance(claim, Unproven):
        return None, claim.asking(entry, route.owner)
    if isinstance(claim, Conflicted):
        return None, claim
    return services.read_parts(session, entry), claim


def _is_unaccepted(route: Route, cluster: ClusterReader) -> bool:
    return Attachment.of(route, read_parents(route, cluster)).action is ServiceAction.KEEP


def _route_goal(reading: Reading, groups: OwnGroups, service: Service | None, tags: Tags) -> Goal:
    session, cluster, route = groups.session, groups.cluster, reading.attachment.route
    wanted, used = reading.wanted, service.group_keys if service else set()
    marks = {names.MANAGED_BY: session.aws.managed_by, names.ROUTE_NAME: route.metadata.name}
    others = used - session.cache.groups.keys() - {g["id"] for g in reading.imports.values()}
    predecessor = predecessor_of(route, cluster) if others and wanted else None
    inherited = inherited_groups(session, predecessor, used) if predecessor else []
    keys: dict[Backend, str] = {backend: group["id"] for backend, group in reading.imports.items()}
    keys.update(groups.want(wanted.groups, marks, inherited).items() if wanted else ())
    if not service and not wanted:
        serving = in_use(session, own_groups(session))
    elif used - set(keys.values()):
        cached = [group.entry for group in session.cache.groups.values()]
        serving = [e for e in (*cached, *inherited, *own_groups(session)) if e["id"] in used]
    else:
        serving = []
    for entry in serving:
        groups.follow(entry, marks, reading.revoked_services)
    unguarded = unguarded_networks(session, reading, service) if service else []
    networks = [name for name in reading.networks if name not in unguarded]
    goal = Goal(route.owner, session.aws.managed_by, groups.goals, None, networks, reading.ports)
    if service and (unexplained := used - groups.goals.keys() - set(keys.values())):
        revoked = revoked_imports(session, cluster, reading)
        if wanted:
            revoked |= {i for i in unexplained if has_lost_grant(session, cluster, service, i)}
        goal = replace(goal, revoked=revoked)
    if not wanted:
        return goal
    shape = service_goal(wanted, keys, tags)
    if service and (service.entry["customDomainName"] or None) != wanted.custom_domain:
        # The certificate would be for a hostname that the service cannot have.
        kept = {key: value for key, value in shape.attributes.items() if key != "certificateArn"}
        shape = replace(shape, attributes=kept)
    return replace(goal, service=shape, user_tags=wanted.tags)


def _with_details(session: SyncSession, actual: Actual, goal: Goal, claim: Claim | None) -> Actual:
    """Read the tags, attributes and health on which this goal's steps depend."""
    if (service := actual.service) is None:
        return replace(actual, tags=session.cache.tags)
    own_tags = session.tags_of(service.entry["arn"])
    has_user_tags = goal.user_tags is not None and bool(
        goal.user_tags or not all(map(names.is_reserved, own_tags))
    )
    needs_all = has_user_tags or claim is Claim.TAKEOVER
    for found in service.associations:
        if needs_all or not found.joins(goal.networks):
            services.visible_tags(session, found.arn)
    arns = [arn for arn, _ in service.listener_parts()] if needs_all else []
    arns += [group.entry["arn"] for group in actual.groups.values()] if has_user_tags else []
    for arn in arns:
        session.tags_of(arn)
    if goal.service and goal.service.attributes.keys() - service.entry.keys():
        actual = actual.with_service(entry=services.read_service(session, service.entry))
    return _with_health(session, replace(actual, tags=session.cache.tags), goal)


def _with_health(session: SyncSession, actual: Actual, goal: Goal) -> Actual:
    """Ask about the groups that would gain requests, and the others only if one cannot serve."""
    service = actual.existing
    healthy: dict[str, frozenset[Target]] = {}
    down: set[str] = set()

    def all_serve(keys: set[str]) -> bool:
        probed = {key for key in keys if key not in actual.groups or actual.groups[key].is_probed}
        for key in sorted(probed & service.group_keys - healthy.keys()):
            statuses = target_statuses(session, key)
            if key in goal.groups:
                statuses = {t: statuses.get(t, INITIAL) for t in goal.groups[key].targets}
            healthy[key] = frozenset(t for t, status in statuses.items() if status in SERVING)
            if not healthy[key] and INITIAL not in statuses.values():
                down.add(key)
        return all(map(healthy.get, keys))

    ports = {found.port: found for found in service.listeners}
    for listener in goal.service.listeners if goal.service else ():
        for move in traffic.moves(ports[listener.port], listener) if listener.port in ports else ():
            if move.losing and not all_serve(move.gaining):
                all_serve(move.losing)
    return replace(actual, healthy=healthy, down=frozenset(down))


def _naming_warnings(route: Route, service: Service | None) -> Iterator[Condition]:
    asked, old = map(route.metadata.annotations.get, (names.NAME_OVERRIDE, names.RENAMED_FROM))
    if service and asked and asked != service.entry["name"]:
        message = (
            f"The service keeps its name, {service.entry['name']}, because {names.NAME_OVERRIDE} "
            "counts only when it is created. Set the annotation to that name, or remove it."
        )
        yield Condition(WARNING, False, "NameImmutable", message)
    if old and not service:
        message = (
            f"Annotation {names.RENAMED_FROM} is {old[:60]!r}, but no {route.kind} of that name "
            "in this namespace has a service, so this route gets a new one. If that is a mistake, "
            "keep the old route, and create this one again."
        )
        yield Condition(WARNING, False, "NothingToRename", message)


def propose_export(session: SyncSession, cluster: ClusterReader, export: ServiceExport) -> Proposal:
    groups, entries = OwnGroups(session, cluster, export), own_groups(session)
    user_tags, refusal = None, None
    try:
        _want_export(groups, export, entries)
        user_tags = names.user_tags(export.metadata.annotations)
    except Refusal as caught:
        refusal = caught
    # A replaced group serves until the routes that import it have moved on.
    superseded = {} if refusal else {names.SUPERSEDED: "true"}
    for entry in (entry for entry in entries if entry["id"] not in groups.goals):
        if in_use(session, [entry]):
            groups.follow(entry, superseded)
        elif group := load_group(session, entry):
            groups.found[entry["id"]] = group
            groups.goals[entry["id"]] = GroupGoal(group.targets, tags=superseded)
    for group in () if refusal else groups.found.values():
        session.tags_of(group.entry["arn"])
    actual = Actual(groups=groups.found, tags=session.cache.tags)
    goal = Goal(session.owner, session.aws.managed_by, groups.goals, user_tags=user_tags)
    steps = diff(actual, goal, session.settings, int(time.time()))
    return Proposal(actual, goal, steps, groups, refusal)


def _want_export(groups: OwnGroups, export: ServiceExport, entries: list[Json]) -> None:
    session, meta = groups.session, export.metadata
    if not entries and names.finalizer(names.EXPORT) in meta.finalizers:
        others = session.inventory.find(GROUPS, exported(meta.namespace, meta.name))
        if mistake := mistaken_identity(others, meta.annotations, session.aws.managed_by):
            raise mistake
    snapshot = read_export(export, groups.cluster)
    wanted = export_groups(export, snapshot)
    marks: dict[str, str | None] = {
        names.MANAGED_BY: session.aws.managed_by,
        names.SUPERSEDED: None,
    }
    # An export of several ports that was made before they had to be named goes on as it was.
    is_legacy = any({names.REVISION, names.LISTED_PORT}.isdisjoint(e["tags"]) for e in entries)
    if (refusal := unnamed_ports(export, snapshot)) and not is_legacy:
        raise refusal
    if not is_legacy:
        checked_tags(meta.annotations)
    count = len(names.user_tags(meta.annotations)) + len(wanted[0].tags("")) + len(marks)
    if not (is_legacy or wanted[0].is_listed) and count < TAGS_PER_RESOURCE:
        marks[names.REVISION] = REVISION
    groups.want(wanted, marks)
