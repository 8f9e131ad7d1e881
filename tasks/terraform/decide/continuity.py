"""Decide whether the state that we found is the one that this Workspace has been using.

An apply on the wrong state makes everything twice. A destroy on it deletes someone else's
resources, or none while reporting success. So on any doubt the Workspace halts.
"""

from enum import Enum

from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.records import FORGET_STATE, History
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

_UNRECORDED = "unrecorded"


def check_continuity(history: History, found: TerraformState, *, deleting: bool) -> None:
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
    raise Halted(
        f"halted: {problem}. Restore the backend settings, the external name or the state. To go "
        f"on with the state as it is, set the annotation {FORGET_STATE}={lineage or _UNRECORDED}."
    )


def check_no_create_pending(workspace: Workspace) -> None:
    """Raise if provider-terraform began a first apply and never recorded its result."""
    pending, *results = (
        workspace.annotations.get(key, "")
        for key in (kinds.CREATE_PENDING, kinds.CREATE_SUCCEEDED, kinds.CREATE_FAILED)
    )
    # They are RFC 3339 times from one writer, which sort as text.
    if pending > max(results):
        raise Halted(
            "halted: provider-terraform was stopped during its first apply, so the state may "
            f"lack resources that exist. Check, then remove the annotation {kinds.CREATE_PENDING}."
        )


class Recovery(Enum):
    PUSH = "push"
    ALREADY_SAVED = "already saved"
    REFUSE = "refuse"


def recovery(unsaved: TerraformState, stored: TerraformState, *, same_backend: bool) -> Recovery:
    """Decide what to do with an unsaved state, given what the backend now holds.

    The CLI lets anything be pushed over an empty state, which would revive destroyed resources.
    """
    if stored.lineage != unsaved.lineage:
        return Recovery.PUSH if same_backend and not stored.populated else Recovery.REFUSE
    if (stored.resources, stored.outputs) == (unsaved.resources, unsaved.outputs):
        return Recovery.ALREADY_SAVED
    return Recovery.PUSH if stored.serial <= unsaved.serial else Recovery.REFUSE
