"""Reconcile one Workspace, from the object as read to its status and its next poll."""

import time

from app.api import Context, Pending, Requeue
from tasks.terraform.act.transcript import Transcript
from tasks.terraform.decide.schedule import poll_interval, seconds_until_poll
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import Waiting, WorkspaceError, WorkspaceGone
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.apply import plan_and_apply
from tasks.terraform.reconcile.context import open_context
from tasks.terraform.reconcile.delete import delete_workspace
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.settings import TerraformSettings


def reconcile_workspace(
    workspace: Workspace, ctx: Context, settings: TerraformSettings, worker: LocalWorker
) -> Requeue | None:
    """Run one pass. Return when the next is due, or None if only a change needs one.

    A failure is put in the status and raised as a `WorkspaceError` that holds no secret.
    """
    cluster = ClusterClient(ctx.kube, ctx.runtime)
    tracked = TrackedWorkspace(workspace, cluster)
    status = StatusReporter(tracked, cluster)
    transcript = Transcript(ctx.store, workspace, worker.name, status.redactor)
    try:
        if workspace.paused:
            status.update(conditions.PAUSED)
            return None
        if workspace.deleting and workspace.finalizers != [kinds.FINALIZER]:
            return None  # Either we are done, or something else still needs the resources.
        return _reconcile(ctx, tracked, status, transcript, settings, worker)
    except WorkspaceGone:
        transcript.discard()
        return None


def _reconcile(
    ctx: Context,
    tracked: TrackedWorkspace,
    status: StatusReporter,
    transcript: Transcript,
    settings: TerraformSettings,
    worker: LocalWorker,
) -> Requeue | None:
    workspace, interval = tracked.initial, settings.workspace_poll
    try:
        if not workspace.deleting:
            interval = poll_interval(workspace, settings.workspace_poll)
        with open_context(ctx, tracked, status, transcript, settings, worker) as workspace_ctx:
            (delete_workspace if workspace.deleting else plan_and_apply)(workspace_ctx)
    except WorkspaceGone:
        raise
    except Pending as pending:
        transcript.finish(f"Put off: {pending}.")
        raise
    except Waiting as waiting:
        transcript.finish(str(waiting))
        status.update(*waiting.conditions)
        if waiting.needs_person:
            ctx.stall(str(waiting))
        return _next_poll(workspace, interval, settings)
    except Exception as error:
        failure = status.redacted(error)
    else:
        transcript.finish("Done.")
        if workspace.deleting:
            transcript.discard()
        return None if workspace.deleting else _next_poll(workspace, interval, settings)
    transcript.finish(str(failure), failed=True)
    # Raised out here, so that the unredacted error is not its context in a traceback.
    status.failure(failure, ctx)
    # The cause is the Event's text, which may be shorter. The engine looks for it there.
    raise failure from WorkspaceError(failure.event_message)


def _next_poll(workspace: Workspace, interval: float, settings: TerraformSettings) -> Requeue:
    jitter = settings.workspace_poll_jitter
    return Requeue(seconds_until_poll(workspace.uid, time.time(), interval, jitter))
