"""One pass over a Workspace, from the object as read to its status and its next poll."""

import logging
import time
import traceback

from app.core.errors import FleetError
from tasks.terraform.act.cli.binary import find_binary
from tasks.terraform.act.deadline import OVERTIME_SECONDS, Clock
from tasks.terraform.act.prepare import INIT_NOTE, MODULE_NOTE, Site
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.claims import Claims
from tasks.terraform.act.state.journal import Journal
from tasks.terraform.act.workdir import hold
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.decide.schedule import seconds_until_poll
from tasks.terraform.engine.client import Cluster
from tasks.terraform.engine.tracked import Subject
from tasks.terraform.engine.worker import Replica
from tasks.terraform.model import conditions, kinds, limits
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import Gone, Postponed, WorkspaceError
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.apply import converge
from tasks.terraform.reconcile.context import Progress, Visit
from tasks.terraform.reconcile.delete import tear_down
from tasks.terraform.settings import TerraformSettings

log = logging.getLogger(__name__)

_POSTPONED_SECONDS = 2


def reconcile_workspace(
    workspace: Workspace,
    cluster: Cluster,
    settings: TerraformSettings,
    replica: Replica,
) -> float | None:
    """Return the seconds until the next pass, or None if only a change needs one.

    A failure is put in the status and raised as a `WorkspaceError` that holds no secret.
    """
    try:
        return _reconcile(Subject(workspace, cluster), cluster, settings, replica)
    except Gone:
        return None
    except Postponed as reason:
        log.info("%s waits: %s", workspace.name, reason)
        return _POSTPONED_SECONDS


def _reconcile(
    subject: Subject, cluster: Cluster, settings: TerraformSettings, replica: Replica
) -> float | None:
    workspace, redactor, progress = subject.first, Redactor(), Progress()
    if workspace.paused:
        subject.report(conditions.PAUSED)
        return None
    if workspace.deleting and workspace.finalizers != [kinds.FINALIZER]:
        return None  # Either we are done, or something else still needs the resources.
    try:
        interval = None if workspace.deleting else workspace.poll_seconds(settings.workspace_poll)
        _visit(subject, cluster, settings, replica, redactor, progress)
    except (Gone, Postponed):
        raise
    except WorkspaceError as error:
        cause, event = str(error), error.event_message
    except (FleetError, OSError) as error:
        cause = event = str(error)
    except Exception as error:
        log.error("%s", redactor(traceback.format_exc()))
        cause = event = f"{type(error).__name__}: {error}"
    else:
        jitter = settings.workspace_poll_jitter
        return interval and seconds_until_poll(workspace.uid, time.time(), interval, jitter)
    # Raised out here, so that the unredacted error is not its context in a traceback.
    message = f"{progress.step} failed: {_shorten(redactor(cause))}"
    subject.report(conditions.failed(message))
    subject.warn(progress.event_reason, f"{progress.step} failed: {_shorten(redactor(event))}")
    raise WorkspaceError(message)


def _visit(
    subject: Subject,
    cluster: Cluster,
    settings: TerraformSettings,
    replica: Replica,
    redactor: Redactor,
    progress: Progress,
) -> None:
    workspace, namespace = subject.first, replica.state_namespace
    patience_seconds = settings.workspace_timeout + OVERTIME_SECONDS
    with hold(settings.xp_tf_dir, workspace.uid, patience_seconds) as workdir:
        journal = Journal(subject, workdir, cluster, replica)
        journal.recover_local_run()
        journal.review()
        site = Site(
            label=str(workspace.name),
            workdir=workdir,
            binary=find_binary(settings.terraform_binary),
            clock=Clock(settings.workspace_timeout, replica.drain_seconds, replica.stopping),
            redactor=redactor,
            supplied=supplied_secret(workspace.identity, namespace, workspace.external_name),
            allow_local_state=settings.workspace_allow_local_state,
        )
        claims = Claims(cluster, namespace)
        visit = Visit(subject, site, journal, claims, cluster, replica.name, progress)
        try:
            tear_down(visit) if workspace.deleting else converge(visit)
        except CommandFailed as failure:
            if failure.wants_init:
                workdir.forget(INIT_NOTE)
                workdir.forget(MODULE_NOTE)
            raise


def _shorten(text: str) -> str:
    """Keep both ends: the CLI names the failure first, and a provisioner explains it last."""
    if len(text) <= limits.MESSAGE_CHARACTERS:
        return text
    half = limits.MESSAGE_CHARACTERS // 2
    return f"{text[:half]}\n[...]\n{text[-half:]}"
