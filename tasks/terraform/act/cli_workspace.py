"""Plan, apply and read the state of one CLI workspace, checking each time that it is ours."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from app.api import KubeError
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.cli.plan_file import state_in_plan
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.prepare import Module
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state import previous
from tasks.terraform.act.state.backend import HOSTED, Backend
from tasks.terraform.act.state.journal import ReadResults
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.decide.arguments import split_arguments, variable_arguments
from tasks.terraform.decide.continuity import check_continuity, check_not_outdated
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.model import records
from tasks.terraform.model.cli_output import listed_changes, totals
from tasks.terraform.model.diagnostics import Finished
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.plan import PlanContent, parse_plan
from tasks.terraform.model.records import History, StateRecord
from tasks.terraform.model.state import TerraformState, parse_state
from tasks.terraform.report.writer import Annotations

_READ_SECONDS = 120


@dataclass(frozen=True)
class Plan:
    state: TerraformState
    """The state from which it started."""
    has_changes: bool
    arguments: list[str] = field(default_factory=list, repr=False)
    printed: str = field(default="", repr=False)


def read_saved_plan(run: WorkspaceRun, terraform: Terraform) -> PlanContent:
    """Read the saved plan, and tell the redactor what is sensitive in it."""
    shown = terraform.run(commands.show(run.workdir.saved_plan), run.deadline.while_reading)
    content = parse_plan(shown.stdout)
    run.redactor.add_json(content.sensitive_values)
    return content


def pull_state(terraform: Terraform, deadline: Deadline) -> TerraformState:
    found = parse_state(terraform.run(commands.pull(), deadline.while_reading).stdout)
    if found is None:
        raise WorkspaceError("`state pull` did not print a version 4 state. Upgrade the state.")
    return found


@dataclass(frozen=True)
class CliWorkspace:
    """The Terraform workspace that a Workspace selects, in a directory where init has run."""

    run: WorkspaceRun
    module: Module
    backend: Backend
    code: list[str]
    """Digests of its source."""

    @property
    def saves_plans(self) -> bool:
        return self.backend.type not in HOSTED

    def launch(self, command: Command, results: ReadResults = lambda _: {}) -> Finished:
        """Run a command that takes the state lock."""
        return self.run.journal.launch(self.module.terraform, command, self.run.deadline, results)

    def peek(self) -> TerraformState | None:
        """Read the state with no launch, and without creating it. None means that we cannot."""
        if self.backend.is_supplied:
            found = parse_state(self.run.supplied.document or b"")
        elif place := self.backend.own_secret:
            try:
                found = parse_state(StateStore(self.run.cluster.unguarded, place).document or b"")
            except (KubeError, WorkspaceError):
                return None
        else:
            return None
        return found and self._redact_outputs(found)

    def read(self) -> TerraformState:
        """Read the state, even after a timeout or a stop: an apply's result must be recorded."""
        if (found := self.peek()) and (found.lineage or self.backend.is_supplied):
            return found
        deadline = Deadline(_READ_SECONDS, lambda: 0, stopping=lambda: False)
        return self._redact_outputs(pull_state(self.module.terraform, deadline))

    def plan(self, extra: Sequence[str]) -> Plan:
        """Run a plan with these arguments, and save it where the backend allows that."""
        run = self.run
        # An unlocked plan would not notice a lock that a crashed command has left.
        lock = run.journal.may_have_left_a_lock
        out = run.workdir.saved_plan if self.saves_plans else None
        command = commands.plan(out, self.module.variables, extra, lock=lock)
        if lock:
            finished = self.launch(command)
        else:
            finished = self.module.terraform.run(command, run.deadline.while_reading)
        printed = finished.stdout.decode(errors="replace")
        # The state in a plan already holds what the plan has yet to import.
        found = state_in_plan(run.workdir) if out and " to import" not in totals(printed) else None
        found = self._redact_outputs(found) if found else self.read()
        has_changes = finished.code == commands.PLAN_HAS_CHANGES
        return Plan(found, has_changes, list(extra), printed)

    def read_plan(self, plan: Plan) -> PlanContent:
        """Read the last plan. Of one that could not be saved, only what it printed is known."""
        if self.saves_plans:
            return read_saved_plan(self.run, self.module.terraform)
        return PlanContent(listed_changes(plan.printed), None, {}, [])

    def split_arguments(self, name: str) -> tuple[list[str], list[str]]:
        """Share out the arguments of `apply` or `destroy`: for its plan, and for the rest."""
        parameters = self.module.inputs.parameters
        given = parameters.destroy_args if name == "destroy" else parameters.apply_args
        inherited = shlex.split(self.module.terraform.launcher.env.get(f"TF_CLI_ARGS_{name}", ""))
        return split_arguments([*inherited, *given])

    def apply_saved(self, name: str) -> Command:
        """Return the command that carries out the last plan, and fails if the state has changed."""
        (planning, extra), binary = self.split_arguments(name), self.run.binary
        is_encrypted = (
            self.module.mentions("encryption") or "TF_ENCRYPTION" in self.module.inputs.env
        )
        if (binary.has_ephemeral_variables and self.module.mentions("ephemeral")) or (
            binary.is_tofu and binary.early_evaluators and is_encrypted
        ):
            extra = [*self.module.variables, *variable_arguments(planning), *extra]
        return commands.apply_saved(name, self.run.workdir.saved_plan, extra)

    def check(self, found: TerraformState) -> None:
        """Raise if `found` is not the state that the Workspace has been using."""
        history, address = self.run.history, self.backend.address
        # A hint is given only while the Workspace is still on the backend that has the versions.
        kept = self.backend.is_supplied and bool(
            history.record and history.record.address == address
        )
        deleting = self.run.workspace.deleting
        check_continuity(history.seen_from(address), found, deleting=deleting, has_versions=kept)
        check_not_outdated(history, found, address, has_versions=kept)

    def adopt(self, found: TerraformState) -> None:
        """Check the state, claim it, and record it as ours."""
        run, address, history = self.run, self.backend.address, self.run.history
        self.check(found)
        if not permissions_of(run.workspace).writes:
            return  # Any number of Workspaces may observe one state.
        run.claims.take(self.backend, found, run.writer.latest)
        record, old = self.record_of(found), history.record
        annotations: dict[str, str | None] = {records.STATE: record.annotation()}
        moved = old is not None and old.address != address
        if old and moved:
            run.claims.release_address(old.address, run.workspace)
        if not old or moved or old.lineage != record.lineage or old.serial > record.serial:
            annotations[records.FORGET_STATE] = None  # It allows one change of state, and no more.
        run.writer.annotate_if_unchanged(annotations)
        previous.remember(run, self.module, self.backend, moved=moved)
        if self.backend.is_supplied and found.resources:
            run.supplied.protect()

    def apply(self, command: Command, also: ReadResults) -> tuple[TerraformState, str]:
        """Run an apply and record the state that it leaves. Return that, and what it printed.

        The annotations from `also` are part of the same record, so no crash separates the two.
        """
        run, before, after = self.run, self.run.history.record, TerraformState()

        def results(finished: Finished) -> Annotations:
            nonlocal after
            run.writer.ignore_lease()
            after = self.read()
            check_continuity(History(before, interrupted=True), after, deleting=False)
            if after.populated and not (before and before.lineage):
                claims = replace(run.claims, cluster=run.cluster.unguarded)
                claims.take(self.backend, after, run.writer.latest)
            if (record := self.record_of(after)) == before:
                return also(finished)
            written = {records.STATE: record.annotation(), records.APPLIED_BY: run.worker.name}
            return {**written, **also(finished)}

        printed = self.launch(command, results).stdout.decode(errors="replace")
        return after, printed

    def push(self, document: bytes, state: TerraformState) -> None:
        """Write a state to the backend. `state` is what `document` holds."""
        self.run.claims.take(self.backend, state, self.run.writer.latest)
        with self.run.workdir.scratch() as scratch:
            self.run.workdir.write(scratch / "pushed.tfstate", document)
            self.launch(commands.push(scratch / "pushed.tfstate"))

    def record_of(self, found: TerraformState) -> StateRecord:
        # An empty state has no identity worth keeping: some backends invent one at each read.
        lineage, serial = (found.lineage, found.serial) if found.populated else ("", 0)
        address, uid = self.backend.address, self.run.workspace.uid
        return StateRecord(address=address, lineage=lineage, serial=serial, uid=uid)

    def _redact_outputs(self, found: TerraformState) -> TerraformState:
        self.run.redactor.add_json([out.value for out in found.outputs.values() if out.sensitive])
        return found
