"""Reconcile one Workspace, from the object as read to its status and its next poll."""

import time

from app.api import Context, Pending, Requeue
from tasks.terraform.decide.schedule import poll_interval, seconds_until_poll
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import WorkspaceError, WorkspaceGone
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
    try:
        return _reconcile(workspace, ctx, settings, worker)
    except WorkspaceGone:
        return None


def _reconcile(
    workspace: Workspace, ctx: Context, settings: TerraformSettings, worker: LocalWorker
) -> Requeue | None:
    cluster = ClusterClient(ctx.kube, ctx.runtime)
    tracked = TrackedWorkspace(workspace, cluster)
    status = StatusReporter(tracked, cluster)
    if workspace.paused:
        status.update(conditions.PAUSED)
        return None
    if workspace.deleting and workspace.finalizers != [kinds.FINALIZER]:
        return None  # Either we are done, or something else still needs the resources.
    try:
        interval = None if workspace.deleting else poll_interval(workspace, settings.workspace_poll)
        with open_context(
            tracked, status, cluster, settings, worker, verify=ctx.verify
        ) as workspace_ctx:
            if workspace.deleting:
                delete_workspace(workspace_ctx)
            else:
                plan_and_apply(workspace_ctx)
    except (WorkspaceGone, Pending):
        raise
    except Exception as error:
        failure = status.redacted(error)
    else:
        if interval is None:
            return None
        jitter = settings.workspace_poll_jitter
        return Requeue(
            interval and seconds_until_poll(workspace.uid, time.time(), interval, jitter)
        )
    # Raised out here, so that the unredacted error is not its context in a traceback.
    status.failure(failure, ctx)
    # The cause is the Event's text, which may be shorter. The engine looks for it there.
    raise failure from WorkspaceError(failure.event_message)
