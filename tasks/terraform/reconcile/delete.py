"""Delete a Workspace. Every step can be repeated, and only an approval needs a plan to succeed.

The finalizer goes last, and only once the state is known to track nothing.
"""

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.destroy import delete_cli_workspace, destroy_resources, remove_empty_state
from tasks.terraform.act.state.claims import StateTaken
from tasks.terraform.act.state.move import copy_if_moved
from tasks.terraform.decide.continuity import check_no_create_pending
from tasks.terraform.decide.interruptions import describe
from tasks.terraform.decide.order import check_no_dependents
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.decide.steps import DeletionStep, deletion_step, is_known_empty
from tasks.terraform.model import conditions, records
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.reconcile.approval import require_approval
from tasks.terraform.reconcile.connect import connect
from tasks.terraform.reconcile.context import WorkspaceContext


def delete_workspace(ctx: WorkspaceContext) -> None:
    allowed = permissions_of(ctx.workspace)
    match deletion_step(allowed, ctx.history, ctx.journal.unfinished):
        case DeletionStep.DESTROY:
            _check_no_dependents(ctx)
            _connect_and_destroy(ctx)
        case DeletionStep.PUSH_UNSAVED_STATE:
            connect(ctx).push_unsaved()
        case DeletionStep.RELEASE_INIT_LOCK:
            _release_init_lock(ctx)
    if allowed.destroy:
        if ctx.journal.unfinished:
            ctx.journal.release_lease(ctx.cli.supplied)
        remove_empty_state(ctx.cli.supplied, ctx.cluster)
        _check_nothing_untracked(ctx)
    ctx.claims.release(ctx.annotations.tracked.latest)
    ctx.previous.forget()
    ctx.approvals.withdraw()
    ctx.annotations.finish_deletion()
    if allowed.destroy or not ctx.cli.workdir.state_files():
        ctx.cli.workdir.remove()


def _check_no_dependents(ctx: WorkspaceContext) -> None:
    if not is_known_empty(ctx.history):
        check_no_dependents(ctx.workspace, ctx.cluster.workspaces(ctx.workspace.raw["apiVersion"]))


def _connect_and_destroy(ctx: WorkspaceContext) -> None:
    # Until there is a record, Ready may be the only evidence that there is a state.
    if ctx.history.record:
        ctx.status.update(conditions.DELETING)
    check_no_create_pending(ctx.workspace)
    try:
        target = connect(ctx)
    except WorkspaceError:
        if is_known_empty(ctx.history):
            return  # The module is broken, but there is nothing to destroy.
        raise
    _destroy(ctx, target)


def _destroy(ctx: WorkspaceContext, target: CliWorkspace) -> None:
    ctx.status.step = "delete"
    target.push_unsaved()
    if ctx.journal.unfinished and (place := target.prepared.backend.own_secret):
        ctx.journal.release_lease(place)  # Or the read would fail, if there is no state yet.
    state = target.read()
    if copy_if_moved(target, state):
        state = target.read()
    try:
        target.adopt(state)
    except StateTaken:
        if ctx.history.expects_state or ctx.history.interrupted:
            raise
        return  # It never owned the state, so the resources are not its to destroy.
    ctx.journal.account_for_interruptions(state)
    ctx.status.update(conditions.DELETING)
    # After a crashed run, an empty state may only be one that its apply has yet to write.
    if state.populated or ctx.journal.unfinished:
        destroy_resources(target, _destroy_command(ctx, target))
        ctx.journal.clear_unfinished()
        ctx.status.event("DeletedExternalResource", f"Destroyed on {ctx.replica}.")
    _check_nothing_untracked(ctx)
    delete_cli_workspace(target)


def _destroy_command(ctx: WorkspaceContext, target: CliWorkspace) -> Command:
    if not ctx.approvals.enabled:
        extra = ctx.workspace.spec.for_provider.destroy_args
        return commands.destroy(target.prepared.variables, extra)
    plan = target.plan(["-destroy", *target.split_arguments("destroy")[0]])
    target.adopt(plan.state)
    require_approval(ctx, target, plan)
    return target.apply_saved("destroy")


def _check_nothing_untracked(ctx: WorkspaceContext) -> None:
    """Keep the object while it is the only record of resources that a destroy cannot reach."""
    found = records.read_interruption(ctx.annotations.tracked.latest.annotations)
    if found and found.untracked:
        raise Halted(f"halted: its state is destroyed, but more may be left. {describe(found)}")


def _release_init_lock(ctx: WorkspaceContext) -> None:
    """Run init again, which releases the lock of an earlier init that is proved dead."""
    try:
        connect(ctx)
    except WorkspaceError:
        ctx.status.warning("PossibleStateLock", "Its failed init may have left a state lock.")
