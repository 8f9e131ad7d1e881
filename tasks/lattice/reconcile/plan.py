"""Say what the fleet would do to AWS, and do none of it.

A plan needs no Redis and no Lease, so it can run beside the old controller.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from pydantic import ValidationError

from app.api import Key, Pending
from tasks.lattice.act.groups import own_groups
from tasks.lattice.act.networks import find_network
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.teardown import export_removals, own_services, read_for_deletion
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import PrivateInventory
from tasks.lattice.aws.listing import GROUPS, SERVICES
from tasks.lattice.aws.read_only import ReadOnlyAws
from tasks.lattice.decide import garbage
from tasks.lattice.decide.diff import removal_steps
from tasks.lattice.decide.group_steps import overfull
from tasks.lattice.decide.groups import is_offered
from tasks.lattice.decide.removals import (
    Attachment,
    ServiceAction,
    awaits_restore,
    too_many,
    unordered,
    was_restored,
)
from tasks.lattice.model import names
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.base import malformed
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.steps import DeleteGroup, Join, Step, Wait
from tasks.lattice.model.writes import Write
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_parents
from tasks.lattice.reconcile.converge import NO_GATEWAY_ACCEPTS
from tasks.lattice.reconcile.in_use import is_wanted, our_services
from tasks.lattice.reconcile.policy_plan import policy_plans
from tasks.lattice.reconcile.proposals import Proposal, propose_export, propose_route
from tasks.lattice.reconcile.renames import waiting_successor
from tasks.lattice.settings import LatticeSettings

_ACTIONS = {"Create": "create", "Register": "create", "Delete": "delete", "Deregister": "delete"}


@dataclass(frozen=True)
class PlannedChange:
    action: str
    what: str
    operation: str

    @classmethod
    def of(cls, write: Step | Write) -> Self:
        found = (action for verb, action in _ACTIONS.items() if write.operation.startswith(verb))
        return cls(next(found, "change"), write.what, write.operation)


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
    planner.policies()
    for found in cluster.list(names.AWS_API, names.EXPORT):
        planner.try_planning(names.EXPORT, found, planner.export)
    for kind in names.ROUTE_KINDS:
        for found in cluster.list(names.GATEWAY_API, kind):
            planner.try_planning(kind, found, planner.route)
    planner.collect()
    planner.note_the_breaker()
    return sorted(planner.plans.values(), key=lambda plan: (plan.kind, plan.namespace, plan.name))


class _Planner:
    def __init__(self, settings: LatticeSettings, cluster: ClusterReader) -> None:
        self.plans: dict[Key, Plan] = {}
        self._cluster = cluster
        self._aws = ReadOnlyAws(settings)
        self._inventory = PrivateInventory(self._aws)
        self._released: set[Key] = set()
        self._moved: set[Key] = set()
        self._judged: set[str] = set()
        self._new_networks: set[str] = set()
        # An account that cannot be listed fails the whole plan, and fails it once.
        for kind in (SERVICES, GROUPS):
            self._inventory.everything(kind, 0)
        self._services = our_services(self._inventory, self._aws, 0)
        self._unordered: dict[str, Key] = {}
        self._orphans: dict[str, Key] = {}

    def try_planning(self, kind: str, found: Json, plan: Callable[[Json], None]) -> None:
        try:
            plan(found | {"kind": kind})
        except ValidationError as error:
            owner = names.owner_key(kind, found["metadata"]["namespace"], found["metadata"]["name"])
            self._plan(owner).error = malformed(error)

    def policies(self) -> None:
        for found in policy_plans(self._aws, self._inventory, self._cluster):
            changes = [*map(PlannedChange.of, found.writes)]
            self.plans[found.owner] = Plan(
                *_identity(found.owner), changes, found.notes, found.error
            )
            made = (write for write in found.writes if write.operation == "CreateServiceNetwork")
            self._new_networks |= {write.params["name"] for write in made}

    def route(self, found: Json) -> None:
        route = Route.parse_leniently(found)
        attachment = Attachment.of(route, read_parents(route, self._cluster))
        owner = route.owner
        if attachment.action is not ServiceAction.DELETE:
            with self._session(owner) as session:
                self._serve(route, propose_route(session, self._cluster, route))
            if not attachment.parents and self.plans[owner] == Plan(*_identity(owner)):
                del self.plans[owner]  # Nothing says that it is ours.
        elif attachment.parents or route.has_finalizer:
            is_kept = route.metadata.deletion_timestamp and was_restored(route)
            with self._session(owner) as session:
                if not (is_kept or waiting_successor(session, route, self._cluster)):
                    self._released.add(owner)
                    name = names.asked_name(owner, route.metadata.annotations)
                    for entry in own_services(session, name):
                        self._delete(session, entry)

    def _serve(self, route: Route, proposal: Proposal) -> None:
        notes, service = self._plan(route.owner).notes, proposal.actual.service
        self._show(proposal)
        if service and unordered(route, proposal.steps, self._aws.settings):
            self._unordered[service.entry["name"]] = route.owner
        if proposal.goal.service and proposal.steps:
            self._moved.add(route.owner)
        if question := proposal.question:
            notes.append(f"This would wait for approval. {question.summary}.")
            notes += question.details.splitlines()[1:]
        if (reading := proposal.reading) and (service or reading.attachment.parents):
            attachment = reading.attachment
            conditions = [*(p.accepted for p in attachment.parents), *reading.unresolved]
            notes += [condition.message for condition in conditions if not condition.status]
            if service and attachment.action is ServiceAction.KEEP:
                notes += [*(why.message for why in attachment.lost.values()), NO_GATEWAY_ACCEPTS]
        for step in proposal.steps:
            if isinstance(step, Join) and step.network not in self._new_networks:
                find_network(self._inventory, step.network, 0)

    def _show(self, proposal: Proposal) -> None:
        self._judged |= {key for key, goal in proposal.goal.groups.items() if goal.spec}
        self._list(owner := proposal.goal.owner, proposal.steps)
        notes, quota = self._plan(owner).notes, self._aws.settings.lattice_targets_per_group
        notes += [str(proposal.refusal)] if proposal.refusal else []
        notes += overfull(proposal.actual, proposal.goal, quota)
        notes += [warning.message for warning in proposal.warnings]

    def _list(self, owner: Key, steps: Sequence[Step]) -> None:
        plan = self._plan(owner)
        for step in steps:
            if isinstance(step, Wait) and step.error:
                plan.error = step.what
            elif isinstance(step, Wait):
                plan.notes.append(step.what)
            else:
                plan.changes.append(PlannedChange.of(step))
            if isinstance(step, DeleteGroup):
                self._judged.add(step.subject)

    def _delete(self, session: SyncSession, service: Json) -> None:
        if service["status"] != "DELETE_IN_PROGRESS":
            self._list(session.owner, removal_steps(read_for_deletion(session, service)))

    def note_the_breaker(self) -> None:
        """Note which removals would wait for approval. The fleet also counts recent ones."""
        settings, services = self._aws.settings, self._services
        affected = self._unordered | self._orphans
        if settings.removal_breaker and too_many(affected, services, settings):
            held = affected
        else:
            orphans = [services[name] for name in self._orphans]
            is_restoring = awaits_restore(orphans, services, self._cluster.created_at())
            kept = {n: o for n, o in self._orphans.items() if names.KEPT in services[n]["tags"]}
            held = (self._orphans if is_restoring else kept) if settings.removal_breaker else {}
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
        is_held = names.finalizer(names.EXPORT) in meta.finalizers
        if is_offered(meta):
            with self._session(owner) as session:
                self._show(propose_export(session, self._cluster, export))
        elif is_held:
            with self._session(owner) as session:
                for _, steps in export_removals(session, 0):
                    self._list(owner, steps)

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
                with self._session(owner) as session:
                    self._delete(session, entry)
        for entry in self._inventory.everything(GROUPS, 0):
            owner = garbage.our_group_owner(entry, self._aws.managed_by, self._aws.settings)
            if owner and self._is_garbage(entry, owner):
                self._list(owner, [DeleteGroup(what=f"target group {entry['name']}")])

    def _is_garbage(self, entry: Json, owner: Key) -> bool:
        if entry["id"] in self._judged or (owner in self.plans and self.plans[owner].error):
            return False
        if owner in self._released:
            return True
        if not garbage.is_idle(entry) and owner not in self._moved:
            return False
        siblings = own_groups(SyncSession(owner, self._aws, self._inventory))
        return not is_wanted(entry, siblings, owner, self._cluster, self._aws.settings)

    def _plan(self, owner: Key) -> Plan:
        return self.plans.setdefault(owner, Plan(*_identity(owner)))

    @contextmanager
    def _session(self, owner: Key) -> Iterator[SyncSession]:
        plan = self._plan(owner)
        try:
            yield SyncSession(owner, self._aws, self._inventory)
        except (Pending, Refusal) as obstacle:
            plan.notes.append(str(obstacle))
        except AwsError as error:
            plan.error = str(error)


def _identity(owner: Key) -> tuple[str, str, str]:
    return owner.kind, owner.namespace, owner.name
