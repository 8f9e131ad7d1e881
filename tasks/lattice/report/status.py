"""Work out a route's status. Entries that other controllers wrote stay as they are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from app.api import Condition, with_conditions
from tasks.lattice.decide.removals import ServiceAction
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import ParentRef
from tasks.lattice.reconcile.converge import Attachment, SyncResult

_NOT_ACCEPTED = Condition(PROGRAMMED, False, "Invalid", "This Gateway has not accepted the route.")


class ParentConditions(NamedTuple):
    accepted: Condition
    resolved_refs: Condition
    programmed: Condition


def route_conditions(
    attachment: Attachment, result: SyncResult
) -> dict[ParentRef, ParentConditions]:
    """The conditions of each entry that is ours to write."""
    judged = {parent.ref: parent.accepted for parent in attachment.parents}
    reported = {entry.parent_ref for entry in attachment.route.our_status}
    is_kept = attachment.action is ServiceAction.KEEP
    # A lost parent's entry is also the record that it was ours. Without a service, none is needed.
    if result.service or not is_kept or result.programmed.reason == "Failed":
        judged |= {r: why for r, why in attachment.lost.items() if is_kept or r in reported}
    speaks_for_all = is_kept and not result.programmed.status
    return {
        ref: _parent_conditions(
            condition, result, is_served=bool(condition.status) or speaks_for_all
        )
        for ref, condition in judged.items()
    }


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


def with_programmed(old: Sequence[Json], condition: Condition, generation: int) -> list[Json]:
    """`status.parents` with only our Programmed conditions changed."""
    return [
        entry
        | {"conditions": with_conditions(entry.get("conditions") or [], [condition], generation)}
        if is_ours(entry)
        else entry
        for entry in old
    ]


def route_parents(
    old: Sequence[Json], wanted: Mapping[ParentRef, ParentConditions], generation: int
) -> list[Json]:
    """The new `status.parents`. Entries keep their order, so that two controllers can agree."""

    def entry(ref: ParentRef, conditions: Sequence[Json]) -> Json:
        return {
            "parentRef": ref.model_dump(by_alias=True, exclude_none=True),
            "controllerName": names.CONTROLLER_NAME,
            "conditions": with_conditions(conditions, wanted[ref], generation),
        }

    entries, new = [], list(wanted)
    for found in old:
        if not is_ours(found):
            entries.append(found)
        elif (ref := ParentRef.model_validate(found["parentRef"])) in new:
            entries.append(entry(ref, found.get("conditions") or []))
            new.remove(ref)
    return entries + [entry(ref, []) for ref in new]


def is_ours(entry: Json) -> bool:
    return entry.get("controllerName") == names.CONTROLLER_NAME
