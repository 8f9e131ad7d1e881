"""Decide which step a run takes next."""

from collections.abc import Collection, Sequence
from enum import Enum, auto

from app.api import Pending
from tasks.terraform.decide.locks import UnfinishedCommand
from tasks.terraform.decide.policy import Permissions, is_ordered, permissions_of
from tasks.terraform.model import kinds, records
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import INIT, History
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace


def needs_apply(allowed: Permissions, state: TerraformState, *, plan_has_changes: bool) -> bool:
    """Whether to apply after a plan. Raises if there is no state and none may be created."""
    if not state.populated and not allowed.create:
        raise WorkspaceError(
            "its state is empty, and spec.managementPolicies does not allow Create. Check the "
            "backend and the external name, or allow Create."
        )
    return plan_has_changes and (allowed.update or not state.populated)


def may_skip_plan(workspace: Workspace, stored: TerraformState) -> bool:
    """Whether any plan would lead to an apply, with nothing in it that must be checked first."""
    allowed = permissions_of(workspace)
    if not (allowed.create and allowed.update) or records.INTERRUPTED in workspace.annotations:
        return False
    if not stored.populated:
        return not workspace.history.has_run
    # A plan with arguments of its own may be meant to find less than the apply would.
    return is_ordered(workspace) and not workspace.spec.for_provider.plan_args


class DeletionStep(Enum):
    """What must happen before a deleted Workspace loses its finalizer."""

    DESTROY = auto()
    PUSH_UNSAVED_STATE = auto()
    """Whoever adopts the orphaned resources must find their latest state."""
    RELEASE_INIT_LOCK = auto()
    """A lock that init left would stop every other init on the backend."""
    NOTHING = auto()


def deletion_step(
    history: History, unfinished: Sequence[UnfinishedCommand], *, destroy: bool
) -> DeletionStep:
    if destroy and history.has_run:
        return DeletionStep.DESTROY
    if any(earlier.record.unsaved for earlier in unfinished):
        return DeletionStep.PUSH_UNSAVED_STATE
    if any(earlier.record.command == INIT for earlier in unfinished):
        return DeletionStep.RELEASE_INIT_LOCK
    return DeletionStep.NOTHING


def is_known_empty(history: History) -> bool:
    """Whether the annotations alone prove that there is nothing to destroy."""
    return history.record is not None and not (history.expects_state or history.interrupted)


def check_unchanged(initial: Workspace, latest: Workspace, own_commands: Collection[str]) -> None:
    """Raise `Pending` if the Workspace was edited, or another replica began a command on it."""
    if _decision_inputs(latest) != _decision_inputs(initial):
        raise Pending("it changed during the run")
    for key, value in latest.annotations.items():
        foreign = records.is_command(key) and key not in own_commands
        if foreign and initial.annotations.get(key) != value:
            raise Pending("another replica is running it")


def _decision_inputs(workspace: Workspace) -> object:
    generation = workspace.metadata["generation"]
    keys = (records.REPLACE, kinds.APPROVAL, kinds.APPROVE, kinds.DEPENDS_ON, kinds.SERVICE_ACCOUNT)
    requests = [workspace.annotations.get(key) for key in keys]
    return generation, workspace.deleting, workspace.paused, workspace.external_name, requests
