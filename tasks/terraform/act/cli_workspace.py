"""Plan, apply and read the state of one CLI workspace, checking each time that it is ours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from app.api import Key, KubeError
from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.plan_file import state_in_plan
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.prepare import CliContext, PreparedModule
from tasks.terraform.act.state.backend import HOSTED
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.act.state.journal import RunJournal
from tasks.terraform.act.workdir import write_private
from tasks.terraform.decide.continuity import Recovery, check_continuity, recovery
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import records
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.records import History, RunRecord, StateRecord
from tasks.terraform.model.state import TerraformState, parse_state, state_in_secret
from tasks.terraform.model.workspace import Workspace

_READ_SECONDS = 120


@dataclass
class CliWorkspace:
    """The Terraform workspace that a Workspace selects, in a directory where init has run."""

    annotations: AnnotationWriter
    cli: CliContext
    prepared: PreparedModule
    journal: RunJournal
    claims: StateClaims
    cluster: ClusterClient
    replica: str
    warn: Callable[[str, str], None]
    """Records a Warning Event, given its reason and message."""

    @property
    def _workspace(self) -> Workspace:
        return self.annotations.tracked.initial

    @property
    def _history(self) -> History:
        return self.annotations.tracked.latest.history

    def read_from_secret(self) -> TerraformState | None:
        """Read the state from its Secret, with no launch. None means that only the CLI can say."""
        place = self.prepared.backend.own_secret
        if place is None:
            return None
        try:
            secret = self.cluster.unguarded.get(place.key)
        except KubeError:
            return None
        return state_in_secret(secret) if secret else None

    def read(self) -> TerraformState:
        """Read the state, even after a timeout or a stop: an apply's result must be recorded."""
        found = self.read_from_secret()
        if found is None:
            deadline = Deadline(_READ_SECONDS, lambda: 0, stopping=lambda: False)
            pulled = self.prepared.terraform.run(commands.pull(), deadline.while_reading)
            found = parse_state(pulled.stdout)
        if found is None:
            raise WorkspaceError("`state pull` did not print a version 4 state. Upgrade the state.")
        return self._redact_outputs(found)

    def plan(self) -> tuple[TerraformState, bool]:
        """Return the state, and whether an apply would change anything."""
        terraform, deadline = self.prepared.terraform, self.cli.deadline
        extra = self._workspace.spec.for_provider.plan_args
        # An unlocked plan would not notice a lock that a crashed run has left.
        lock = self.journal.may_have_left_a_lock
        with self.cli.workdir.scratch() as scratch:
            out = None if self.prepared.backend.type in HOSTED else scratch / "plan"
            command = commands.plan(out, self.prepared.variables, extra, lock=lock)
            if lock:
                finished = self.journal.run(terraform, command, deadline)
            else:
                finished = terraform.run(command, deadline.while_reading)
            found = state_in_plan(out) if out else None
        found = self._redact_outputs(found) if found else self.read()
        return found, finished.code == commands.PLAN_HAS_CHANGES

    def adopt(self, found: TerraformState | None) -> None:
        """Claim the state and record it as ours. Raises if `found` is not the one that we had."""
        workspace, address = self._workspace, self.prepared.backend.address
        history = self._history
        if found is not None:
            check_continuity(history.seen_from(address), found, deleting=workspace.deleting)
        if not permissions_of(workspace).writes:
            return  # Any number of Workspaces may observe one state.
        self.claims.take(address, workspace)
        record = self._record(found or TerraformState())
        annotations: dict[str, str | None] = {records.STATE: record}
        if history.record and history.record.address != address:
            self.claims.release(history.record.address, workspace)
        if history.forget and record != workspace.annotations.get(records.STATE):
            annotations[records.FORGET_STATE] = None  # It allows one change of state, and no more.
        self.annotations.write_if_unchanged(annotations)

    def apply(self) -> TerraformState:
        """Run an apply, record the state that it leaves, and return that state."""
        extra = self._workspace.spec.for_provider.apply_args
        command = commands.apply(self.prepared.variables, extra)
        before, after = self._history.record, TerraformState()

        def results() -> Mapping[str, str]:
            nonlocal after
            after = self.read()
            check_continuity(History(before, interrupted=True), after, deleting=False)
            return {records.STATE: self._record(after), records.APPLIED_BY: self.replica}

        self.journal.run(self.prepared.terraform, command, self.cli.deadline, results)
        return after

    def push_unsaved(self) -> None:
        """Give the backend each state that a run could not save, or raise."""
        for run in [earlier.run for earlier in self.journal.unfinished if earlier.run.unsaved]:
            store = self.journal.unsaved_store(run)
            document = store.load()
            if document is None:
                raise Halted(
                    f"halted: the {run.command} on {run.replica} could not save its state, and "
                    "errored.tfstate has not left that replica yet. If the file is lost, import "
                    f"what it made and remove the annotation {run.key}."
                )
            self._push(run, document, store.part(0))
            self.journal.mark_saved(run)
            self.warn("RecoveredState", f"Pushed the unsaved state from {run.replica}.")

    def _push(self, run: RunRecord, document: bytes, kept_in: Key) -> None:
        record, unsaved = self._history.record, parse_state(document)
        same_backend = record is not None and record.address == self.prepared.backend.address
        decision = Recovery.REFUSE
        if unsaved and unsaved.lineage:
            decision = recovery(unsaved, self.read(), same_backend=same_backend)
        if decision is Recovery.REFUSE:
            raise Halted(
                f"halted: the state that the {run.command} on {run.replica} could not save is in "
                f"{kept_in.label}, but it is encrypted, or the backend now holds a different or "
                f"newer one. Merge them by hand, then remove the annotation {run.key}."
            )
        if decision is Recovery.PUSH:
            self.claims.take(self.prepared.backend.address, self._workspace)
            with self.cli.workdir.scratch() as scratch:
                write_private(scratch / "unsaved.tfstate", document)
                command = commands.push(scratch / "unsaved.tfstate")
                self.journal.run(self.prepared.terraform, command, self.cli.deadline)

    def _record(self, found: TerraformState) -> str:
        address = self.prepared.backend.address
        # An empty state has no identity worth keeping: some backends invent one at each read.
        lineage = found.lineage if found.populated else ""
        return StateRecord(address=address, lineage=lineage).annotation()

    def _redact_outputs(self, found: TerraformState) -> TerraformState:
        self.cli.redactor.add_json([out.value for out in found.outputs.values() if out.sensitive])
        return found
