"""Make a Workspace's resources match its module, as far as its policies allow."""

from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.decide.continuity import check_no_create_pending
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.decide.steps import needs_apply
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.state import TerraformState
from tasks.terraform.reconcile.connect import connect
from tasks.terraform.reconcile.context import WorkspaceContext
from tasks.terraform.report.outputs import plain_outputs, publish_connection_secret


def plan_and_apply(ctx: WorkspaceContext) -> None:
    allowed = permissions_of(ctx.workspace)
    check_no_create_pending(ctx.workspace)
    ctx.annotations.write_if_unchanged({kinds.EXTERNAL_NAME: ctx.workspace.external_name})
    target = connect(ctx)

    ctx.status.step = "observe"
    target.push_unsaved()
    if allowed.create and allowed.update and _is_new(ctx, target):
        # Any plan would lead to an apply, and there is no earlier state to mistake.
        target.adopt(None)
        state, changed = TerraformState(), True
    else:
        state, changed = target.plan()
        ctx.journal.clear_harmless_unfinished()
        target.adopt(state)
        ctx.journal.clear_unfinished()
    if needs_apply(allowed, state, plan_has_changes=changed):
        state, changed = _apply(ctx, target, creating=not state.populated), False
    _publish(ctx, target, state, up_to_date=not changed)


def _is_new(ctx: WorkspaceContext, target: CliWorkspace) -> bool:
    if ctx.history.has_run or ctx.journal.unfinished:
        return False
    return not (target.read_from_secret() or TerraformState()).populated


def _apply(ctx: WorkspaceContext, target: CliWorkspace, *, creating: bool) -> TerraformState:
    ctx.status.step = "create" if creating else "update"
    if creating:
        ctx.status.update(conditions.CREATING)
    state = target.apply()
    reason = "CreatedExternalResource" if creating else "UpdatedExternalResource"
    ctx.status.event(reason, f"Applied on {ctx.replica}.")
    return state


def _publish(
    ctx: WorkspaceContext, target: CliWorkspace, state: TerraformState, *, up_to_date: bool
) -> None:
    # The Secret goes first, so that whoever waits for Ready finds it.
    publish_connection_secret(ctx.workspace, state.outputs, ctx.cluster)
    observed = {"checksum": target.prepared.revision, "outputs": plain_outputs(state.outputs)}
    ready = [conditions.AVAILABLE] if up_to_date else []
    ctx.status.update(*ready, conditions.SYNCED, at_provider=observed)
