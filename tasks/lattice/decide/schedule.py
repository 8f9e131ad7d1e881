"""Decide which steps of a list may be made now, side by side, and what holds up the rest."""

from collections.abc import Iterator, Sequence

from tasks.lattice.model.actual import ACTIVE, Actual, Goal
from tasks.lattice.model.desired import Json
from tasks.lattice.model.steps import CLAIM, SERVICE, DeleteGroup, DeleteService, Step, Wait

CREATION_FAILED = "CREATE_FAILED"


def due(steps: Sequence[Step], actual: Actual) -> Iterator[Step]:
    """Yield the steps that follow no other in the list. If there are none, the rest must wait."""
    busy: set[str] = set()
    stuck: set[str] = set()
    inactive = _inactive(actual)
    for step in steps:
        subjects = {step.subject, *step.needs}
        blockers = subjects & inactive.keys()
        if isinstance(step, DeleteGroup | DeleteService):
            blockers = {one for one in blockers if not inactive[one]["status"].endswith("_FAILED")}
        blockers |= subjects & stuck & ({CLAIM} if step.closes else subjects)
        if blockers or isinstance(step, Wait):
            stuck.add(step.subject)
            continue
        if not subjects & busy:
            yield step
        busy.add(step.subject)


def _inactive(actual: Actual) -> dict[str, Json]:
    """The subjects that AWS is still working on, or has failed to make, each with its entry."""
    entries = {key: group.entry for key, group in actual.groups.items()}
    entries |= {SERVICE: actual.service.entry} if actual.service else {}
    return {subject: entry for subject, entry in entries.items() if entry["status"] != ACTIVE}


def obstacle(left: Sequence[Step], actual: Actual, goal: Goal) -> Wait | None:
    """Say why the goal has not been reached, given the steps that are left. Failures go first."""
    waits = [step for step in left if isinstance(step, Wait)]
    if failed := next((w for w in waits if w.error or w.reason == CREATION_FAILED), None):
        return failed
    for subject, entry in _inactive(actual).items():
        noun = "Service" if subject == SERVICE else "Target group"
        return Wait(what=f"{noun} {entry['name']} is {entry['status']}.")
    if waits:
        return waits[0]
    if goal.service:
        for found in actual.existing.associations:
            if found.joins(goal.service.networks) and found.status != ACTIVE:
                return Wait(what=f"The {found} is {found.status}.")
    return None
