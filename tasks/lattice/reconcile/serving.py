"""Decide which targets each group is to hold, and keep serving groups following their pods.

They follow whatever else is wrong. Otherwise the next rollout would empty a route whose only fault
is a bad edit.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from app.api import Object
from tasks.lattice.act.apply import Progress, apply
from tasks.lattice.act.groups import (
    find_groups,
    healthy_targets,
    in_serving_family,
    is_in_use,
    load_group,
    own_groups,
)
from tasks.lattice.act.session import SyncSession
from tasks.lattice.decide.adoption import fits_but_for_protocol
from tasks.lattice.decide.group_steps import probe_steps, target_steps
from tasks.lattice.decide.groups import exported_service, targets, unready
from tasks.lattice.decide.readiness import GATE, true_conditions
from tasks.lattice.model import names
from tasks.lattice.model.actual import Actual, GroupGoal, TargetGroup
from tasks.lattice.model.aws import ServiceExport
from tasks.lattice.model.desired import Group, Json, Target
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.snapshots import Path
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_endpoints, read_ready_pods

log = logging.getLogger(__name__)


@dataclass
class OwnGroups:
    """Gathers an owner's groups, each with its goal, by key.

    No change wakes the owner for the Service of an `unwatched` group, nor when a gated pod's
    containers become ready, so it must poll for those. `unproven` names the groups that keep old
    targets, because none of the new ones is healthy yet.
    """

    session: SyncSession
    cluster: ClusterReader
    spec: Route | ServiceExport
    found: dict[str, TargetGroup] = field(default_factory=dict)
    goals: dict[str, GroupGoal] = field(default_factory=dict)
    unwatched: set[str] = field(default_factory=set)
    awaits_pods: bool = False
    unproven: list[str] = field(default_factory=list)

    def want(
        self,
        wanted: Sequence[Group],
        tags: Mapping[str, str | None],
        inherited: Sequence[Json] = (),
    ) -> dict[Group, str]:
        """Add the groups that the spec asks for, and return their keys."""
        chosen = {group: in_serving_family(self.session, group) for group in wanted}
        existing = find_groups(self.session, list(chosen.values()), inherited)
        keys = {}
        for asked, group in chosen.items():
            found = existing.get(group)
            if built := self._built_by_lost_policy(group, found):
                self.follow(built, tags)
                keys[asked] = built["id"]
                continue
            key = keys[asked] = found.entry["id"] if found else group.name(*self.session.home)
            endpoints = group.targets | self._gated(group.namespace, dict(group.unready))
            if found:
                self.found[key] = found
                endpoints |= self._outgoing(found, endpoints)
            self.goals[key] = GroupGoal(endpoints, group, tags)
        return keys

    def _built_by_lost_policy(self, group: Group, found: TargetGroup | None) -> Json | None:
        """Return a group to leave as it is, because its TargetGroupPolicy went with the CRD."""
        if found:
            entries = [found.entry] if any(probe_steps("", found, group)) else []
        elif isinstance(self.spec, Route):  # An export's protocol may also come from its spec.
            home = self.session.home
            entries = [
                e for e in own_groups(self.session) if fits_but_for_protocol(e, group, *home)
            ]
        else:
            entries = []
        if entries and self.cluster.is_uninstalled("TargetGroupPolicy"):
            return next(iter(entries if found else in_use(self.session, entries)), None)
        return None

    def follow(
        self, entry: Json, tags: Mapping[str, str | None], revoked: Collection[Path] = ()
    ) -> None:
        """Add a group that is in use, though the spec does not ask for it."""
        if (key := entry["id"]) in self.goals or not (group := load_group(self.session, entry)):
            return
        path = self._service_of(entry)
        if isinstance(spec := self.spec, ServiceExport):
            ports = [entry["port"]]
        else:
            home = spec.metadata.namespace
            refs = [ref for ref in spec.backend_refs if (ref.namespace or home, ref.name) == path]
            ports = [ref.port for ref in refs if ref.port]
            self.unwatched |= set() if refs else {key}
        wanted = frozenset() if path in revoked else self._targets(group, path, ports[:1])
        wanted |= self._outgoing(group, wanted)
        self.found[key], self.goals[key] = group, GroupGoal(wanted, tags=tags)

    def _service_of(self, entry: Json) -> Path:
        namespace, name = entry["tags"][names.SERVICE_NAMESPACE], entry["tags"][names.SERVICE_NAME]
        if isinstance(self.spec, ServiceExport):
            name = exported_service(name, self.spec.metadata.annotations)
        return namespace, name

    def _outgoing(self, group: TargetGroup, wanted: frozenset[Target]) -> set[Target]:
        """Return the old targets that must stay, because no wanted target is healthy yet.

        An old target stays only while its pod runs. Lattice takes a minute to find that a pod has
        gone, and by then another pod may have its address.
        """
        old = group.targets - wanted
        if not (old and wanted and group.is_probed):
            return set()
        path = self._service_of(group.entry)
        running = read_ready_pods(path, {address for address, _ in old}, self.cluster)
        healthy = healthy_targets(self.session, group.entry["id"]) if running else frozenset()
        if healthy & wanted:
            return set()
        room = max(0, self.session.settings.lattice_targets_per_group - len(wanted))
        if staying := sorted(target for target in old & healthy if target[0] in running)[:room]:
            self.unproven.append(group.entry["name"])
        return set(staying)

    def _targets(self, group: TargetGroup, path: Path, likely: list[int]) -> frozenset[Target]:
        if (found := read_endpoints(self.session.owner, path, self.cluster)) is None:
            return frozenset()

        def behind(ports: Collection[int]) -> frozenset[Target]:
            return targets(found.service, found.slices, ports, group.entry["ipAddressType"])

        if tag := group.entry["tags"].get(names.SERVICE_PORT):
            chosen = behind([int(tag)] if tag.isdigit() else [])
        else:
            # No tag says which port the group stands for, so it keeps its ports while they exist.
            every, current = behind([]), {port for _, port in group.targets}
            chosen = frozenset(target for target in every if target[1] in current)
            if not chosen and len({port for _, port in every}) == 1:
                chosen = every
            elif not chosen and likely:
                chosen = behind(likely)
        waiting = {} if group.is_probed else unready(chosen, found.slices)
        return chosen.difference(waiting) | self._gated(path[0], waiting)

    def _gated(self, namespace: str, waiting: Mapping[Target, str]) -> frozenset[Target]:
        """Of the targets that are not ready, return those whose pods wait only for our gate."""
        admitted = set()
        for target, name in waiting.items():
            pod = Object((name and self.cluster.get("v1", "Pod", namespace, name)) or {})
            gates = {gate["conditionType"] for gate in pod.spec.get("readinessGates", [])}
            if GATE in gates:
                self.awaits_pods = True
                if true_conditions(pod) >= (gates - {GATE}) | {"ContainersReady"}:
                    admitted.add(target)
        return frozenset(admitted)


def in_use(session: SyncSession, entries: Iterable[Json]) -> list[Json]:
    return [entry for entry in entries if is_in_use(session, entry)]


def follow_pods(session: SyncSession, cluster: ClusterReader, spec: Route | ServiceExport) -> None:
    """Sync the serving groups' targets while handling an error. A failure here is only logged."""
    quota, entries = session.settings.lattice_targets_per_group, []
    with _logging_failure(session):
        entries = own_groups(session)
    for entry in entries:
        with _logging_failure(session):
            groups = OwnGroups(session, cluster, spec)
            if is_in_use(session, entry):
                groups.follow(entry, {})
            for key, goal in groups.goals.items():
                steps = [*target_steps(key, groups.found[key], goal.targets, quota)]
                apply(session, Progress(Actual(groups=groups.found)), steps).raise_first_error()


@contextmanager
def _logging_failure(session: SyncSession) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("The targets of %s may not follow its pods: %s", session.owner.label, error)
