"""Write a route's status and annotations. Other controllers' entries stay as they are."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from app.api import Condition, Context, FleetError, Object, with_conditions
from tasks.lattice.decide.parents import OTHER_CONTROLLER
from tasks.lattice.decide.removals import AWAITING_APPROVAL, Attachment, ServiceAction
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import ParentRef, Route, is_our_entry
from tasks.lattice.model.result import SyncResult

_MOST_ENTRIES = 32
"""The API server refuses a status with more parents."""
_NOT_ACCEPTED = Condition(PROGRAMMED, False, "Invalid", "This Gateway has not accepted the route.")


class ParentConditions(NamedTuple):
    accepted: Condition
    resolved_refs: Condition
    programmed: Condition


def write_route_status(ctx: Context, attachment: Attachment, result: SyncResult) -> None:
    route, conditions = attachment.route, _conditions_by_parent(attachment, result)
    if attachment.action is ServiceAction.DELETE and not result.programmed.status:
        # Our old entries stay until the service has gone, as the proof that this was ordered.
        write_programmed(ctx, route, result.programmed)
        return
    before, generation = ctx.latest.status, route.metadata.generation
    # A dropped parentRef's entry stays until the service has left it, as the proof of the order.
    is_owed = names.SERVICE_ARN in route.metadata.annotations and not result.is_complete
    owed = route.dropped_refs if is_owed and conditions else []
    _edit_parents(ctx, lambda old: _parents(old, conditions, owed, generation))
    obstacles = [found.accepted for found in conditions.values() if not found.accepted.status]
    if result.target_problems or result.programmed.reason == AWAITING_APPROVAL:
        obstacles.append(result.progress)
    blocking = [found.message for found in (*obstacles, *(result.unresolved if conditions else ()))]
    blocking += [
        f"Gateway {'/'.join(gone)} does not exist. Create it." for gone in attachment.missing
    ]
    if blocking:
        ctx.stall(" ".join(dict.fromkeys(blocking)))
    if conditions and ctx.latest.status != before:
        problems = [*obstacles, *result.unresolved, *result.warnings]
        for reason, message in dict.fromkeys((p.reason, p.message) for p in problems):
            ctx.event(reason, message, warning=True)


def write_programmed(ctx: Context, route: Route, condition: Condition) -> None:
    _edit_parents(ctx, lambda old: _with_programmed(old, condition, route.metadata.generation))


def report_failure(ctx: Context, error: Exception) -> Condition:
    message = str(error) if isinstance(error, FleetError) else f"{type(error).__name__}: {error}"
    ctx.event("FailedDeployModel", message, warning=True)
    return Condition(PROGRAMMED, False, "Failed", message)


def annotate(ctx: Context, wanted: Mapping[str, str | None]) -> None:
    def change(found: Object) -> Json | None:
        differing = {k: v for k, v in wanted.items() if found.annotations.get(k) != v}
        return {"metadata": {"annotations": differing}} if differing else None

    ctx.edit(change)


def _edit_parents(ctx: Context, edited: Callable[[list[Json]], list[Json]]) -> None:
    def change(status: Json) -> Json:
        new = edited(old := status.get("parents") or [])
        return {} if new == old else {"parents": new}

    ctx.edit_status(change)


def _conditions_by_parent(
    attachment: Attachment, result: SyncResult
) -> dict[ParentRef, ParentConditions]:
    """The conditions of each entry that is ours to write."""
    judged = {parent.ref: parent.accepted for parent in attachment.parents}
    is_kept = attachment.action is ServiceAction.KEEP
    # A lost parent's entry is also the record that it was ours. Without a service, none is needed.
    if result.service or not is_kept or result.programmed.reason == "Failed":
        judged |= {ref: attachment.lost[ref] for ref in _recorded_losses(attachment, result)}
    speaks_for_all = is_kept and not result.programmed.status
    return {
        ref: _parent_conditions(
            condition, result, is_served=bool(condition.status) or speaks_for_all
        )
        for ref, condition in judged.items()
    }


def _recorded_losses(attachment: Attachment, result: SyncResult) -> list[ParentRef]:
    """The lost parents that get an entry: those that were ours, or else the likeliest."""
    lost, known = attachment.lost, {entry.parent_ref for entry in attachment.route.our_status}
    ours = [ref for ref in lost if ref in known | result.joined]
    if attachment.action is not ServiceAction.KEEP:
        return ours
    likely = [ref for ref in lost if ref in ours or lost[ref].reason != OTHER_CONTROLLER]
    return likely if likely or attachment.parents else list(lost)


def _parent_conditions(
    accepted: Condition, result: SyncResult, *, is_served: bool
) -> ParentConditions:
    resolved = Condition(RESOLVED_REFS, True, "ResolvedRefs")
    if result.unresolved:
        messages = dict.fromkeys(problem.message for problem in result.unresolved)
        resolved = Condition(RESOLVED_REFS, False, result.unresolved[0].reason, " ".join(messages))
    if accepted.status:
        warnings = " ".join(warning.message for warning in result.warnings)
        accepted = result.refusal or Condition(ACCEPTED, True, accepted.reason, warnings)
    programmed = result.progress if is_served else _NOT_ACCEPTED
    return ParentConditions(accepted, resolved, programmed)


def _with_programmed(old: Sequence[Json], condition: Condition, generation: int) -> list[Json]:
    """`status.parents` with only our Programmed conditions changed."""
    return [
        entry
        | {"conditions": with_conditions(entry.get("conditions") or [], [condition], generation)}
        if is_our_entry(entry)
        else entry
        for entry in old
    ]


def _parents(
    old: Sequence[Json],
    wanted: Mapping[ParentRef, ParentConditions],
    owed: Sequence[ParentRef],
    generation: int,
) -> list[Json]:
    """The new `status.parents`. Entries keep their order, so that two controllers can agree."""

    def entry(ref: ParentRef, conditions: Sequence[Json]) -> Json:
        return {
            "parentRef": ref.model_dump(by_alias=True, exclude_none=True),
            "controllerName": names.CONTROLLER_NAME,
            "conditions": with_conditions(conditions, wanted[ref], generation),
        }

    entries, dropped, new = [], [], list(wanted)
    for found in old:
        if not is_our_entry(found):
            entries.append(found)
        elif (ref := ParentRef.model_validate(found["parentRef"])) in new:
            entries.append(entry(ref, found.get("conditions") or []))
            new.remove(ref)
        elif ref in owed:
            dropped.append(found)
    entries += [entry(ref, []) for ref in new]
    return entries + dropped[: max(0, _MOST_ENTRIES - len(entries))]
