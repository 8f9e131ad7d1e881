"""Reconcile one Workspace, from the object as read to its status and its next poll."""

import logging
import time

from tasks.terraform.decide.schedule import poll_interval, seconds_until_poll
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import Postponed, WorkspaceGone
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.apply import plan_and_apply
from tasks.terraform.reconcile.context import open_context
from tasks.terraform.reconcile.delete import delete_workspace
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.settings import TerraformSettings

log = logging.getLogger(__name__)

_POSTPONED_SECONDS = 2


def reconcile_workspace(
    workspace: Workspace, cluster: ClusterClient, settings: TerraformSettings, worker: LocalWorker
) -> float | None:
    """Return the seconds until the next pass, or None if only a change needs one.

    A failure is put in the status and raised as a `WorkspaceError` that holds no secret.
    """
    try:
        return _reconcile(TrackedWorkspace(workspace, cluster), cluster, settings, worker)
    except WorkspaceGone:
        return None
    except Postponed as reason:
        log.info("%s waits: %s", workspace.key.label, reason)
        return _POSTPONED_SECONDS


def _reconcile(
    tracked: TrackedWorkspace,
    cluster: ClusterClient,
    settings: TerraformSettings,
    worker: LocalWorker,
) -> float | None:
    workspace, status = tracked.initial, StatusReporter(tracked, cluster)
    if workspace.paused:
        status.update(conditions.PAUSED)
        return None
    if workspace.deleting and workspace.finalizers != [kinds.FINALIZER]:
        return None  # Either we are done, or something else still needs the resources.
    try:
        interval = None if workspace.deleting else poll_interval(workspace, settings.workspace_poll)
        with open_context(tracked, status, cluster, settings, worker) as ctx:
            if workspace.deleting:
                delete_workspace(ctx)
            else:
                plan_and_apply(ctx)
    except (WorkspaceGone, Postponed):
        raise
    except Exception as error:
        failure = status.redacted(error)
    else:
        jitter = settings.workspace_poll_jitter
        return interval and seconds_until_poll(workspace.uid, time.time(), interval, jitter)
    # Raised out here, so that the unredacted error is not its context in a traceback.
    status.failure(failure)
    raise failure
