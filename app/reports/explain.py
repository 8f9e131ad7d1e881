"""Answer "why is this not ready?" for one object."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress

from app.api import FleetError, Forbidden, Object, Runtime
from app.api.definition import PluginParts
from app.api.fleet import Fleet
from app.api.loading import known_plugins
from app.core.approvals import who_must_approve
from app.fleet.epoch import current_epoch, why_waiting_for
from app.fleet.permits import why_refused
from app.fleet.survey import Record, Survey
from app.kube.transport import Json
from app.reports.approvals import approvals_of
from app.reports.status import NO_LEADER, no_leader
from app.reports.targets import Target
from app.reports.words import duration, printable

Line = tuple[str, str]

_WIDTH = 14


def explain_lines(fleet: Fleet, target: Target) -> list[Line]:
    """Return each finding, after its heading."""
    return [
        *_description(fleet, target),
        *(_in_the_fleet(fleet, target) if target.has_queue else _last_warning(fleet, target)),
        *(("In the way", obstacle) for obstacle in _own_obstacles(fleet, target)),
        *_approvals(fleet, target),
        *_conditions(target.body),
    ]


def explanation(fleet: Fleet, target: Target) -> str:
    lines, indent = explain_lines(fleet, target), " " * _WIDTH
    body = (f"{name:{_WIDTH}}{textwrap.indent(text, indent).lstrip()}" for name, text in lines)
    return printable("\n".join([target.key.label, *body]))


def kept_output(fleet: Fleet, target: Target) -> str:
    """Return what the plug-ins have kept of the output of the object's last runs."""
    outputs = []
    for plugin in plugins(fleet) if target.body else ():
        for reader in plugin.log_readers:
            try:
                outputs.append(reader(Runtime(fleet), Object(target.body)))
            except Exception as error:
                outputs.append(f"The plug-in {plugin.name} could not read its logs: {error}")
    return "\n\n".join(filter(None, outputs))


def plugins(fleet: Fleet) -> list[PluginParts]:
    try:
        return known_plugins(fleet.settings.controllers)
    except FleetError:
        return known_plugins()  # The user's own modules need not be on this machine.


def _description(fleet: Fleet, target: Target) -> Iterator[Line]:
    for plugin in plugins(fleet) if target.body else ():
        for describer in plugin.describers:
            try:
                yield from describer(Runtime(fleet), Object(target.body))
            except Exception as error:
                yield "Details", f"The plug-in {plugin.name} could not describe it: {error}"


def _in_the_fleet(fleet: Fleet, target: Target) -> Iterator[Line]:
    record = Survey(fleet.store).record(target.key)
    yield from _ownership(fleet, target)
    yield from _progress(fleet, target, record)
    yield from (("In the way", obstacle) for obstacle in _obstacles(fleet, target, record))


def _last_warning(fleet: Fleet, target: Target) -> Iterator[Line]:
    """Stands in for the last error, which only Redis has."""
    yield "Queue", "not shown, since the fleet's Redis is not at REDIS_URL"
    about = f"involvedObject.uid={target.body['metadata']['uid']},type=Warning,source=reconfleet"
    with suppress(Forbidden):
        if events := fleet.kube.list("v1", "Event", target.key.namespace or "default", "", about):
            last = max(events, key=lambda event: event["lastTimestamp"])
            yield "Last warning", f"{last['lastTimestamp']}: {last['message']}"


def _ownership(fleet: Fleet, target: Target) -> Iterator[Line]:
    lane, shard = target.placement.lane, target.key.shard if target.placement.sharded else 0
    yield "Shard", f"{shard} of the lane {lane}"
    owners = [r.name for r in fleet.roster.replicas() if shard in r.shards.get(lane, ())]
    nobody = f"none. Start a `reconfleet worker` whose CONTROLLERS runs {target.key.kind}."
    yield "Owner", ", ".join(owners) or nobody


def _progress(fleet: Fleet, target: Target, record: Record | None) -> Iterator[Line]:
    if why := Survey(fleet.store).why_stalled(target.key):
        yield "Stalled", why
    if record is None:
        yield "Queue", "idle: nothing is waiting, and no run is failing"
        return
    due_in = record.due_in_seconds or 0
    if record.holder:
        again = ", and will run again for a newer change" if record.dirty else ""
        running = f"running on {record.holder} for {duration(record.running_seconds or 0)}{again}"
        yield (
            "Queue",
            f"overdue: past its timeout, and still {running}" if record.overdue else running,
        )
    elif due_in > 0:
        state, next_run = ("backing off", "attempt") if record.failures else ("resting", "check")
        yield "Queue", state
        yield f"Next {next_run}", f"in {duration(due_in)}, or at once after a change or a requeue"
    else:
        order = Survey(fleet.store).waiting(target.placement.lane)
        is_placed = target.key in order  # It is not while it waits for a permit.
        place = f", in place {order.index(target.key) + 1} of {len(order)}" if is_placed else ""
        priority = record.priority.name.lower()
        yield "Queue", f"waiting for {duration(-due_in)}{place}, at {priority} priority"
    if record.error:
        yield "Failures", f"{record.failures} in a row"
        yield "Last error", record.error


def _obstacles(fleet: Fleet, target: Target, record: Record | None) -> Iterator[str]:
    if target.key.namespace and not fleet.settings.covers(target.key.namespace):
        yield f"The fleet never runs it, since WATCH_NAMESPACES lacks {target.key.namespace}."
    if reason := why_refused(fleet.store, target.placement.permit):
        yield reason
    epoch = current_epoch(fleet.store)
    if epoch.waits_for:
        yield why_waiting_for(epoch.waits_for)
    elif seconds := epoch.closed_seconds:
        yield f"Redis lost its data. Work resumes in {duration(seconds)}."
    if no_leader(fleet):
        yield NO_LEADER
    if record and record.holder and (name := Survey(fleet.store).awaited_lock(record)) is not None:
        yield f"Its run waits for the lock {name!r}, which another run holds or is about to take."


def _own_obstacles(fleet: Fleet, target: Target) -> Iterator[str]:
    metadata = target.body.get("metadata", {})
    if "deletionTimestamp" in metadata:
        yield f"It is being deleted, and waits for: {', '.join(metadata.get('finalizers', []))}"
    for plugin in plugins(fleet) if target.body else ():
        for explainer in plugin.explainers:
            try:
                yield from explainer(Runtime(fleet), Object(target.body))
            except Exception as error:
                yield f"The plug-in {plugin.name} could not look for obstacles: {error}"


def _approvals(fleet: Fleet, target: Target) -> Iterator[Line]:
    try:
        found = approvals_of(fleet, target.key)
    except FleetError as error:
        yield "Approval", f"unknown: {error}"
        return
    for part, batch in found:
        text = f"{part.summary}. See `reconfleet show {part.arguments}`."
        if rule := who_must_approve(part.requests[0]):
            text += f" {rule}"
        if others := len(batch.requests) - len(part.requests):
            text += f" Approval {batch.id} covers it with {others} more."
        yield "Approval", text


def _conditions(body: Json) -> Iterator[Line]:
    status = body.get("status") or {}
    generation = body.get("metadata", {}).get("generation")
    holders = [("", status)]
    holders += [(f" for {p['parentRef']['name']}", p) for p in status.get("parents") or []]
    for scope, holder in holders:
        for condition in holder.get("conditions") or []:
            text = f"{condition.get('type')}={condition.get('status')}{scope}"
            if condition.get("observedGeneration", generation) != generation:
                text += " (before the last edit)"
            # A route's warnings are the message of a condition that is true.
            if condition.get("status") != "True" or (scope and condition.get("message")):
                text += f": {condition.get('reason')}. {condition.get('message', '')}".rstrip()
            yield "Condition", text
    if body.get("spec", {}).get("parentRefs") and not status.get("parents"):
        yield "Condition", "none yet. Does a parentRef name a Gateway of our GatewayClass?"
