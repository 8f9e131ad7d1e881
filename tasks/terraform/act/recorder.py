"""Record one run in its Workspace's history. Failing to do so never disturbs the run.

An apply or a destroy is recorded from its start. Any other run is recorded at its end, and only if
it ends unlike the one before, so that a usual poll writes nothing.
"""

import hashlib
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property

from app.api import KindNotServed, KubeError, Runtime
from tasks.terraform.act.cli.process import Listener
from tasks.terraform.act.history import RunStore
from tasks.terraform.act.transcript import CHANGING, Transcript
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide import causes
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model import kinds, limits, records
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.history import (
    FAILED,
    INTERRUPTED,
    RUNNING,
    SUCCEEDED,
    Basis,
    Ledger,
    RunSpec,
)
from tasks.terraform.model.workspace import Workspace

log = logging.getLogger(__name__)

_STEERING = (records.REPLACE, records.FORGET_STATE, records.COPY_STATE, kinds.SERVICE_ACCOUNT)
"""Annotations that alter a plan, though they make no new generation."""
_ANSWER_SECONDS = 3
_ATTEMPTS_AT_THE_END = 4


class Recorder:
    def __init__(self, runtime: Runtime, workspace: Workspace, redact: Redactor) -> None:
        now = datetime.now(UTC)
        title = f"=== Pass on {runtime.replica} at {now:%Y-%m-%d %H:%M:%S} UTC"
        self._runtime, self._workspace, self._redact = runtime, workspace, redact
        self._store = RunStore(runtime, workspace.key, runtime.kube.with_timeout(_ANSWER_SECONDS))
        self._transcript = Transcript(title, redact)
        self._run = RunSpec(started=f"{now:%Y-%m-%dT%H:%M:%S.%f}Z")
        self._basis = Basis(uid=workspace.uid, generation=workspace.metadata["generation"])
        self._flux_revisions: dict[str, str] = {}
        self._began = self._save_at = time.monotonic()
        self._is_stale = False

    @property
    def author(self) -> str:
        return causes.author(self._workspace, self._settled, self._basis)

    @property
    def brief(self) -> str:
        """The record of an apply or a destroy, in one line."""
        run = self._run
        facts = {"Cause:": run.cause, "Commit": run.commit[:12], "Approved by": run.approved_by}
        said = [f"{name} {value}." for name, value in facts.items() if value]
        return " ".join(filter(None, [*said, self._transcript.totals]))

    def note_inputs(self, cluster: Cluster) -> None:
        """Call this before the inputs are read, so that one that changes later counts as new."""
        workspace, inputs = self._workspace, self._basis.inputs
        inputs |= {name: _digest(workspace.annotations.get(name)) for name in _STEERING}
        inputs[kinds.EXTERNAL_NAME] = _digest(workspace.external_name)
        with suppress(WorkspaceError, KindNotServed):  # The run itself reports a bad reference.
            self._basis.module = _digest(workspace.spec.for_provider.module)
            for key in dict.fromkeys(workspace.references()):
                found = cluster.get(key) or {}
                if key.kind in kinds.FLUX_KINDS:
                    artifact = found.get("status", {}).get("artifact") or {}
                    self._flux_revisions[artifact.get("digest", "")] = artifact.get("revision", "")
                elif metadata := found.get("metadata"):
                    version = metadata.get("generation") or metadata["resourceVersion"]
                    inputs[f"{key.kind} {key.name}"] = f"{metadata['uid']}/{version}"

    def note_revision(self, revision: str) -> None:
        self._basis.revision = revision
        if self._workspace.spec.for_provider.source != "Inline":
            # Flux writes a commit as main@sha1:COMMIT.
            self._run.commit = (self._flux_revisions.get(revision) or revision).rpartition(":")[2]

    def note_approval(self, approved_by: str, edited_by: str = "") -> None:
        self._run.approved_by, self._run.edited_by = approved_by, edited_by

    def begin(self, command: str) -> Listener:
        """Note a command, and return what takes its output."""
        take = self._transcript.begin(command)
        if command in CHANGING and self._run.result != RUNNING:
            self._open()

        def listen(lines: list[str]) -> None:
            take(lines)
            self._is_stale |= bool(lines)
            if self._is_stale and self._run.number and time.monotonic() >= self._save_at:
                # Each save is a whole new version in etcd, so a long apply saves less often.
                self._save_at = time.monotonic() + max(1, (time.monotonic() - self._began) / 30)
                self._is_stale = False
                with self._tolerating_failure():
                    self._store.write(self._filled(self._transcript.text()))

        return listen

    def finish(self, ending: str, *, failed: bool = False, settled: bool = False) -> None:
        """Record how the run ended, unless it only waited. `settled` means up to date."""
        label, commands = self._workspace.key.label, self._transcript.commands
        if commands and self._workspace.spec.for_provider.cli_logging:
            log.info("%s: %s printed:\n%s", label, ", ".join(commands), self._transcript.text())
        if not (commands or failed):
            return
        run, ending = self._run, self._redact(ending)
        has_failed = failed or (run.result == RUNNING and not (settled or self._transcript.totals))
        run.result = FAILED if has_failed else SUCCEEDED
        self._filled(f"{self._transcript.text()}\n=== {ending}")
        if has_failed:
            run.summary = " ".join(ending.split())[:200]
        if run.action != "plan":
            log.info("%s: its %s %s. %s", label, run.action, run.result, self.brief)
            # The CLI has ended, so nothing is held up, and no later run could write this record.
            key = self._workspace.key
            self._store = RunStore(self._runtime, key, attempts=_ATTEMPTS_AT_THE_END)
        with self._tolerating_failure():
            self._close(ending, settled=settled)

    @cached_property
    def _head(self) -> tuple[RunSpec, Ledger]:
        return self._store.head()

    @cached_property
    def _settled(self) -> Basis | None:
        """A new Workspace starts from generation 0, with the inputs that its first run found."""
        try:
            found = self._head[1].settled
        except KubeError:
            return None
        if found and found.uid == self._workspace.uid:
            return found
        is_new = self._basis.revision and not self._workspace.history.has_run
        return self._basis.model_copy(update={"generation": 0}) if is_new else None

    def _open(self) -> None:
        run = self._run
        run.action, run.result = "destroy" if self._workspace.deleting else "apply", RUNNING
        run.cause = ", ".join(causes.causes(self._workspace, self._settled, self._basis))
        with self._tolerating_failure():
            ledger = self._head[1]
            self._mark_interrupted(ledger)
            added = run.model_copy(update={"number": max(ledger.numbers, default=0) + 1})
            self._store.add(added)
            run.number = added.number
            ledger.numbers, ledger.is_open = [*ledger.numbers, run.number], True
            self._write_head(self._head[0])

    def _close(self, ending: str, *, settled: bool) -> None:
        (head, ledger), run = self._head, self._run
        # An error's text may differ at each attempt of the same apply.
        is_change = run.action != "plan"
        how = [run.action, run.result, run.approved_by] if is_change else ending
        outcome = _digest([self._basis.as_json(), how])
        is_repeat = outcome == ledger.outcome
        if is_repeat and not (is_change or ledger.is_open):
            return
        if not is_change:
            self._mark_interrupted(ledger)
        elif run.number:
            if is_repeat and run.result == FAILED:
                self._absorb_last_attempt(ledger)
            self._store.write(run)
        else:  # It could not be recorded at its start.
            run.number = max(ledger.numbers, default=0) + 1
            self._store.add(run)
            ledger.numbers.append(run.number)
        self._store.delete(*ledger.numbers[: -limits.KEPT_RUNS])
        ledger.numbers = ledger.numbers[-limits.KEPT_RUNS :]
        ledger.is_open, ledger.outcome = False, outcome
        ledger.settled = self._basis if settled else self._settled
        self._write_head(head if is_change else run)

    def _absorb_last_attempt(self, ledger: Ledger) -> None:
        """An apply that fails is retried every minute, and must not push out all other runs."""
        if len(ledger.numbers) > 1 and (last := self._store.read(ledger.numbers[-2])):
            changes = dict.fromkeys([*last.changes, *self._run.changes])
            self._run.changes = list(changes)[: limits.RECORDED_CHANGES]
            self._run.attempts = last.attempts + 1
            self._store.delete(ledger.numbers.pop(-2))

    def _mark_interrupted(self, ledger: Ledger) -> None:
        last = self._store.read(ledger.numbers[-1]) if ledger.is_open else None
        if last and last.result == RUNNING:
            last.result, ledger.outcome = INTERRUPTED, ""
            self._store.write(last)

    def _write_head(self, head: RunSpec) -> None:
        head.ledger = self._head[1]
        head.ledger.written = datetime.now(UTC).isoformat()
        self._store.write(head)

    def _filled(self, text: str) -> RunSpec:
        self._run.log, self._run.summary = text, self._transcript.totals
        self._run.changes = self._transcript.changes()
        return self._run

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            # Waiting on the server would delay the renewal of the run's record on the Workspace.
            self._save_at = float("inf")
            log.warning("%s: cannot record its run: %s", self._workspace.key.label, error)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
