"""Decide whether the state that we found is the one that this Workspace has been using.

An apply on the wrong state makes everything twice. A destroy on it deletes someone else's
resources, or none while reporting success. So on any doubt the Workspace halts.
"""

from dataclasses import dataclass, replace

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import FORGET_STATE, StateRecord
from tasks.terraform.model.state import Snapshot

_UNRECORDED = "unrecorded"


@dataclass(frozen=True)
class History:
    """What the Workspace says of its past."""

    record: StateRecord | None = None
    applied: bool = False
    """Its status or provider-terraform's annotation shows an apply."""
    interrupted: bool = False
    """A run of ours never recorded its result."""
    forget: str = ""
    """The lineage that a person has told us to give up."""
    attempted: bool = False
    """Its status or annotations show that an apply or a destroy was begun, with whatever result."""

    @property
    def has_run(self) -> bool:
        return bool(self.record or self.applied or self.attempted or self.interrupted)

    @property
    def expects_state(self) -> bool:
        return bool(self.record.lineage) if self.record else self.applied

    def seen_from(self, address: str) -> "History":
        """An unrecorded first apply may have filled the state at the old address."""
        moved = self.record is not None and self.record.address != address
        if moved and self.interrupted and not self.expects_state:
            return replace(self, record=None, applied=True)
        return self


def check_continuity(history: History, found: Snapshot, *, deleting: bool) -> None:
    """Raise unless it is safe to go on with `found`."""
    lineage = history.record.lineage if history.record else ""
    if not history.expects_state or history.forget == (lineage or _UNRECORDED):
        return
    if not lineage:
        if found.populated:
            return
        problem = "it was applied before, but its state is empty"
    elif found.lineage == lineage:
        # The right state, and empty: as it should be after a destroy, or a run cut short.
        if found.populated or deleting or history.interrupted:
            return
        problem = "it was applied before, but its state has been emptied"
    elif found.populated:
        problem = f"its state had lineage {lineage}, but the backend now holds {found.lineage}"
    else:
        problem = f"it was applied before, but its state (lineage {lineage}) is missing or empty"
    raise WorkspaceError(
        f"halted: {problem}. Restore the backend settings, the external name or the state. To go "
        f"on with the state as it is, set the annotation {FORGET_STATE}={lineage or _UNRECORDED}."
    )
