"""Make a Workspace's resources match its module, as far as its policies allow."""

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli_workspace import CliWorkspace, Plan
from tasks.terraform.act.state.move import adopt_orphan, copy_if_moved
from tasks.terraform.decide import replacement
from tasks.terraform.decide.continuity import check_no_create_pending
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.decide.steps import needs_apply
from tasks.terraform.model import conditions, kinds, records
from tasks.terraform.model.cli_output import completed_creations, plan_summary, totals
from tasks.terraform.model.diagnostics import Finished
from tasks.terraform.model.errors import Waiting
from tasks.terraform.model.records import Replacement
from tasks.terraform.model.state import TerraformState, state_in_secret
from tasks.terraform.reconcile.approval import require_approval
from tasks.terraform.reconcile.connect import connect
from tasks.terraform.reconcile.context import WorkspaceContext
from tasks.terraform.report.outputs import plain_outputs, publish_connection_secret


def plan_and_apply(ctx: WorkspaceContext) -> None:
    allowed = permissions_of(ctx.workspace)
    check_no_create_pending(ctx.workspace)
    ctx.annotations.write_if_unchanged({kinds.EXTERNAL_NAME: ctx.workspace.external_name})
    ctx.check_dependencies()
    target = connect(ctx)

    ctx.status.step = "observe"
    target.push_unsaved()
    if allowed.create and target.prepared.is_supplied and _blank_state(ctx, target):
        adopt_orphan(target)
    replacing = _pending_replacements(ctx, target) if allowed.update else []
    may_skip_plan = not (ctx.journal.may_have_left_a_lock or ctx.approvals.enabled)
    if may_skip_plan and allowed.create and allowed.update and (blank := _blank_state(ctx, target)):
        # Any plan would lead to an apply, and there is no earlier state to mistake.
        target.adopt(blank)
        plan = Plan(blank, has_changes=True)
    else:
        plan = _plan(ctx, target, [*ctx.workspace.spec.for_provider.plan_args, *replacing])
    if needs_apply(allowed, plan.state, plan_has_changes=plan.has_changes):
        plan = _apply(ctx, target, plan, replacing)
    elif plan.has_changes:
        ctx.status.found_changes("Drifted", plan_summary(plan.printed))
    ctx.approvals.withdraw()
    _publish(ctx, target, plan.state, up_to_date=not plan.has_changes)


def _blank_state(ctx: WorkspaceContext, target: CliWorkspace) -> TerraformState | None:
    """Return the state of a new Workspace, if it is known to be empty without a launch."""
    place = target.prepared.backend.own_secret
    if ctx.history.has_run or place is None:
        return None
    secret = ctx.cluster.get(place.key)
    found = state_in_secret(secret) if secret else TerraformState()
    return found if found and not found.populated else None


def _plan(ctx: WorkspaceContext, target: CliWorkspace, arguments: list[str]) -> Plan:
    """Plan, and check that the state is this Workspace's own."""
    plan = target.plan(arguments)
    ctx.journal.clear_harmless_unfinished()
    ctx.annotations.write({records.UNLOCK: None})  # The plan has had the lock.
    if copy_if_moved(target, plan.state):
        plan = target.plan(arguments)
    target.adopt(plan.state)
    ctx.journal.account_for_interruptions(plan.state)
    ctx.journal.clear_unfinished()
    if plan.has_changes:
        ctx.status.found_changes("ChangesPending", plan_summary(plan.printed))
    else:
        ctx.status.found_no_changes()
    return plan


def _pending_replacements(ctx: WorkspaceContext, target: CliWorkspace) -> list[str]:
    """Return the arguments that replace what `reconfleet.io/replace` still asks for."""
    request = ctx.workspace.annotations.get(records.REPLACE, "")
    if not request:
        ctx.annotations.write({records.REPLACED: None})
        return []
    record = records.read_replacement(ctx.workspace.annotations)
    if replacement.is_done(request, record):
        return []
    if not ctx.history.expects_state or ctx.history.record is None:
        # The request came with the manifest, so it was meant for an earlier object of this name.
        ctx.annotations.write({records.REPLACED: Replacement(request=request).annotation()})
        return []
    state = target.read()
    if state.lineage != ctx.history.record.lineage:
        return []  # It is about to halt, or to take another state.
    if record:
        runs = (earlier.run for earlier in ctx.journal.unfinished)
        created = {address for run in runs for address, id_ in run.created.items() if id_}
        record = replacement.without(record, created)
    record = replacement.progress(request, record, state.ids)
    ctx.annotations.write_if_unchanged({records.REPLACED: record.annotation()})
    return [f"-replace={address}" for address in record.pending]


def _replaced(ctx: WorkspaceContext, finished: Finished) -> dict[str, str]:
    """Return the annotation that says how far an apply got with the replacements."""
    record = records.read_replacement(ctx.annotations.tracked.latest.annotations)
    if record is None:
        return {}
    printed = finished.stdout.decode(errors="replace")
    done = record.pending if finished.code == 0 else completed_creations(printed)
    return {records.REPLACED: replacement.without(record, done).annotation()}


def _apply(ctx: WorkspaceContext, target: CliWorkspace, plan: Plan, replacing: list[str]) -> Plan:
    """Apply, and return what a plan would then find."""
    creating = not plan.state.populated
    extra = [*ctx.workspace.spec.for_provider.apply_args, *replacing]
    command = commands.apply(target.prepared.variables, extra)
    # Another Workspace may be about to fill the same empty state. A saved plan then goes stale.
    contested = creating and target.saves_plans and not target.prepared.backend.own_secret
    if contested or ctx.approvals.enabled:
        arguments = [*target.split_arguments("apply")[0], *replacing]
        if plan.arguments != arguments:
            plan = _plan(ctx, target, arguments)
        if not plan.has_changes:
            return plan
        command = target.apply_saved("apply")
    if ctx.approvals.enabled:
        try:
            require_approval(ctx, target, plan)
        except Waiting:
            if not creating:  # What reads the outputs must not suffer from the wait.
                publish_connection_secret(ctx.workspace, plan.state.outputs, ctx.cluster)
            raise
    # Again, now that our state is on record: either a dependency's destroy sees that, or we see it.
    ctx.check_dependencies()
    ctx.status.step = "create" if creating else "update"
    if creating:
        ctx.status.update(conditions.CREATING)
    state, printed = target.apply(command, lambda end: _replaced(ctx, end) if replacing else {})
    ctx.status.applied(totals(printed))
    reason = "CreatedExternalResource" if creating else "UpdatedExternalResource"
    ctx.status.event(reason, f"Applied on {ctx.replica}.")
    return Plan(state, has_changes=False)


def _publish(
    ctx: WorkspaceContext, target: CliWorkspace, state: TerraformState, *, up_to_date: bool
) -> None:
    # The Secret goes first, so that whoever waits for Ready finds it.
    publish_connection_secret(ctx.workspace, state.outputs, ctx.cluster)
    observed = {"checksum": target.prepared.revision, "outputs": plain_outputs(state.outputs)}
    ready = [conditions.AVAILABLE] if up_to_date else []
    ctx.status.update(*ready, conditions.SYNCED, at_provider=observed)
