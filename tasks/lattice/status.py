"""Work out a route's status. Entries that other controllers wrote stay as they are."""

from collections.abc import Mapping, Sequence

from app.kube.conditions import with_condition
from tasks.lattice import names
from tasks.lattice.converge import Report
from tasks.lattice.desired.parents import Parent
from tasks.lattice.desired.shapes import Json, Verdict
from tasks.lattice.models.gateway import ParentRef

Verdicts = Mapping[str, Verdict]
"""By the type of the condition."""


def with_verdicts(conditions: Sequence[Json], verdicts: Verdicts, generation: int) -> list[Json]:
    edited = list(conditions)
    for type_, found in verdicts.items():
        edited = with_condition(edited, type_, found.ok, found.reason, found.message, generation)
    return edited


def parent_verdicts(parent: Parent, report: Report) -> Verdicts:
    resolved = Verdict(True, "ResolvedRefs")
    if report.unresolved:
        messages = dict.fromkeys(problem.message for problem in report.unresolved)
        resolved = Verdict(False, report.unresolved[0].reason, " ".join(messages))
    if parent.verdict.ok:
        accepted, programmed = report.refusal or parent.verdict, report.programmed
    else:
        accepted = parent.verdict
        programmed = Verdict(False, "Invalid", "This Gateway has not accepted the route.")
    return {"Accepted": accepted, "ResolvedRefs": resolved, "Programmed": programmed}


def route_parents(
    old: Sequence[Json], verdicts: Mapping[ParentRef, Verdicts], generation: int
) -> list[Json]:
    """The new `status.parents`. Entries keep their order, so that two controllers can agree."""

    def entry(ref: ParentRef, conditions: Sequence[Json]) -> Json:
        return {
            "parentRef": ref.model_dump(by_alias=True, exclude_none=True),
            "controllerName": names.CONTROLLER_NAME,
            "conditions": with_verdicts(conditions, verdicts[ref], generation),
        }

    entries, new = [], list(verdicts)
    for found in old:
        if not is_ours(found):
            entries.append(found)
        elif (ref := ParentRef.model_validate(found["parentRef"])) in new:
            entries.append(entry(ref, found.get("conditions") or []))
            new.remove(ref)
    return entries + [entry(ref, []) for ref in new]


def is_ours(entry: Json) -> bool:
    return entry.get("controllerName") == names.CONTROLLER_NAME
