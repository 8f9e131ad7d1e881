"""Say what the fleet would do to AWS, and do none of it.

A plan needs no Redis and no Lease, so it can run beside the old controller.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import ValidationError

from app.api import Key, Pending
from tasks.lattice.act.exports import remove_export
from tasks.lattice.act.groups import own_groups
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.teardown import delete_service, find_own_service, remove_route
from tasks.lattice.aws.dry_run import DryRunAws, PlannedChange
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import PrivateInventory
from tasks.lattice.aws.listing import GROUPS, SERVICES
from tasks.lattice.decide import garbage
from tasks.lattice.decide.groups import is_federated
from tasks.lattice.decide.removals import (
    Attachment,
    Removal,
    ServiceAction,
    awaits_restore,
    too_many,
)
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.base import malformed
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.result import SyncResult
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_parents
from tasks.lattice.reconcile.converge import converge_export, converge_route, keep_route
from tasks.lattice.reconcile.in_use import is_wanted, our_services
from tasks.lattice.reconcile.policy_plan import policy_plans
from tasks.lattice.settings import LatticeSettings


@dataclass
class Plan:
    """The changes for one owner. `notes` are what its status would say, `error` a failed read."""

    kind: str
    namespace: str
    name: str
    changes: list[PlannedChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


def make_plans(settings: LatticeSettings, cluster: ClusterReader) -> list[Plan]:
    """One plan for each route, export, network and policy, and for each owner of garbage."""
    planner = _Planner(settings, cluster)
    # Exports go first, so that a route can import one that does not exist yet.
    for found in cluster.list(names.AWS_API, names.EXPORT):
        planner.guarded(names.EXPORT, found, planner.export)
    for kind in names.ROUTE_KINDS:
        for found in cluster.list(names.GATEWAY_API, kind):
            planner.guarded(kind, found, planner.route)
    planner.policies()
    planner.collect()
    planner.note_the_breaker()
    return sorted(planner.plans.values(), key=lambda plan: (plan.kind, plan.namespace, plan.name))


class _Planner:
    def __init__(self, settings: LatticeSettings, cluster: ClusterReader) -> None:
        self.plans: dict[Key, Plan] = {}
        self._cluster = cluster
        self._aws = DryRunAws(settings)
        self._inventory = PrivateInventory(self._aws)
        self._released: set[Key] = set()
        self._moved: set[Key] = set()
        # An account that cannot be listed fails the whole plan, and fails it once.
        for kind in (SERVICES, GROUPS):
            self._inventory.everything(kind, 0)
        self._services = our_services(self._inventory, self._aws, 0)
        self._unordered: dict[str, Key] = {}
        self._orphans: dict[str, Key] = {}

    def guarded(self, kind: str, found: Json, plan: Callable[[Json], None]) -> None:
        try:
            plan(found | {"kind": kind})
        except ValidationError as error:
            meta = found["metadata"]
            self._plan(names.owner_key(kind, meta["namespace"], meta["name"])).error = malformed(
                error
            )

    def policies(self) -> None:
        for found in policy_plans(self._aws, self._inventory, self._cluster):
            plan = self._plan(found.owner)
            plan.notes, plan.error, self._aws.changes = found.notes, found.error, plan.changes
            for write in found.writes:
                self._aws.write(write.operation, write.what, **write.params)

    def route(self, found: Json) -> None:
        route = Route.parse_leniently(found)
        attachment = Attachment.of(route, read_parents(route, self._cluster))
        if attachment.action is ServiceAction.DEPLOY:
            with self._session(route.owner) as (session, result):
                converge_route(session, attachment, self._cluster, self._note_removals, result)
                if result.service and self._aws.changes:
                    self._moved.add(route.owner)
        elif attachment.action is ServiceAction.KEEP:
            self._keep(attachment)
        elif attachment.parents or names.finalizer(route.kind) in route.metadata.finalizers:
            self._released.add(route.owner)
            with self._session(route.owner) as (session, _):
                remove_route(session, route.metadata.annotations)
        for parent in attachment.parents:
            if not parent.accepted.status:
                self._plan(route.owner).notes.append(parent.accepted.message)

    def _keep(self, attachment: Attachment) -> None:
        owner = attachment.route.owner
        with self._session(owner) as (session, result):
            if service := find_own_service(session, attachment.route):
                self._plan(owner).notes += [why.message for why in attachment.lost.values()]
                keep_route(session, attachment, service, self._cluster, self._note_removals, result)
        if not attachment.parents and self.plans[owner] == Plan(
            owner.kind, owner.namespace, owner.name
        ):
            del self.plans[owner]  # Nothing says that it is ours.

    def _note_removals(self, session: SyncSession, removals: Sequence[Removal]) -> None:
        self._unordered |= {removal.service: session.owner for removal in removals}

    def note_the_breaker(self) -> None:
        """Note which removals would wait for approval. The fleet also counts recent ones."""
        settings, services = self._aws.settings, self._services
        affected = self._unordered | self._orphans
        if settings.removal_breaker and too_many(affected, services, settings):
            held = affected
        else:
            orphans = [services[name] for name in self._orphans]
            is_restoring = awaits_restore(orphans, services, self._cluster.created_at())
            held = self._orphans if settings.removal_breaker and is_restoring else {}
        for name, owner in held.items():
            verb = "would" if name in self._orphans else "may"
            self._plan(owner).notes.append(
                f"This {verb} wait for approval, because {len(affected)} of {len(services)} "
                "services would lose traffic that no edit to their route ordered."
            )

    def export(self, found: Json) -> None:
        export = ServiceExport.model_validate(found)
        meta = export.metadata
        owner = names.owner_key(names.EXPORT, meta.namespace, meta.name)
        if is_federated(meta.annotations) and not meta.deletion_timestamp:
            with self._session(owner) as (session, result):
                converge_export(session, export, self._cluster, result)
        elif names.finalizer(names.EXPORT) in meta.finalizers:
            with self._session(owner) as (session, _):
                remove_export(session)

    def collect(self) -> None:
        """Plan what garbage collection would delete, once the changes above are made."""
        for entry in self._inventory.everything(SERVICES, 0):
            owner = garbage.our_service_owner(entry, self._aws.managed_by)
            if (
                owner
                and owner not in self.plans
                and garbage.is_orphaned(owner, self._cluster.owner(owner))
            ):
                self._released.add(owner)
                self._orphans[entry["name"]] = owner
                with self._session(owner) as (session, _):
                    delete_service(session, entry)
        for entry in self._inventory.everything(GROUPS, 0):
            owner = garbage.our_group_owner(entry, self._aws.managed_by, self._aws.settings)
            if owner and self._is_garbage(entry, owner):
                what = f"target group {entry['name']}"
                self._plan(owner).changes.append(PlannedChange("delete", what, "DeleteTargetGroup"))

    def _is_garbage(self, entry: Json, owner: Key) -> bool:
        plan = self.plans.get(owner)
        if plan and plan.error:
            return False
        if owner in self._released:
            return True
        if not garbage.is_idle(entry) and owner not in self._moved:
            return False
        siblings = own_groups(SyncSession(owner, self._aws, self._inventory))
        return not is_wanted(entry, siblings, owner, self._cluster, self._aws.settings)

    def _plan(self, owner: Key) -> Plan:
        return self.plans.setdefault(owner, Plan(owner.kind, owner.namespace, owner.name))

    @contextmanager
    def _session(self, owner: Key) -> Iterator[tuple[SyncSession, SyncResult]]:
        plan, result = self._plan(owner), SyncResult()
        self._aws.changes = plan.changes
        try:
            yield SyncSession(owner, self._aws, self._inventory), result
        except (Pending, Refusal) as obstacle:
            plan.notes.append(str(obstacle))
        except AwsError as error:
            plan.error = str(error)
        conditions = [result.refusal or result.programmed, *result.unresolved]
        plan.notes += [condition.message for condition in conditions if not condition.status]
        plan.notes += [*result.target_problems, *(found.message for found in result.warnings)]
