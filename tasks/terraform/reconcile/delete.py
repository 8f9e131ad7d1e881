"""Delete a Workspace. Every step can be repeated, and only an approval needs a plan to succeed.

The finalizer goes last, and only once the state is known to track nothing, or is meant to stay.
"""

from tasks.terraform.act.approvals import Approvals
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.destroy import delete_state, destroy_resources, discard_if_empty
from tasks.terraform.act.kept_inputs import KeptInputs
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state import previous
from tasks.terraform.act.state.claims import StateTaken
from tasks.terraform.act.state.move import check_stored, copy_if_moved, push_unsaved
from tasks.terraform.decide.continuity import check_no_create_pending, destroy_after_restore
from tasks.terraform.decide.interruptions import describe
from tasks.terraform.decide.order import check_no_dependents
from tasks.terraform.decide.policy import contradicts_orphan, permissions_of
from tasks.terraform.decide.steps import DeletionStep, deletion_step, is_known_empty
from tasks.terraform.model import conditions, records
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.reconcile.approval import require_approval
from tasks.terraform.reconcile.connect import connect


def delete_workspace(run: WorkspaceRun, approvals: Approvals, *, uninstalled: bool) -> None:
    """An object that goes because its CRD is `uninstalled` carries no order to destroy."""
    destroy = not uninstalled and permissions_of(run.workspace).destroy
    match deletion_step(run.history, run.journal.unfinished, destroy=destroy):
        case DeletionStep.DESTROY:
            _connect_and_destroy(run, approvals)
        case DeletionStep.PUSH_UNSAVED_STATE:
            push_unsaved(connect(run))
        case DeletionStep.RELEASE_INIT_LOCK:
            _release_init_lock(run)
    if destroy:
        if run.journal.unfinished:
            run.journal.release_lease(run.supplied.place)
        discard_if_empty(run.supplied)
        _check_nothing_untracked(run)
    state_stays = not destroy and (run.history.expects_state or run.history.interrupted)
    if state_stays:
        run.claims.leave(run.workspace)
    else:
        run.claims.release(run.writer.latest)
    KeptInputs(run).discard(state_stays=state_stays)
    previous.forget(run)
    approvals.withdraw()
    run.writer.finish_deletion()
    if destroy or not run.workdir.state_files():
        run.workdir.remove()


def _connect_and_destroy(run: WorkspaceRun, approvals: Approvals) -> None:
    workspace = run.workspace
    if doubt := destroy_after_restore(workspace):
        run.await_administrator(doubt)
    if not is_known_empty(run.history):
        check_no_dependents(workspace, run.cluster.workspaces(workspace.raw["apiVersion"]))
    # Until there is a record, Ready may be the only evidence that there is a state.
    if run.history.record:
        run.status.update(conditions.DELETING)
    check_no_create_pending(workspace)
    try:
        target = connect(run)
    except WorkspaceError:
        if is_known_empty(run.history):
            return  # The module is broken, but there is nothing to destroy.
        raise
    _destroy(target, approvals)


def _destroy(target: CliWorkspace, approvals: Approvals) -> None:
    run = target.run
    run.status.step = "delete"
    push_unsaved(target)
    if run.journal.unfinished and (place := target.backend.own_secret):
        run.journal.release_lease(place)  # Or the read would fail, if there is no state yet.
    check_stored(target)
    state = target.read()
    if copy_if_moved(target, state):
        state = target.read()
    try:
        target.adopt(state)
    except StateTaken:
        if run.history.expects_state or run.history.interrupted:
            raise
        return  # It never owned the state, so the resources are not its to destroy.
    run.journal.account_for_interruptions(state)
    run.status.update(conditions.DELETING)
    # After a crashed command, an empty state may only be one that its apply has yet to write.
    if state.populated or run.journal.unfinished:
        destroy_resources(target, _destroy_command(target, approvals))
        run.journal.clear_unfinished()
        run.journal.check_earlier_commands()  # The destroy itself may have failed to unlock.
        run.writer.event("DeletedExternalResource", f"Destroyed on {run.worker.name}. {run.brief}")
    _check_nothing_untracked(run)
    delete_state(target)


def _destroy_command(target: CliWorkspace, approvals: Approvals) -> Command:
    if approvals.enabled or contradicts_orphan(target.run.workspace):
        plan = target.plan(["-destroy", *target.split_arguments("destroy")[0]])
        target.adopt(plan.state)
        require_approval(target, approvals, plan, target.read_plan(plan))
        if target.saves_plans:
            return target.apply_saved("destroy")
    return commands.destroy(target.module.variables, target.module.inputs.parameters.destroy_args)


def _check_nothing_untracked(run: WorkspaceRun) -> None:
    """Keep the object while it is the only record of resources that a destroy cannot reach."""
    if found := records.read_interruption(run.writer.latest.annotations):
        raise Halted(f"halted: its state is destroyed, but more may be left. {describe(found)}")


def _release_init_lock(run: WorkspaceRun) -> None:
    """Run init again, which releases the lock of an earlier init that is proved dead."""
    try:
        connect(run)
    except WorkspaceError:
        run.writer.warn("PossibleStateLock", "Its failed init may have left a state lock.")
