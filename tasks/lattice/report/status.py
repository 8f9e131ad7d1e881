"""Work out a route's status. Entries that other controllers wrote stay as they are."""

from collections.abc import Mapping, Sequence

from app.api import Condition, with_conditions
from tasks.lattice.decide.removals import Fate
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Verdict
from tasks.lattice.model.gateway import ParentRef
from tasks.lattice.reconcile.converge import Attachment, Report

Verdicts = Mapping[str, Verdict]
"""By the type of the condition."""

_NOT_ACCEPTED = Verdict(False, "Invalid", "This Gateway has not accepted the route.")


def with_verdicts(conditions: Sequence[Json], verdicts: Verdicts, generation: int) -> list[Json]:
    wanted = (Condition(type_, v.ok, v.reason, v.message) for type_, v in verdicts.items())
    return with_conditions(conditions, wanted, generation)


def route_verdicts(attachment: Attachment, report: Report) -> dict[ParentRef, Verdicts]:
    """The conditions of each entry that is ours to write."""
    judged = {parent.ref: parent.verdict for parent in attachment.parents}
    reported = {entry.parent_ref for entry in attachment.route.our_status}
    is_kept = attachment.fate is Fate.KEEP
    # A lost parent's entry is also the record that it was ours. Without a service, none is needed.
    if report.service or not is_kept or report.programmed.reason == "Failed":
        judged |= {r: why for r, why in attachment.lost.items() if is_kept or r in reported}
    speaks_for_all = is_kept and not report.programmed.ok
    return {
        ref: _verdicts(verdict, report, is_served=verdict.ok or speaks_for_all)
        for ref, verdict in judged.items()
    }


def _verdicts(accepted: Verdict, report: Report, *, is_served: bool) -> Verdicts:
    resolved = Verdict(True, "ResolvedRefs")
    if report.unresolved:
        messages = dict.fromkeys(problem.message for problem in report.unresolved)
        resolved = Verdict(False, report.unresolved[0].reason, " ".join(messages))
    if accepted.ok:
        warnings = " ".join(warning.message for warning in report.warnings)
        accepted = report.refusal or Verdict(True, accepted.reason, warnings)
    programmed = report.progress if is_served else _NOT_ACCEPTED
    return {"Accepted": accepted, "ResolvedRefs": resolved, "Programmed": programmed}


def with_programmed(old: Sequence[Json], verdict: Verdict, generation: int) -> list[Json]:
    """`status.parents` with only our Programmed conditions changed."""
    verdicts = {"Programmed": verdict}
    return [
        entry | {"conditions": with_verdicts(entry.get("conditions") or [], verdicts, generation)}
        if is_ours(entry)
        else entry
        for entry in old
    ]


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
