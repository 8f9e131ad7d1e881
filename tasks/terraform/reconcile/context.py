"""Set up one pass: lock the work directory, and account for earlier runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from app.api import Context, Key
from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.act.approvals import Approvals
from tasks.terraform.act.cli.binary import binary_for
from tasks.terraform.act.deadline import OVERTIME_SECONDS, Deadline
from tasks.terraform.act.prepare import CliContext, invalidate
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.act.state.journal import RunJournal
from tasks.terraform.act.state.previous import PreviousStates
from tasks.terraform.act.transcript import Transcript
from tasks.terraform.act.workdir import WorkDir, lock_workdir
from tasks.terraform.decide import order
from tasks.terraform.decide.approval import ALWAYS, mode_of
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import History
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.settings import TerraformSettings


@dataclass(frozen=True)
class WorkspaceContext:
    """What the steps of one pass share."""

    annotations: AnnotationWriter
    status: StatusReporter
    transcript: Transcript
    approvals: Approvals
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

    def check_dependencies(self) -> None:
        """Raise `Waiting` unless the Workspaces that this one depends on are ready."""

        @cache
        def lookup(key: Key) -> Workspace | None:
            found = self.cluster.get(key)
            return Workspace(found) if found else None

        order.check_dependencies(self.workspace, lookup)


@contextmanager
def open_context(
    engine: Context,
    tracked: TrackedWorkspace,
    status: StatusReporter,
    transcript: Transcript,
    settings: TerraformSettings,
    worker: LocalWorker,
) -> Iterator[WorkspaceContext]:
    """Hold the work directory for a pass. Raises `Pending` if an earlier run is still going."""
    workspace, namespace = tracked.initial, worker.state_namespace
    cluster, annotations = ClusterClient(engine.kube, engine.runtime), AnnotationWriter(tracked)
    try:
        mode = mode_of(workspace, settings.workspace_approval)
    except WorkspaceError:
        Approvals(ALWAYS, engine, annotations, cluster, namespace).guard()
        raise
    approvals = Approvals(mode, engine, annotations, cluster, namespace)
    approvals.guard()
    stale_after_seconds = settings.workspace_timeout + OVERTIME_SECONDS
    with lock_workdir(settings.xp_tf_dir, workspace.uid, stale_after_seconds) as workdir:
        journal = RunJournal(annotations, workdir, cluster, worker, status.warning)
        journal.recover_local_run()
        journal.check_earlier_runs()
        cli = cli_context(workspace, workdir, status.redactor, settings, worker)
        try:
            yield WorkspaceContext(
                annotations=annotations,
                status=status,
                transcript=transcript,
                approvals=approvals,
                cli=replace(cli, follow=transcript.begin),
                journal=journal,
                claims=StateClaims(cluster, namespace),
                previous=PreviousStates(cluster, namespace, workspace),
                cluster=cluster,
                replica=worker.name,
                verify=engine.verify,
            )
        except CommandFailed as failure:
            if failure.wants_init:
                invalidate(workdir)
            raise


def cli_context(
    workspace: Workspace,
    workdir: WorkDir,
    redactor: Redactor,
    settings: TerraformSettings,
    worker: LocalWorker,
) -> CliContext:
    return CliContext(
        label=workspace.key.label,
        workdir=workdir,
        binary=binary_for(workspace, settings.terraform_binary),
        deadline=Deadline(settings.workspace_timeout, worker.drain_seconds, worker.stopping),
        redactor=redactor,
        supplied=supplied_secret(
            workspace.identity, worker.state_namespace, workspace.external_name
        ),
        allow_local_state=settings.workspace_allow_local_state,
    )
