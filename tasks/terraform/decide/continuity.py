"""Decide whether the state that we found is the one that this Workspace has been using.

An apply on the wrong state makes everything twice. A destroy on it deletes someone else's
resources, or none while reporting success. So on any doubt the Workspace halts.
"""

from collections.abc import Mapping
from enum import Enum

from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.records import COPY_STATE, FORGET_STATE, History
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
    raise _halt(problem, lineage, can_copy=bool(lineage) and not found.populated)


def check_not_outdated(history: History, found: TerraformState, address: str) -> None:
    """Raise if the backend has changed to one that holds an earlier copy of our state."""
    record = history.record
    if record and record.address != address and history.forget != record.lineage:
        problem = f"this backend holds serial {found.serial} of its state, not {record.serial}"
        if found.lineage == record.lineage and found.serial < record.serial:
            raise _halt(problem, record.lineage, can_copy=True)


def wants_copy(history: History, found: TerraformState, asked: str) -> bool:
    """Whether `asked` is the lineage of our state, and `found` may be overwritten with it."""
    record = history.record
    if not (record and asked and asked == record.lineage):
        return False
    return found.serial < record.serial if found.lineage == asked else not found.populated


def orphans_found(name: str, secrets: Mapping[str, str]) -> Halted:
    """Describe the states that earlier Workspaces left. `secrets` names them by lineage."""
    lineage = next(iter(secrets)) if len(secrets) == 1 else "LINEAGE"
    listed = ", ".join(f"{secret} (lineage {found})" for found, secret in secrets.items())
    return Halted(
        f"halted: an earlier Workspace with the external name {name!r} left its state in {listed}. "
        f"To adopt its resources, set the annotation {COPY_STATE}={lineage}. To create them all "
        f"afresh, set {FORGET_STATE}={lineage}."
    )


def _halt(problem: str, lineage: str, *, can_copy: bool) -> Halted:
    copy = f" If you are moving it, set the annotation {COPY_STATE}={lineage} to copy it here."
    return Halted(
        f"halted: {problem}. Restore the backend settings, the external name or the state."
        f"{copy if can_copy else ''} To go on with the state as it is, set the annotation "
        f"{FORGET_STATE}={lineage or _UNRECORDED}."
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
