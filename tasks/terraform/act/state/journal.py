"""Run the commands that take the state lock, so that a crash at any point can be recovered from.

Each is recorded on the Workspace before it starts, and the record is renewed while it runs. That
keeps other replicas away without Redis, and later shows whose lock was left behind. Init locks only
to create a state, and a poll must write nothing, so init is recorded only if it ends badly.
"""

import contextlib
import logging
import os
import pwd
import re
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.api import KubeError, Pending
from tasks.terraform.act.annotations import AnnotationWriter
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.state.backend import StateSecret, initialised_backend
from tasks.terraform.act.state.progress import RunProgress
from tasks.terraform.act.state.unsaved import UnsavedStateStore
from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.decide import interruptions, locks
from tasks.terraform.decide.locks import Liveness, UnfinishedRun
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model import records
from tasks.terraform.model.diagnostics import CommandFailed, Finished, StateLock, StopCheck
from tasks.terraform.model.errors import Halted, WorkspaceError, WorkspaceGone
from tasks.terraform.model.keys import POD
from tasks.terraform.model.records import INIT, RunRecord
from tasks.terraform.model.state import TerraformState

log = logging.getLogger(__name__)

RUN_NOTE = "run.json"
"""Exists from a run's start until its result is recorded. Its mtime is its last sign of life."""

_OUTAGE_SECONDS = 180
_UNSEEN_SECONDS = 1  # A run can take its lock between the last touch of its note and its death.
_KEPT_AT_EACH_END = 4
_PROGRESS_EVERY = timedelta(seconds=1)
_UNLOCK_FAILED = re.compile(
    rb"Error releasing the state lock|[Ff]ailed to unlock|[Ee]rror unlocking"
)

ReadResults = Callable[[Finished], Mapping[str, str | None]]
"""Reads what a command has done, and returns the annotations that record it."""


class StateLocked(Halted):
    """The state's lock is not ours to release."""


class RunJournal:
    """Runs one pass's commands, and cleans up after earlier runs. `warn` records an Event."""

    def __init__(
        self,
        annotations: AnnotationWriter,
        workdir: WorkDir,
        cluster: ClusterClient,
        worker: LocalWorker,
        warn: Callable[[str, str], None],
    ) -> None:
        self._annotations = annotations
        self._tracked = annotations.tracked
        self._warn = warn
        self._workdir = workdir
        self._cluster = cluster
        self._worker = worker
        self.unfinished: list[UnfinishedRun] = []
        """Earlier runs that never recorded their result."""

    def check_earlier_runs(self) -> None:
        """Fill `unfinished`, and raise `Pending` if one of those runs is still going."""
        self.unfinished = [self._judge(run) for run in self._runs()]
        for earlier in self.unfinished:
            if earlier.liveness is Liveness.ALIVE:
                raise Pending(f"its {earlier.run.command} on {earlier.run.replica} is running")
        # Bound the annotations. Keep the oldest harmless runs too: they most likely hold the lock.
        harmless = [u for u in self.unfinished if u.run.harmless and not u.run.unsaved]
        others = [u for u in self.unfinished if not (u.run.harmless or u.run.unsaved)]
        surplus = harmless[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END] + others[: -2 * _KEPT_AT_EACH_END]
        self._drop(surplus)

    @property
    def may_have_left_a_lock(self) -> bool:
        """Whether the next plan must take the lock, to find one that an earlier run left.

        After an init, a Workspace that only observes does not try: it may lack the right to lock.
        """
        writes = permissions_of(self._tracked.initial).writes
        ours = any(writes or earlier.run.command != INIT for earlier in self.unfinished)
        return ours or records.UNLOCK in self._tracked.latest.annotations

    def recover_local_run(self) -> None:
        """Record the end of a run that began in this directory, and whose worker then died."""
        note = self._workdir.read_note(RUN_NOTE)
        if not note:
            # provider-terraform may have left an errored.tfstate, on a volume that we took over.
            self._keep_unsaved_state(self._new_run("apply"), _now())
            return
        run = RunRecord.model_validate_json(note["run"])
        touched = (self._workdir.private / RUN_NOTE).stat().st_mtime
        seen = datetime.fromtimestamp(touched + _UNSEEN_SECONDS, UTC)
        recorded = next((other for other in self._runs() if other.id == run.id), None)
        if self._workdir.errored_state():
            self._keep_unsaved_state(recorded or run, seen)
        elif run.token == self._workdir.token and recorded and not recorded.ended:
            self._write_run(self._judge(recorded, seen).ended_run())
        elif run.token == self._workdir.token and not recorded and run.command == INIT:
            self._write_run(self._judge(run, seen).ended_run())
        self._workdir.delete_note(RUN_NOTE)

    def run(
        self,
        terraform: Terraform,
        command: Command,
        deadline: Deadline,
        results: ReadResults = lambda _: {},
    ) -> Finished:
        """Run `command`, first releasing the state lock if its holder is known to be dead."""
        try:
            return self._run_once(terraform, command, deadline, results)
        except CommandFailed as failure:
            if (lock := failure.lock) is None:
                raise
            if (holder := self._dead_holder(lock)) is None:
                self._check_may_unlock(lock)
        workspace = (command.name == INIT and command.workspace) or terraform.workspace
        backend = initialised_backend(terraform.directory, terraform.launcher.env, workspace)
        # While the state does not exist, `force-unlock` needs the lock that it should release.
        if lock.operation == INIT and backend.own_secret:
            self.release_lease(backend.own_secret, asked=lock.id if holder is None else "")
        else:
            terraform.run(commands.unlock(lock.id, workspace), deadline.while_reading)
            self._warn_of_release(lock, holder)
        return self._run_once(terraform, command, deadline, results)

    def release_lease(self, place: StateSecret, asked: str = "") -> None:
        """Delete the Lease of a `kubernetes` state, if a dead run or the lock `asked` holds it."""
        lease = self._cluster.get(place.lock)
        lock = locks.lock_in_lease(lease) if lease else None
        if lease and lock and ((holder := self._dead_holder(lock)) or lock.id == asked):
            self._cluster.delete(place.lock, lease)
            self._warn_of_release(lock, holder)

    def account_for_interruptions(self, state: TerraformState) -> None:
        """Put on record what dead applies had created, before another apply hides it."""
        runs = [run for run in self._runs() if interruptions.is_unaccounted(run)]
        earlier = records.read_interruption(self._tracked.latest.annotations)
        if runs and (found := interruptions.with_runs(earlier, runs, state.ids)):
            self._annotations.own_runs.update(run.key for run in runs)
            done = {run.key: run.at(run.renewed, accounted=True).annotation() for run in runs}
            self._annotations.write({records.INTERRUPTED: found.annotation(), **done})
            self._warn("InterruptedApply", interruptions.describe(found))

    def clear_unfinished(self) -> None:
        """Drop the earlier runs, once we have had the lock ourselves and checked the state."""
        self._drop([earlier for earlier in self.unfinished if not earlier.run.unsaved])

    def clear_harmless_unfinished(self) -> None:
        """Drop the earlier runs that changed nothing, once a plan has found no lock of theirs."""
        self._drop([u for u in self.unfinished if u.run.harmless and not u.run.unsaved])

    def unsaved_store(self, run: RunRecord) -> UnsavedStateStore:
        return UnsavedStateStore(self._cluster.unguarded, self._worker.state_namespace, run.id)

    def mark_saved(self, run: RunRecord) -> None:
        self._write_run(run.at(run.renewed, unsaved=False, accounted=True))
        self.unsaved_store(run).discard()
        self.unfinished = [self._judge(run) for run in self._runs()]

    def _drop(self, unfinished: list[UnfinishedRun]) -> None:
        keys = [earlier.run.key for earlier in unfinished]
        self._annotations.own_runs.update(keys)
        self._annotations.write(dict.fromkeys(keys))
        self.unfinished = [earlier for earlier in self.unfinished if earlier not in unfinished]

    def _dead_holder(self, lock: StateLock) -> RunRecord | None:
        return next(
            (u.run for u in self.unfinished if u.liveness is Liveness.DEAD and u.took(lock)), None
        )

    def _check_may_unlock(self, lock: StateLock) -> None:
        """Raise unless a person has asked for this lock's release, and no live run has it."""
        workspace = self._tracked.latest
        others = (other for other in self._cluster.workspaces() if other.uid != workspace.uid)
        if live := locks.live_holder(lock, others, _now()):
            raise WorkspaceError(locks.describe_live(*live))
        if workspace.annotations.get(records.UNLOCK) != lock.id:
            self._annotations.write({records.UNLOCK: None})
            raise StateLocked(
                locks.describe(lock, self.unfinished, _now(), workspace.key),
                event_message=locks.describe(lock, self.unfinished, None, workspace.key),
            )

    def _warn_of_release(self, lock: StateLock, holder: RunRecord | None) -> None:
        self._annotations.write({records.UNLOCK: None})
        if holder is None:
            self._warn("ReleasedStateLock", f"Released lock {lock.id} of {lock.who}, as asked.")
            return
        text = f"Released lock {lock.id}, left by our {holder.command} on {holder.replica}."
        if lock.operation != INIT:
            text += " Resources that it was creating may exist without being in the state."
        self._warn("ReleasedStateLock", text)

    def _run_once(
        self, terraform: Terraform, command: Command, deadline: Deadline, results: ReadResults
    ) -> Finished:
        deadline.raise_if_stopped()
        run = self._record_start(command)
        should_stop = (
            deadline.while_reading if command.name in (INIT, "plan") else deadline.while_writing
        )
        progress = RunProgress(run, terraform.redact)
        terraform = replace(terraform, launcher=terraform.launcher.with_listener(progress.read))
        try:
            finished = terraform.launch(command, self._renewing(progress, should_stop))
        except WorkspaceError:  # It never started.
            self._record_end({run.key: None})
            raise
        self._record_result(progress.run, command, finished, results)
        command.check(finished)
        return finished

    def _new_run(self, command: str) -> RunRecord:
        now = _now()
        return RunRecord(
            id=secrets.token_hex(8),
            command=command,
            replica=self._worker.name,
            who=_who(),
            token=self._workdir.token,
            pod=self._worker.pod,
            started=now,
            renewed=now,
            harmless=command in (INIT, "plan"),
        )

    def _record_start(self, command: Command) -> RunRecord:
        run = self._new_run(command.name)
        self._annotations.own_runs.add(run.key)
        key = self._tracked.initial.key
        note = {"namespace": key.namespace, "name": key.name, "run": run.annotation()}
        self._workdir.write_note(RUN_NOTE, note | {"group": key.group})
        if command.name != INIT:
            self._annotations.write_if_unchanged({run.key: run.annotation()})
        return run

    def _renewing(self, progress: RunProgress, should_stop: StopCheck) -> StopCheck:
        written, renewed = progress.run, progress.run.renewed

        def tick() -> Exception | None:
            nonlocal written, renewed
            run = progress.run
            # A full disk or an absent API server is no reason to interrupt an apply.
            with contextlib.suppress(OSError):
                os.utime(self._workdir.private / RUN_NOTE)
            # What it has created must leave this host at once, since the disk may die with it.
            every = locks.RENEW_EVERY if run == written else _PROGRESS_EVERY
            if run.command != INIT and _now() - renewed >= every:
                renewed = _now()
                with contextlib.suppress(KubeError):
                    self._annotations.write({run.key: run.at(renewed).annotation()})
                    written = run
            return should_stop()

        return tick

    def _record_result(
        self, run: RunRecord, command: Command, finished: Finished, results: ReadResults
    ) -> None:
        ended = run.at(_now(), ended=True)
        if self._workdir.errored_state():
            self._retry_through_outage(lambda: self._keep_unsaved_state(run, ended.renewed))
            self._workdir.delete_note(RUN_NOTE)
            raise WorkspaceError(
                "the state could not be saved. We have kept it, and will push it before anything "
                f"else runs. {CommandFailed(command.name, finished)}"
            )
        failure = CommandFailed(command.name, finished) if finished.code == 1 else None
        blocked = failure is not None and failure.blocked
        harmless = run.harmless or blocked
        ended = ended.at(ended.renewed, harmless=harmless, accounted=not finished.crashed)
        annotations: dict[str, str | None] = {run.key: ended.annotation()}
        try:
            if not blocked:
                annotations |= results(finished)
            if not _may_hold_the_lock(finished, failure):
                annotations[run.key] = None
        except (WorkspaceError, KubeError):
            # The command's own error says more than our failure to read what it left.
            command.check(finished)
            raise
        finally:
            self._record_end(annotations)

    def _record_end(self, annotations: Mapping[str, str | None]) -> None:
        self._retry_through_outage(lambda: self._annotations.write(annotations))
        self._workdir.delete_note(RUN_NOTE)

    def _keep_unsaved_state(self, run: RunRecord, ended: datetime) -> None:
        """Block the Workspace everywhere, copy the file off the Pod, and only then remove it."""
        file = self._workdir.errored_state()
        if file is not None:
            with contextlib.suppress(WorkspaceGone):
                self._write_run(run.at(max(run.renewed, ended), ended=True, unsaved=True))
            store, workspace = self.unsaved_store(run), self._tracked.initial
            store.save(file.read_bytes(), workspace.identity)
            file.unlink()
            log.warning("%s: kept unsaved state in %s", workspace.key.label, store.part(0).label)

    def _write_run(self, run: RunRecord) -> None:
        self._annotations.own_runs.add(run.key)
        self._annotations.write({run.key: run.annotation()})

    def _retry_through_outage(self, write: Callable[[], None]) -> None:
        """Retry while the API server is down. If that fails, the run's note allows a later try."""
        give_up = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return write()
            except KubeError as error:
                transient = error.status in (0, 429) or error.status >= 500
                if not transient or time.monotonic() > give_up:
                    raise
                time.sleep(1)

    def _runs(self) -> list[RunRecord]:
        return records.read_runs(self._tracked.latest.annotations)

    def _judge(self, run: RunRecord, last_seen: datetime | None = None) -> UnfinishedRun:
        pod = None
        if run.pod and not run.ended:
            with contextlib.suppress(KubeError):
                pod = self._cluster.get(POD.key(run.pod.namespace, run.pod.name))
        return locks.judge(run, self._workdir.token, last_seen, pod, _now())


def _may_hold_the_lock(finished: Finished, failure: CommandFailed | None) -> bool:
    if finished.crashed or _UNLOCK_FAILED.search(finished.stderr):
        return True
    # A request for the lock can succeed, and its answer be lost.
    return failure is not None and failure.blocked and not failure.lost_a_race


def _who() -> str:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = os.environ.get("USER", "")
    return f"{user}@{socket.gethostname()}"


def _now() -> datetime:
    return datetime.now(UTC)
