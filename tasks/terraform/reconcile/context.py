"""Set up one pass: lock the work directory, and account for earlier runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.act.cli.binary import find_binary
from tasks.terraform.act.deadline import OVERTIME_SECONDS, Deadline
from tasks.terraform.act.prepare import CliContext, invalidate
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.act.state.journal import RunJournal
from tasks.terraform.act.state.previous import PreviousStates
from tasks.terraform.act.workdir import lock_workdir
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.records import History
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.settings import TerraformSettings


@dataclass(frozen=True)
class WorkspaceContext:
    """What the steps of one pass share."""

    annotations: AnnotationWriter
    status: StatusReporter
    cli: CliContext
    journal: RunJournal
    claims: StateClaims
    previous: PreviousStates
    cluster: ClusterClient
    replica: str
    verify: bool
    """Whether to trust no cache."""

    @property
    def workspace(self) -> Workspace:
        """As the pass first read it."""
        return self.annotations.tracked.initial

    @property
    def history(self) -> History:
        """As of the pass's last write."""
        return self.annotations.tracked.latest.history


@contextmanager
def open_context(
    tracked: TrackedWorkspace,
    status: StatusReporter,
    cluster: ClusterClient,
    settings: TerraformSettings,
    worker: LocalWorker,
    *,
    verify: bool,
) -> Iterator[WorkspaceContext]:
    """Hold the work directory for a pass. Raises `Pending` if an earlier run is still going."""
    workspace, namespace = tracked.initial, worker.state_namespace
    stale_after_seconds = settings.workspace_timeout + OVERTIME_SECONDS
    with lock_workdir(settings.xp_tf_dir, workspace.uid, stale_after_seconds) as workdir:
        annotations = AnnotationWriter(tracked)
        journal = RunJournal(annotations, workdir, cluster, worker, status.warning)
        journal.recover_local_run()
        journal.check_earlier_runs()
        cli = CliContext(
            label=workspace.key.label,
            workdir=workdir,
            binary=find_binary(settings.terraform_binary),
            deadline=Deadline(settings.workspace_timeout, worker.drain_seconds, worker.stopping),
            redactor=status.redactor,
            supplied=supplied_secret(workspace.identity, namespace, workspace.external_name),
            allow_local_state=settings.workspace_allow_local_state,
        )
        claims = StateClaims(cluster, namespace)
        previous = PreviousStates(cluster, namespace, workspace)
        try:
            yield WorkspaceContext(
                annotations, status, cli, journal, claims, previous, cluster, worker.name, verify
            )
        except CommandFailed as failure:
            if failure.wants_init:
                invalidate(workdir)
            raise
