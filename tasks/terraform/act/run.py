"""What the steps of one run share."""

from functools import cached_property

from app.api import ApprovalRequest, Change, Context
from tasks.terraform.act.cli.binary import Binary, binary_for
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.recorder import Recorder
from tasks.terraform.act.state.backend import supplied_secret
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.act.state.journal import Journal
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.model import conditions
from tasks.terraform.model.errors import Waiting
from tasks.terraform.model.records import History
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.worker import LocalWorker


class WorkspaceRun:
    """One run of one Workspace, in a work directory that it holds.

    With no `engine` it is a preview, which claims, locks and records nothing.
    """

    def __init__(
        self,
        status: StatusReporter,
        workdir: WorkDir,
        worker: LocalWorker,
        engine: Context | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self.status, self.writer, self.redactor = status, status.writer, status.redactor
        self.workspace, self.cluster = status.writer.initial, status.writer.cluster
        self.workdir, self.worker, self.settings = workdir, worker, worker.settings
        self.engine, self.recorder = engine, recorder
        self.deadline = Deadline(
            self.settings.workspace_timeout, worker.drain_seconds, worker.stopping
        )
        self.journal = Journal(self.writer, workdir, worker)
        self.claims = StateClaims(
            self.cluster, worker.state_namespace, self.await_administrator, self.settings.believes
        )
        place = supplied_secret(
            self.workspace.identity, worker.state_namespace, self.workspace.external_name
        )
        self.supplied = StateStore(self.cluster.unguarded, place)
        """Where the state goes if the module declares no backend."""

    @property
    def history(self) -> History:
        """As of the run's last write."""
        return self.writer.latest.history

    @property
    def is_preview(self) -> bool:
        return self.engine is None

    @property
    def brief(self) -> str:
        """What the history says of this run's apply or destroy, in one line."""
        return self.recorder.brief if self.recorder else ""

    @cached_property
    def binary(self) -> Binary:
        return binary_for(self.workspace, self.settings.terraform_binary)

    def await_administrator(self, change: Change) -> None:
        """Raise `Waiting` until an administrator has approved `change`. No annotation can."""
        assert self.engine is not None
        [request] = self.engine.ask_approval([change])
        if not request.approved:
            id_ = ApprovalRequest.id_of([request])
            remedy = f"To go on anyway, an administrator runs `reconfleet approve {id_}`."
            message = f"{change.details} {remedy}"
            raise Waiting(conditions.waiting(conditions.AWAITING_APPROVAL, message))
