"""Make a Workspace's resources match its module, as far as its policies allow."""

from functools import cache

from app.api import Key
from tasks.terraform.act.approvals import Approvals
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.plan_file import changed_outside
from tasks.terraform.act.cli_workspace import CliWorkspace, Plan
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state.move import adopt_orphan, check_stored, copy_if_moved, push_unsaved
from tasks.terraform.decide import interruptions, order, replacement
from tasks.terraform.decide.continuity import check_no_create_pending
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.decide.steps import may_skip_plan, needs_apply
from tasks.terraform.model import conditions, kinds, records
from tasks.terraform.model.cli_output import completed_creations, may_delete, plan_summary, totals
from tasks.terraform.model.diagnostics import Finished
from tasks.terraform.model.errors import Halted, Waiting
from tasks.terraform.model.records import Replacement
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.read.sources.address import followed_by
from tasks.terraform.reconcile.approval import require_approval
from tasks.terraform.reconcile.connect import connect
from tasks.terraform.report import metrics
from tasks.terraform.report.outputs import plain_outputs, publish_connection_secret


def plan_and_apply(run: WorkspaceRun, approvals: Approvals) -> None:
    workspace, allowed = run.workspace, permissions_of(run.workspace)
    check_no_create_pending(workspace)
    run.writer.annotate_if_unchanged(
        {kinds.EXTERNAL_NAME: workspace.external_name, records.OBSOLETE_GUARD: None}
    )
    _check_dependencies(run)
    target = connect(run)

    run.status.step = "observe"
    push_unsaved(target)
    is_first = allowed.create and not run.history.has_run
    if is_first and target.backend.is_supplied and not target.read().populated:
        adopt_orphan(target)
    stored = check_stored(target)
    replacing = _pending_replacements(target) if allowed.update else []
    must_plan = approvals.enabled or run.journal.may_have_left_a_lock
    if stored and not must_plan and may_skip_plan(run.writer.latest, stored):
        target.adopt(stored)
        plan = _apply(target, stored, _unplanned_apply(target, replacing), replacing)
    else:
        plan = _plan(target, [*workspace.spec.for_provider.plan_args, *replacing])
        if needs_apply(allowed, plan.state, plan_has_changes=plan.has_changes):
            drifted = _drifted(target, plan)
            plan = _apply_plan(target, approvals, plan, replacing)
            if drifted:
                run.status.reverted_drift(drifted)
        elif plan.has_changes:
            run.status.found_drift(plan_summary(plan.printed))
    _publish(target, plan.state, up_to_date=not plan.has_changes)
    approvals.withdraw()


def _check_dependencies(run: WorkspaceRun, to_apply: str = "") -> None:
    """Raise `Waiting` unless its dependencies let it run, or let it apply that revision."""

    @cache
    def lookup(key: Key) -> Workspace | None:
        found = run.cluster.get(key)
        return Workspace(found) if found else None

    behind = [
        key
        for key in run.workspace.dependencies
        if to_apply and (found := lookup(key)) and found.revision != to_apply
        if followed_by(found) == followed_by(run.workspace)
    ]
    assert run.engine is not None
    for key in behind:
        run.engine.enqueue(key)  # Otherwise it would see the new commit only at its next poll.
    order.check_dependencies(run.workspace, lookup, applying=bool(to_apply), behind=behind)


def _plan(target: CliWorkspace, arguments: list[str]) -> Plan:
    """Plan, and check that the state is this Workspace's own."""
    run, plan = target.run, target.plan(arguments)
    run.journal.clear_harmless_unfinished()
    run.writer.annotate({records.UNLOCK: None})  # The plan has had the lock.
    if copy_if_moved(target, plan.state):
        plan = target.plan(arguments)
    target.adopt(plan.state)
    run.journal.account_for_interruptions(plan.state)
    run.journal.clear_unfinished()
    if plan.has_changes:
        run.status.found_changes("ChangesPending", plan_summary(plan.printed))
        return plan
    run.status.found_no_changes()
    interruption = records.read_interruption(run.writer.latest.annotations)
    if interruptions.is_settled(interruption, run.workspace):
        run.writer.annotate({records.INTERRUPTED: None})
    return plan


def _drifted(target: CliWorkspace, plan: Plan) -> list[str]:
    """List the resources that a plan changes because something else has changed them."""
    workspace = target.run.workspace
    if workspace.is_edited or workspace.revision != target.module.revision:
        return []
    return [found for found in changed_outside(target.run.workdir) if f"# {found} " in plan.printed]


def _pending_replacements(target: CliWorkspace) -> list[str]:
    """Return the arguments that replace what `reconfleet.io/replace` still asks for."""
    run = target.run
    request = run.workspace.annotations.get(records.REPLACE, "")
    if not request:
        run.writer.annotate({records.REPLACED: None})
        return []
    record = records.read_replacement(run.workspace.annotations)
    if replacement.is_done(request, record):
        return []
    if not run.history.expects_state or run.history.record is None:
        # The request came with the manifest, so it was meant for an earlier object of this name.
        run.writer.annotate({records.REPLACED: Replacement(request=request).annotation()})
        return []
    state = target.read()
    if state.lineage != run.history.record.lineage:
        return []  # It is about to halt, or to take another state.
    if record:
        seen = (
            item for earlier in run.journal.unfinished for item in earlier.record.created.items()
        )
        record = replacement.without(record, {address for address, id_ in seen if id_})
    record = replacement.progress(request, record, state.ids)
    run.writer.annotate_if_unchanged({records.REPLACED: record.annotation()})
    return [f"-replace={address}" for address in record.pending]


def _replaced(run: WorkspaceRun, finished: Finished) -> dict[str, str]:
    """Return the annotation that says how far an apply got with the replacements."""
    record = records.read_replacement(run.writer.latest.annotations)
    if record is None:
        return {}
    printed = finished.stdout.decode(errors="replace")
    done = record.pending if finished.code == 0 else completed_creations(printed)
    return {records.REPLACED: replacement.without(record, done).annotation()}


def _unplanned_apply(target: CliWorkspace, replacing: list[str]) -> commands.Command:
    extra = [*target.module.inputs.parameters.apply_args, *replacing]
    return commands.apply(target.module.variables, extra)


def _apply_plan(
    target: CliWorkspace, approvals: Approvals, plan: Plan, replacing: list[str]
) -> Plan:
    """Carry out the very plan that has been checked. It goes stale if the state changes."""
    run, arguments = target.run, [*target.split_arguments("apply")[0], *replacing]
    if plan.arguments != arguments and not (plan := _plan(target, arguments)).has_changes:
        return plan
    interruption = records.read_interruption(run.writer.latest.annotations)
    if approvals.enabled or interruption or may_delete(plan.printed):
        content = target.read_plan(plan)
        try:
            interruptions.check_nothing_made_twice(interruption, content)
            require_approval(target, approvals, plan, content)
        except (Halted, Waiting):
            if plan.state.populated:  # What reads the outputs must not suffer from the wait.
                publish_connection_secret(run.workspace, plan.state.outputs, run.cluster)
            raise
    saved = target.saves_plans
    command = target.apply_saved("apply") if saved else _unplanned_apply(target, replacing)
    return _apply(target, plan.state, command, replacing)


def _apply(
    target: CliWorkspace, before: TerraformState, command: commands.Command, replacing: list[str]
) -> Plan:
    """Apply, and return what a plan would then find."""
    run, creating = target.run, not before.populated
    # Again, now that our state is on record: either a dependency's destroy sees that, or we see it.
    _check_dependencies(run, to_apply=target.module.revision)
    run.status.step = "create" if creating else "update"
    if creating:
        run.status.update(conditions.CREATING)
    after, printed = target.apply(command, lambda end: _replaced(run, end) if replacing else {})
    if after == before:
        run.status.found_no_changes()
    else:
        run.status.applied(totals(printed))
        reason = "CreatedExternalResource" if creating else "UpdatedExternalResource"
        run.writer.event(reason, f"Applied on {run.worker.name}. {run.brief}")
    return Plan(after, has_changes=False)


def _publish(target: CliWorkspace, state: TerraformState, *, up_to_date: bool) -> None:
    run = target.run
    # The Secret goes first, so that whoever waits for Ready finds it.
    publish_connection_secret(run.workspace, state.outputs, run.writer.cluster)
    observed = {"checksum": target.module.revision, "outputs": plain_outputs(state.outputs)}
    ready = [conditions.AVAILABLE] if up_to_date else []
    run.status.update(*ready, conditions.SYNCED, at_provider=observed)
    if up_to_date:
        metrics.found_up_to_date(run.workspace)
