"""Plan, apply and read the state of one CLI workspace, checking each time that it is ours."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from app.api import Key, KubeError
from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.cli.plan_file import state_in_plan
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.prepare import CliContext, PreparedModule
from tasks.terraform.act.state.backend import HOSTED
from tasks.terraform.act.state.claims import StateClaims
from tasks.terraform.act.state.journal import ReadResults, RunJournal
from tasks.terraform.act.state.previous import PreviousStates
from tasks.terraform.act.workdir import write_private
from tasks.terraform.decide.arguments import split_arguments
from tasks.terraform.decide.continuity import (
    Recovery,
    check_continuity,
    check_not_outdated,
    recovery,
)
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import records
from tasks.terraform.model.diagnostics import Finished
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.plan import PlanContent, parse_plan
from tasks.terraform.model.records import History, RunRecord, StateRecord
from tasks.terraform.model.state import TerraformState, parse_state, state_in_secret
from tasks.terraform.model.workspace import Workspace

_READ_SECONDS = 120


@dataclass(frozen=True)
class Plan:
    state: TerraformState
    """The state from which it started."""
    has_changes: bool
    arguments: list[str] = field(default_factory=list, repr=False)
    printed: str = field(default="", repr=False)


def read_plan(cli: CliContext, terraform: Terraform) -> PlanContent:
    """Read the saved plan, and tell the redactor what is sensitive in it."""
    shown = terraform.run(commands.show(cli.workdir.saved_plan), cli.deadline.while_reading)
    content = parse_plan(shown.stdout)
    cli.redactor.add_json(content.sensitive_values)
    return content


@dataclass
class CliWorkspace:
    """The Terraform workspace that a Workspace selects, in a directory where init has run."""

    annotations: AnnotationWriter
    cli: CliContext
    prepared: PreparedModule
    journal: RunJournal
    claims: StateClaims
    previous: PreviousStates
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

    @property
    def saves_plans(self) -> bool:
        return self.prepared.backend.type not in HOSTED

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

    def plan(self, extra: Sequence[str]) -> Plan:
        """Run a plan with these arguments, and save it where the backend allows that."""
        terraform, deadline = self.prepared.terraform, self.cli.deadline
        # An unlocked plan would not notice a lock that a crashed run has left.
        lock = self.journal.may_have_left_a_lock
        out = self.cli.workdir.saved_plan if self.saves_plans else None
        command = commands.plan(out, self.prepared.variables, extra, lock=lock)
        if lock:
            finished = self.journal.run(terraform, command, deadline)
        else:
            finished = terraform.run(command, deadline.while_reading)
        found = state_in_plan(out) if out else None
        found = self._redact_outputs(found) if found else self.read()
        has_changes = finished.code == commands.PLAN_HAS_CHANGES
        return Plan(found, has_changes, list(extra), finished.stdout.decode(errors="replace"))

    def read_plan(self) -> PlanContent:
        return read_plan(self.cli, self.prepared.terraform)

    def split_arguments(self, name: str) -> tuple[list[str], list[str]]:
        """Share out the arguments of `apply` or `destroy`: for its plan, and for the rest."""
        parameters = self._workspace.spec.for_provider
        given = parameters.destroy_args if name == "destroy" else parameters.apply_args
        inherited = shlex.split(self.prepared.terraform.launcher.env.get(f"TF_CLI_ARGS_{name}", ""))
        return split_arguments([*inherited, *given])

    def apply_saved(self, name: str) -> Command:
        """Return the command that carries out the last plan, and fails if the state has changed."""
        extra = self.split_arguments(name)[1]
        if self.cli.binary.has_ephemeral_variables and self.prepared.mentions("ephemeral"):
            extra = [*self.prepared.variables, *extra]
        return commands.apply_saved(name, self.cli.workdir.saved_plan, extra)

    def adopt(self, found: TerraformState) -> None:
        """Claim the state and record it as ours. Raises if `found` is not the one that we had."""
        workspace, address = self._workspace, self.prepared.backend.address
        history = self._history
        check_continuity(history.seen_from(address), found, deleting=workspace.deleting)
        check_not_outdated(history, found, address)
        if not permissions_of(workspace).writes:
            return  # Any number of Workspaces may observe one state.
        self.claims.take(self.prepared.backend, found, self.annotations.tracked.latest)
        record = self._record(found)
        annotations: dict[str, str | None] = {records.STATE: record.annotation()}
        old = history.record
        if old and old.address != address:
            self.claims.release_address(old.address, workspace)
        if history.forget and (not old or (old.address, old.lineage) != (address, record.lineage)):
            annotations[records.FORGET_STATE] = None  # It allows one change of state, and no more.
        self.annotations.write_if_unchanged(annotations)
        self.previous.remember(self.prepared, moved=bool(old and old.address != address))

    def apply(self, command: Command, also: ReadResults) -> tuple[TerraformState, str]:
        """Run an apply and record the state that it leaves. Return that, and what it printed.

        The annotations from `also` are part of the same record, so no crash separates the two.
        """
        before, after = self._history.record, TerraformState()

        def results(finished: Finished) -> Mapping[str, str | None]:
            nonlocal after
            after = self.read()
            check_continuity(History(before, interrupted=True), after, deleting=False)
            if after.populated and not (before and before.lineage):
                claims = replace(self.claims, cluster=self.cluster.unguarded)
                claims.take(self.prepared.backend, after, self.annotations.tracked.latest)
            record = self._record(after).annotation()
            return {records.STATE: record, records.APPLIED_BY: self.replica, **also(finished)}

        finished = self.journal.run(self.prepared.terraform, command, self.cli.deadline, results)
        return after, finished.stdout.decode(errors="replace")

    def push(self, document: bytes, state: TerraformState) -> None:
        """Write a state to the backend. `state` is what `document` holds."""
        self.claims.take(self.prepared.backend, state, self.annotations.tracked.latest)
        with self.cli.workdir.scratch() as scratch:
            write_private(scratch / "pushed.tfstate", document)
            command = commands.push(scratch / "pushed.tfstate")
            self.journal.run(self.prepared.terraform, command, self.cli.deadline)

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
        if unsaved and decision is Recovery.PUSH:
            self.push(document, unsaved)

    def _record(self, found: TerraformState) -> StateRecord:
        address = self.prepared.backend.address
        # An empty state has no identity worth keeping: some backends invent one at each read.
        if not found.populated:
            return StateRecord(address=address)
        return StateRecord(address=address, lineage=found.lineage, serial=found.serial)

    def _redact_outputs(self, found: TerraformState) -> TerraformState:
        self.cli.redactor.add_json([out.value for out in found.outputs.values() if out.sensitive])
        return found
