"""Reconcile one Workspace, from the object as read to its status and its next poll."""

import time
from contextlib import suppress

from app.api import Context, KubeError, Pending, Requeue
from tasks.terraform.act.approvals import Approvals
from tasks.terraform.act.deadline import OVERTIME_SECONDS
from tasks.terraform.act.prepare import invalidate
from tasks.terraform.act.recorder import Recorder
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state.journal import StateLocked
from tasks.terraform.act.workdir import lock_workdir
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.schedule import poll_interval, seconds_until_poll
from tasks.terraform.model import conditions, kinds, records
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import Waiting, WorkspaceError, WorkspaceGone
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.apply import plan_and_apply
from tasks.terraform.reconcile.delete import delete_workspace
from tasks.terraform.report import metrics
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.report.writer import WorkspaceWriter
from tasks.terraform.worker import LocalWorker


def reconcile_workspace(workspace: Workspace, ctx: Context, worker: LocalWorker) -> Requeue | None:
    """Run once. Return when the next run is due, or None if only a change needs one.

    A failure is put in the status and raised as a `WorkspaceError` that holds no secret.
    """
    status = StatusReporter(WorkspaceWriter(workspace, Cluster(ctx.kube, ctx.runtime)))
    recorder = Recorder(ctx.runtime, workspace, status.redactor)
    api_version = workspace.raw["apiVersion"]
    uninstalled = workspace.deleting and ctx.kube.is_uninstalled(api_version, kinds.WORKSPACE)
    metrics.began_run(workspace)
    try:
        if workspace.paused and not uninstalled:
            status.update(conditions.PAUSED)
            return None
        if workspace.deleting and workspace.finalizers != [kinds.FINALIZER]:
            return None  # Either we are done, or something else still needs the resources.
        return _report(ctx, status, recorder, worker, uninstalled)
    except WorkspaceGone:
        recorder.finish("The Workspace has gone.")
        return None


def _report(
    ctx: Context,
    status: StatusReporter,
    recorder: Recorder,
    worker: LocalWorker,
    uninstalled: bool,
) -> Requeue | None:
    """Run, and report how that ended."""
    workspace, settings = status.writer.initial, worker.settings
    interval, lock = settings.workspace_poll, None
    stale_after_seconds = settings.workspace_timeout + OVERTIME_SECONDS
    try:
        if not workspace.deleting:
            interval = poll_interval(workspace, settings.workspace_poll)
        with lock_workdir(settings.xp_tf_dir, workspace.uid, stale_after_seconds) as workdir:
            run = WorkspaceRun(status, workdir, worker, ctx, recorder)
            _run(run, Approvals(run, ctx, recorder), uninstalled)
    except WorkspaceGone:
        raise
    except Pending as pending:
        recorder.finish(f"Put off: {pending}.")
        raise
    except Waiting as waiting:
        recorder.finish(str(waiting))
        status.writer.annotate({records.LOCKED: None})
        status.update(*waiting.conditions)
        if waiting.needs_person:
            ctx.stall(str(waiting))
        return _next_poll(workspace, interval, worker)
    except Exception as error:
        failure = status.redacted(error)
        lock = error.lock_id if isinstance(error, StateLocked) else None
    else:
        recorder.finish("Done.", settled=True)
        if workspace.deleting:
            metrics.deleted(workspace)
            return None
        status.writer.annotate({records.LOCKED: None})
        return _next_poll(workspace, interval, worker)
    recorder.finish(str(failure), failed=True)
    with suppress(KubeError):  # The failure itself says more.
        status.writer.annotate({records.LOCKED: lock})
    # Raised out here, so that the unredacted error is not its context in a traceback.
    status.failure(failure, ctx)
    # The cause is the Event's text, which may be shorter. The engine looks for it there.
    raise failure from WorkspaceError(failure.event_message)


def _run(run: WorkspaceRun, approvals: Approvals, uninstalled: bool) -> None:
    run.journal.recover_local_command()
    run.journal.check_earlier_commands()
    try:
        if run.workspace.deleting:
            delete_workspace(run, approvals, uninstalled=uninstalled)
        else:
            plan_and_apply(run, approvals)
    except CommandFailed as failure:
        if failure.wants_init:
            invalidate(run.workdir)
        raise


def _next_poll(workspace: Workspace, interval: float, worker: LocalWorker) -> Requeue:
    jitter = worker.settings.workspace_poll_jitter
    return Requeue(seconds_until_poll(workspace.uid, time.time(), interval, jitter))
