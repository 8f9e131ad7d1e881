"""An initialised work directory, and the checked ways to read and change its state."""

from collections.abc import Mapping
from dataclasses import dataclass

from app.kube.errors import KubeError
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command
from tasks.terraform.act.deadline import Clock
from tasks.terraform.act.prepare import Prepared, Site
from tasks.terraform.act.state.backend import HOSTED
from tasks.terraform.act.state.claims import Claims
from tasks.terraform.act.state.journal import Journal
from tasks.terraform.act.state.unsaved import Recovery, recovery
from tasks.terraform.act.workdir import write_private
from tasks.terraform.decide.continuity import History, check_continuity
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.engine.tracked import Subject
from tasks.terraform.model import records as ledger
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import Run, StateRecord
from tasks.terraform.model.state import Snapshot, parse_state, state_in_plan, state_in_secret

_READ_SECONDS = 120


@dataclass
class Session:
    subject: Subject
    site: Site
    prepared: Prepared
    journal: Journal
    claims: Claims
    cluster: Cluster
    replica: str

    def peek(self) -> Snapshot | None:
        """Read the state from its Secret, with no launch. None means that only the CLI can say."""
        place = self.prepared.backend.own_secret
        if place is None:
            return None
        try:
            secret = self.cluster.unguarded.get(Name("v1", "Secret", place.namespace, place.name))
        except KubeError:
            return None
        return state_in_secret(secret) if secret else None

    def read(self) -> Snapshot:
        """Read the state. This goes on after a timeout or a stop, as an apply's result must."""
        found = self.peek()
        if found is None:
            clock = Clock(_READ_SECONDS, lambda: 0, stopping=lambda: False)
            pulled = self.prepared.terraform.run(commands.pull(), clock.while_reading)
            found = parse_state(pulled.stdout)
        if found is None:
            raise WorkspaceError("`state pull` did not print a version 4 state. Upgrade the state.")
        return self._noting_secrets(found)

    def plan(self) -> tuple[Snapshot, bool]:
        """Return the state, and whether an apply would change anything."""
        terraform, clock = self.prepared.terraform, self.site.clock
        extra = self.subject.first.spec.for_provider.plan_args
        # An unlocked plan would not notice a lock that a crashed run has left.
        lock = self.journal.may_have_left_a_lock
        with self.site.workdir.scratch() as scratch:
            out = None if self.prepared.backend.type in HOSTED else scratch / "plan"
            command = commands.plan(out, self.prepared.variables, extra, lock=lock)
            if lock:
                finished = self.journal.run(terraform, command, clock)
            else:
                finished = terraform.run(command, clock.while_reading)
            found = state_in_plan(out) if out else None
        found = self._noting_secrets(found) if found else self.read()
        return found, finished.code == commands.PLAN_HAS_CHANGES

    def adopt(self, found: Snapshot | None) -> None:
        """Claim the state and record it as ours, unless `found` is not the one that we had."""
        workspace, address = self.subject.first, self.prepared.backend.address
        history = self.subject.latest.history
        if found is not None:
            check_continuity(history.seen_from(address), found, deleting=workspace.deleting)
        if not workspace.permissions.writes:
            return  # Any number of Workspaces may observe one state.
        self.claims.take(address, workspace)
        annotations: dict[str, str | None] = {ledger.STATE: self._record(found or Snapshot())}
        if history.record and history.record.address != address:
            self.claims.release(history.record.address, workspace)
        if history.forget and annotations[ledger.STATE] != workspace.annotations.get(ledger.STATE):
            annotations[ledger.FORGET_STATE] = None  # It has served, and must not serve twice.
        self.subject.commit(annotations)

    def change(self, command: Command) -> Snapshot:
        """Run an apply or a destroy, record the state that it leaves, and return that state."""
        before, after = self.subject.latest.history.record, Snapshot()

        def results() -> Mapping[str, str]:
            nonlocal after
            after = self.read()
            check_continuity(History(before, interrupted=True), after, deleting=False)
            return {ledger.STATE: self._record(after), ledger.APPLIED_BY: self.replica}

        self.journal.run(self.prepared.terraform, command, self.site.clock, results)
        return after

    def push_unsaved(self) -> None:
        """Give the backend each state that a run could not save, or raise."""
        for run in [verdict.run for verdict in self.journal.leftovers if verdict.run.unsaved]:
            vault = self.journal.vault(run)
            document = vault.load()
            if document is None:
                raise WorkspaceError(
                    f"halted: the {run.command} on {run.replica} could not save its state, and "
                    "errored.tfstate has not left that replica yet. If the file is lost, import "
                    f"what it made and remove the annotation {run.key}."
                )
            self._push(run, document, vault.part(0))
            self.journal.mark_saved(run)
            self.subject.warn("RecoveredState", f"Pushed the unsaved state from {run.replica}.")

    def _push(self, run: Run, document: bytes, kept_in: Name) -> None:
        record, unsaved = self.subject.latest.history.record, parse_state(document)
        same_backend = record is not None and record.address == self.prepared.backend.address
        decision = Recovery.REFUSE
        if unsaved and unsaved.lineage:
            decision = recovery(unsaved, self.read(), same_backend=same_backend)
        if decision is Recovery.REFUSE:
            raise WorkspaceError(
                f"halted: the state that the {run.command} on {run.replica} could not save is in "
                f"{kept_in}, but it is encrypted, or the backend now holds a different or newer "
                f"one. Merge them by hand, then remove the annotation {run.key}."
            )
        if decision is Recovery.PUSH:
            self.claims.take(self.prepared.backend.address, self.subject.first)
            with self.site.workdir.scratch() as scratch:
                write_private(scratch / "unsaved.tfstate", document)
                command = commands.push(scratch / "unsaved.tfstate")
                self.journal.run(self.prepared.terraform, command, self.site.clock)

    def _record(self, found: Snapshot) -> str:
        address = self.prepared.backend.address
        # An empty state has no identity worth keeping: some backends invent one at each read.
        lineage = found.lineage if found.populated else ""
        return StateRecord(address=address, lineage=lineage).annotation()

    def _noting_secrets(self, found: Snapshot) -> Snapshot:
        self.site.redactor.add_json([out.value for out in found.outputs.values() if out.sensitive])
        return found
