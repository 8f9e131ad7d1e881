"""Turn what Lattice holds, and what it is to hold, into ordered steps.

Stopping after any step is safe, because of three rules:

- Close before open. A service leaves networks first, lets in no more requests until it has left
  them, and joins others when all else is done.
- Make before break. Requests move to a group only once it has a healthy target.
- Touch only what is ours. The service's tags go on first, and others' associations stay.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tasks.lattice.decide import traffic
from tasks.lattice.decide.group_steps import create_group, probe_steps, target_steps
from tasks.lattice.decide.rule_steps import needed_by, rule_steps
from tasks.lattice.decide.schedule import CREATION_FAILED
from tasks.lattice.model import names
from tasks.lattice.model.actual import ACTIVE, Actual, Association, Goal, Listener, ServiceGoal
from tasks.lattice.model.desired import Json
from tasks.lattice.model.steps import (
    CLAIM,
    SERVICE,
    CreateListener,
    CreateService,
    DeleteGroup,
    DeleteListener,
    DeleteService,
    Join,
    Leave,
    Step,
    Tag,
    Untag,
    UpdateService,
    Wait,
)
from tasks.lattice.settings import LatticeSettings

WAITING_FOR_TARGETS, LEAVING = "WaitingForTargets", "LeavingNetwork"
IF_PROBES_FAIL = (
    "If its probes never pass, correct the pods, their security group or the healthCheck of its "
    "TargetGroupPolicy, or undo the edit."
)


def diff(actual: Actual, goal: Goal, settings: LatticeSettings, now: int) -> list[Step]:
    """Return every step up to the goal, including those behind a Wait. `now` names new rules."""
    draft = _Draft(actual, goal, settings, now)
    if actual.service:
        draft.claim()
        draft.leave_networks()
    elif goal.service:
        draft.create_service(goal.service)
    draft.create_groups()
    # Nothing reaches a new service, so its rules need not wait for their targets.
    if actual.service:
        draft.fill_groups()
    if draft.state.service:
        draft.shape_listeners()
    if not actual.service:
        draft.fill_groups()
    if goal.service:
        draft.join_networks(goal.service)
    draft.tag()
    return draft.steps


class _Draft:
    """The steps so far, and the state that they lead to."""

    def __init__(self, actual: Actual, goal: Goal, settings: LatticeSettings, now: int) -> None:
        self.steps: list[Step] = []
        self._leaving: list[Association] = []
        self.state = self._actual = actual
        self._goal, self._settings, self._now = goal, settings, now
        self._tags = {**(goal.user_tags or {}), names.MANAGED_BY: goal.managed_by}
        self._all = frozenset({CLAIM, SERVICE, *(k for k, g in goal.groups.items() if g.spec)})

    def _add(self, steps: Iterable[Step]) -> None:
        for step in list(steps):
            if step.opens and self._leaving and not isinstance(step, Join):
                what = f"Nothing more is let in until the {self._leaving[0]} has been deleted."
                self.steps.append(Wait(what=what, reason=LEAVING))
                self._leaving = []
            self.steps.append(step)
            self.state = step.after(self.state, {})

    def create_service(self, wanted: ServiceGoal) -> None:
        params = {"name": wanted.name, "tags": {**self._tags, **wanted.tags, **self._goal.marks}}
        domain = {"customDomainName": wanted.custom_domain} if wanted.custom_domain else {}
        params = params | domain | wanted.attributes
        self._add([CreateService(what=f"service {wanted.name}", subject=CLAIM, params=params)])

    def claim(self) -> None:
        service, wanted = self.state.existing, self._goal.service
        arn, ours = service.entry["arn"], {names.MANAGED_BY: self._goal.managed_by}
        holder = self.state.tags[arn].get(names.MANAGED_BY)
        parts = []
        if holder not in (None, self._goal.managed_by):
            parts = [(a.arn, str(a)) for a in service.associations if self._holder(a) == holder]
            parts += service.listener_parts()
        # The service's own tag goes last, so that an interrupted takeover is taken up again.
        for part, label in parts:
            self._add(tag_steps(self.state, part, label, ours, CLAIM))
        tags = {**ours, **(wanted.tags if wanted else {}), **self._goal.marks}
        # If the service is the route's already, a tag that fails must not hold up a revocation.
        is_ours = (ours | names.route_tags(self._goal.owner)).items() <= self.state.tags[
            arn
        ].items()
        self._add(tag_steps(self.state, arn, str(service), tags, SERVICE if is_ours else CLAIM))
        if wanted and service.entry["status"].endswith("_FAILED"):
            self._add(_discard_failed(DeleteService(what=str(service)), service.entry))

    def _holder(self, association: Association) -> str | None:
        return self.state.tags.get(association.arn, {}).get(names.MANAGED_BY)

    def leave_networks(self) -> None:
        for found in self.state.existing.associations:
            if found.joins(self._goal.networks) or self._holder(found) != self._goal.managed_by:
                continue
            self._leaving.append(found)
            if found.status == "CREATE_IN_PROGRESS":  # AWS refuses to delete it yet.
                self._add([Wait(what=f"The {found} is {found.status}.")])
            elif found.status != "DELETE_IN_PROGRESS":
                self._add([Leave(what=str(found), association=found, closes=True)])

    def create_groups(self) -> None:
        cluster, vpc = self._settings.cluster_name, self._settings.cluster_vpc_id
        for key, wanted in self._goal.groups.items():
            if (group := self.state.groups.get(key)) is None and wanted.spec:
                marks = {name: value for name, value in wanted.tags.items() if value}
                tags = self._tags | wanted.spec.tags(cluster) | marks
                self._add([create_group(key, wanted.spec, vpc, tags)])
            elif group and group.entry["status"].endswith("_FAILED"):
                self._add(_discard_failed(DeleteGroup(what=str(group), subject=key), group.entry))

    def fill_groups(self) -> None:
        quota = self._settings.lattice_targets_per_group
        for key, wanted in self._goal.groups.items():
            group = self.state.groups[key]
            self._add(target_steps(key, group, wanted.targets, quota))
            if wanted.spec:
                self._add(probe_steps(key, group, wanted.spec))
            if self._goal.service:
                self._add(tag_steps(self.state, group.entry["arn"], str(group), wanted.tags, key))

    def shape_listeners(self) -> None:
        goal, service = self._goal, self.state.existing
        wanted = {each.port: each for each in goal.service.listeners} if goal.service else {}
        stale = []
        for found in service.listeners:
            narrowed = traffic.without(found, goal.revoked) if goal.revoked else found
            # A listener that passes TLS through must forward, so it goes with its last group.
            is_emptied = isinstance(narrowed.default, int) and narrowed.default != found.default
            if is_emptied or (goal.ports is not None and found.port not in goal.ports):
                stale.append(found)
            elif narrowed != found:
                steps = self._rules(found, narrowed)
                self._add(replace(step, closes=True, needs=frozenset({CLAIM})) for step in steps)
        if goal.service:
            self._set_attributes(goal.service.attributes)
        awaited: set[str] = set()
        for listener in wanted.values():
            awaited |= self._approach(listener, stale)
        self._add(map(_closed, stale))
        if awaited:
            self._add([self._wait_for(awaited)])
            for listener in wanted.values():
                self._change(self.state.listener(listener.port), listener)

    def _set_attributes(self, wanted: Json) -> None:
        service = self.state.existing
        if changed := {k: v for k, v in wanted.items() if service.entry.get(k) != v}:
            labels = {"certificate" if key == "certificateArn" else "timeouts" for key in changed}
            what = f"{' and '.join(sorted(labels))} of {service}"
            self._add([UpdateService(what=what, attributes=changed)])

    def _approach(self, wanted: Listener, stale: list[Listener]) -> set[str]:
        """Bring a listener as near to `wanted` as is safe. Return the groups that it waits for."""
        listeners, port = self.state.existing.listeners, wanted.port
        if found := next((f for f in listeners if f.port == port and f not in stale), None):
            groups, quota = self._goal.groups, self._settings.lattice_target_groups_per_service
            failing = {key for key, g in groups.items() if g.spec and g.spec.is_stand_in}
            serving = {k for k in found.group_keys | wanted.group_keys if self._can_serve(k)}
            up = set(filter(self._may_serve, found.group_keys))
            interim, awaited = traffic.interim_listener(found, wanted, serving, up, failing, quota)
            self._change(found, interim)
            return awaited
        # A stale listener goes early if it holds the new one's port, or the quota is used up.
        blocking = [listener for listener in stale if listener.port.number == port.number]
        if len(listeners) >= self._settings.lattice_listeners_per_service:
            blocking = blocking or stale[:1]
        self._add(map(_closed, blocking))
        stale[:] = [listener for listener in stale if listener not in blocking]
        name = names.listener_name(self._goal.owner, port.number, port.protocol)
        create = CreateListener(
            what=str(wanted),
            port=port,
            name=name,
            default=wanted.default,
            tags=self._tags,
            needs=needed_by(wanted.table[-1:]),
            opens=True,  # Even in no network, since anyone in the account may associate it.
        )
        rules = self._rules(Listener(port, wanted.default), wanted)
        if not self._is_exposed:
            # No request can meet a part of the rules, so each may be made beside the others.
            rules = [
                replace(rule, subject=f":rule {port.number} {n}", needs=rule.needs | {SERVICE})
                for n, rule in enumerate(rules)
            ]
            self._all |= {rule.subject for rule in rules}
        self._add([create, *rules])
        return set()

    @property
    def _is_exposed(self) -> bool:
        """Whether clients may reach the service before it next joins a network."""
        is_standalone = self._goal.service is not None and not self._goal.service.networks
        return is_standalone or bool(self.state.existing.associations)

    def _change(self, old: Listener, new: Listener) -> None:
        if steps := self._rules(old, new):
            opens = self._is_exposed and any(move.opens for move in traffic.moves(old, new))
            self._add(replace(step, opens=opens) for step in steps)

    def _rules(self, old: Listener, new: Listener) -> list[Step]:
        quota = self._settings.lattice_rules_per_listener
        return list(rule_steps(old, new, self._tags, quota, self._now))

    def _can_serve(self, key: str) -> bool:
        """Whether a group has a target that serves now, and that no step takes away."""
        healthy = self.state.healthy.get(key, frozenset())
        if (group := self.state.groups.get(key)) is None:
            return bool(healthy)  # An import.
        if not group.is_probed and key in self._actual.groups:
            healthy = self._actual.groups[key].targets
        return bool(group.targets & healthy)

    def _may_serve(self, key: str) -> bool:
        """Whether a group may be serving by the time a step is made. Probes can pass meanwhile."""
        group = self.state.groups.get(key)
        return key not in self.state.down and (group is None or bool(group.targets))

    def _wait_for(self, keys: set[str]) -> Wait:
        key, groups = min(keys), self.state.groups
        label = groups[key].entry["name"] if key in groups else key
        if key not in self.state.existing.group_keys:
            remedy = (
                "It cannot be probed, because the service or the rule has no room for another "
                "group. First remove a backend, or raise LATTICE_TARGET_GROUPS_PER_SERVICE."
            )
        elif key in groups and not groups[key].targets:
            remedy = "Its Service has no endpoints to send to. Start its pods, or undo the edit."
        else:
            remedy = IF_PROBES_FAIL
        more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
        what = f"Requests stay where they are until target group {label}{more} can serve. {remedy}"
        return Wait(what=what, reason=WAITING_FOR_TARGETS, needs=self._all)

    def join_networks(self, wanted: ServiceGoal) -> None:
        service = self.state.existing
        for name in service.unjoined(wanted.networks):
            # Each has a subject of its own, so that a missing network holds up no other.
            what, subject = str(Association(name)), f":network {name}"
            tags, needs = self._tags, self._all
            self._add([Join(what=what, subject=subject, network=name, tags=tags, needs=needs)])
        for found in service.associations:
            if found.joins(wanted.networks) and found.status.endswith("_FAILED"):
                leave = Leave(what=str(found), association=found)
                self._add(_discard_failed(leave, {"failure": found.failure}))

    def tag(self) -> None:
        state, goal = self.state, self._goal
        parts = []
        if state.service:
            ours = (a for a in state.service.associations if self._holder(a) == goal.managed_by)
            parts += [(a.arn, str(a)) for a in ours if a.status == ACTIVE]
            parts += state.service.listener_parts()
        # An export's wanted groups go first, so that importers always have one that is current.
        for key, wanted in sorted(goal.groups.items(), key=lambda item: item[1].spec is None):
            arn, label = state.groups[key].entry["arn"], str(state.groups[key])
            if wanted.spec:
                parts.append((arn, label))
            if not goal.service:
                self._tag(arn, label, wanted.tags)
        for arn, label in parts:
            self._tag(arn, label, self._user_tags(arn))
        # The service goes last, so while it has no such tags, its parts need not be read.
        if state.service and goal.service:
            arn, stale = state.service.entry["arn"], dict.fromkeys(goal.service.stale_tags)
            self._tag(arn, str(state.service), self._user_tags(arn) | stale)

    def _user_tags(self, arn: str) -> dict[str, str | None]:
        """Make the tags outside the reserved prefixes the user's, whoever set the others."""
        if self._goal.user_tags is None:
            return {}
        found = (key for key in self.state.tags.get(arn, {}) if not names.is_reserved(key))
        return {**dict.fromkeys(found), **self._goal.user_tags}

    def _tag(self, arn: str, label: str, tags: Mapping[str, str | None]) -> None:
        steps = tag_steps(self.state, arn, label, tags)
        self._add(replace(step, needs=self._all) for step in steps)


def _closed(listener: Listener) -> Step:
    return DeleteListener(what=str(listener), port=listener.port, closes=True)


def _discard_failed(delete: Step, entry: Json) -> list[Step]:
    """Delete what AWS failed to make and report that, so that the next run makes it again."""
    why = f"AWS failed to make the {delete.what}: {entry.get('failure') or 'it gave no reason'}"
    return [delete, Wait(what=why, subject=delete.subject, reason=CREATION_FAILED)]


def tag_steps(
    actual: Actual, arn: str, label: str, tags: Mapping[str, str | None], subject: str = SERVICE
) -> Iterator[Step]:
    """Set these tags, or remove those that are None. A resource with unread tags is left alone."""
    if (current := actual.tags.get(arn)) is None:
        return
    if extra := tuple(sorted(k for k, value in tags.items() if value is None and k in current)):
        what = f"tags of {label}: without {_short(extra)}"
        yield Untag(what=what, subject=subject, arn=arn, keys=extra)
    if new := {k: value for k, value in tags.items() if value not in (None, current.get(k))}:
        changed = {key: value or "" for key, value in new.items()}
        yield Tag(what=f"tags of {label}: {_short(new)}", subject=subject, arn=arn, tags=changed)


def _short(keys: Iterable[str]) -> str:
    return ", ".join(sorted(key.removeprefix(names.PREFIX) for key in keys))


def removal_steps(actual: Actual) -> Sequence[Step]:
    """Return the steps that delete a service. AWS takes the last only once it is in no network."""
    service = actual.existing
    settled = (a for a in service.associations if not a.status.endswith("_IN_PROGRESS"))
    return [
        *(Leave(what=str(found), association=found) for found in settled),
        # Deleting the service would take them along, but would free their target groups late.
        *(DeleteListener(what=str(found), port=found.port) for found in service.listeners),
        DeleteService(what=str(service)),
    ]
