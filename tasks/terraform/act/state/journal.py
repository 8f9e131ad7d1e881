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
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from app.api import KubeError, Pending
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.state.backend import StateSecret, initialised_backend
from tasks.terraform.act.state.progress import CommandProgress
from tasks.terraform.act.state.unsaved import UnsavedStateStore
from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.decide import interruptions, locks
from tasks.terraform.decide.locks import Liveness, UnfinishedCommand
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.model import limits, records
from tasks.terraform.model.diagnostics import CommandFailed, Finished, StateLock, StopCheck
from tasks.terraform.model.errors import Halted, WorkspaceError, WorkspaceGone
from tasks.terraform.model.keys import POD
from tasks.terraform.model.leases import lock_in_lease
from tasks.terraform.model.records import INIT, CommandRecord
from tasks.terraform.model.state import TerraformState
from tasks.terraform.report.writer import Annotations, WorkspaceWriter
from tasks.terraform.worker import LocalWorker

log = logging.getLogger(__name__)

COMMAND_NOTE = "run.json"
"""Exists from a command's start until its result is recorded. Its mtime is a sign of life."""

_OUTAGE_SECONDS = 180
_UNSEEN_SECONDS = 1  # It can take its lock between the last touch of its note and its death.
_KEPT_AT_EACH_END = 4
_PROGRESS_EVERY = timedelta(seconds=1)
_UNLOCK_FAILED = re.compile(
    rb"Error releasing the state lock|[Ff]ailed to unlock|[Ee]rror unlocking"
)

ReadResults = Callable[[Finished], Annotations]
"""Reads what a command has done, and returns the annotations that record it."""


class StateLocked(Halted):
    """The state's lock is not ours to release."""

    def __init__(self, lock_id: str, message: str, event_message: str) -> None:
        super().__init__(message, event_message=event_message)
        self.lock_id = lock_id


class Journal:
    """Launches one run's commands, and cleans up after earlier ones."""

    def __init__(self, writer: WorkspaceWriter, workdir: WorkDir, worker: LocalWorker) -> None:
        self._writer, self._cluster = writer, writer.cluster
        self._workdir, self._worker = workdir, worker
        self.unfinished: list[UnfinishedCommand] = []
        """Earlier commands that never recorded their result."""

    def check_earlier_commands(self) -> None:
        """Fill `unfinished`, and raise `Pending` if one of those is still going."""
        self.unfinished = [self._judge(record) for record in self._records()]
        for earlier in self.unfinished:
            if earlier.liveness is Liveness.ALIVE:
                raise Pending(
                    f"its {earlier.record.command} on {earlier.record.replica} is running"
                )
        # Bound the annotations. Keep the oldest harmless ones too: they most likely hold the lock.
        harmless = [u for u in self.unfinished if u.record.harmless and not u.record.unsaved]
        others = [u for u in self.unfinished if not (u.record.harmless or u.record.unsaved)]
        surplus = harmless[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END] + others[: -2 * _KEPT_AT_EACH_END]
        self._drop(surplus)

    @property
    def may_have_left_a_lock(self) -> bool:
        """Whether the next plan must take the lock, to find one that an earlier command left.

        After an init, a Workspace that only observes does not try: it may lack the right to lock.
        """
        writes = permissions_of(self._writer.initial).writes
        ours = any(writes or earlier.record.command != INIT for earlier in self.unfinished)
        return ours or records.UNLOCK in self._writer.latest.annotations

    def recover_local_command(self) -> None:
        """Record the end of a command that began in this directory, and whose worker then died."""
        note = self._workdir.read_note(COMMAND_NOTE)
        if not note:
            # provider-terraform may have left an errored.tfstate, on a volume that we took over.
            self._keep_unsaved_state(self._new_record("apply"), _now())
            return
        record = CommandRecord.model_validate_json(note["run"])
        touched = (self._workdir.private / COMMAND_NOTE).stat().st_mtime
        seen = datetime.fromtimestamp(touched + _UNSEEN_SECONDS, UTC)
        recorded = next((other for other in self._records() if other.id == record.id), None)
        if self._workdir.errored_state():
            self._keep_unsaved_state(recorded or record, seen)
        elif record.token == self._workdir.token and recorded and not recorded.ended:
            self._write_record(self._judge(recorded, seen).ended_record())
        elif record.token == self._workdir.token and not recorded and record.command == INIT:
            self._write_record(self._judge(record, seen).ended_record())
        self._workdir.delete_note(COMMAND_NOTE)

    def launch(
        self,
        terraform: Terraform,
        command: Command,
        deadline: Deadline,
        results: ReadResults = lambda _: {},
    ) -> Finished:
        """Run `command`, first releasing the state lock if its holder is known to be dead."""
        try:
            return self._launch_once(terraform, command, deadline, results)
        except CommandFailed as failure:
            if (lock := failure.lock) is None:
                raise
            if (holder := self._dead_holder(lock)) is None:
                self._check_may_unlock(lock)
        workspace = (command.name == INIT and command.workspace) or terraform.workspace
        backend = initialised_backend(self._workdir, terraform, workspace)
        # While the state does not exist, `force-unlock` needs the lock that it should release.
        if lock.operation == INIT and backend.own_secret:
            self.release_lease(backend.own_secret, asked=lock.id if holder is None else "")
        else:
            terraform.run(commands.unlock(lock.id, workspace), deadline.while_reading)
            self._warn_of_release(lock, holder)
        return self._launch_once(terraform, command, deadline, results)

    def release_lease(self, place: StateSecret, asked: str = "") -> None:
        """Delete a `kubernetes` state's Lease, if its lock is a dead command's or `asked`."""
        lease = self._cluster.get(place.lock)
        lock = lock_in_lease(lease)
        if lease and lock and ((holder := self._dead_holder(lock)) or lock.id == asked):
            self._cluster.delete(place.lock, lease)
            self._warn_of_release(lock, holder)

    def account_for_interruptions(self, state: TerraformState) -> None:
        """Put on record what dead applies had created, before another apply hides it."""
        dead = [record for record in self._records() if interruptions.is_unaccounted(record)]
        earlier = records.read_interruption(self._writer.latest.annotations)
        if dead and (found := interruptions.with_commands(earlier, dead, state.ids)):
            self._writer.own_commands.update(record.key for record in dead)
            done = {
                record.key: record.at(record.renewed, accounted=True).annotation()
                for record in dead
            }
            self._writer.annotate({records.INTERRUPTED: found.annotation(), **done})
            self._writer.warn("InterruptedApply", interruptions.describe(found))

    def clear_unfinished(self) -> None:
        """Drop the earlier commands, once we have had the lock ourselves and checked the state."""
        self._drop([earlier for earlier in self.unfinished if not earlier.record.unsaved])

    def clear_harmless_unfinished(self) -> None:
        """Drop the commands that changed nothing, once a plan has found no lock of theirs."""
        self._drop([u for u in self.unfinished if u.record.harmless and not u.record.unsaved])

    def unsaved_store(self, record: CommandRecord) -> UnsavedStateStore:
        return UnsavedStateStore(
            self._cluster.unguarded,
            self._worker.state_namespace,
            record.id,
            self._writer.initial.identity,
        )

    def mark_saved(self, record: CommandRecord) -> None:
        self._write_record(record.at(record.renewed, unsaved=False, accounted=True))
        self.unsaved_store(record).discard()
        self.unfinished = [self._judge(record) for record in self._records()]

    def _drop(self, unfinished: list[UnfinishedCommand]) -> None:
        keys = [earlier.record.key for earlier in unfinished]
        self._writer.own_commands.update(keys)
        self._writer.annotate(dict.fromkeys(keys))
        self.unfinished = [earlier for earlier in self.unfinished if earlier not in unfinished]

    def _dead_holder(self, lock: StateLock) -> CommandRecord | None:
        return next(
            (u.record for u in self.unfinished if u.liveness is Liveness.DEAD and u.took(lock)),
            None,
        )

    def _check_may_unlock(self, lock: StateLock) -> None:
        """Raise unless a person has asked for this lock's release, and nothing live has it."""
        workspace = self._writer.latest
        believes = self._worker.settings.believes
        others = [other for other in self._cluster.workspaces() if other.uid != workspace.uid]
        believed = (other for other in others if believes(other.key, workspace.key))
        if live := locks.live_holder(lock, believed, _now()):
            raise WorkspaceError(locks.describe_live(*live))
        if workspace.annotations.get(records.UNLOCK) != lock.id:
            self._writer.annotate({records.UNLOCK: None})
            said = locks.live_holder(lock, others, _now())
            hint = f" Ask first: {said[0].key.label} says that it holds this lock." if said else ""
            raise StateLocked(
                lock.id,
                locks.describe(lock, self.unfinished, _now(), workspace.key) + hint,
                event_message=locks.describe(lock, self.unfinished, None, workspace.key) + hint,
            )

    def _warn_of_release(self, lock: StateLock, holder: CommandRecord | None) -> None:
        self._writer.annotate({records.UNLOCK: None})
        if holder is None:
            self._writer.warn(
                "ReleasedStateLock", f"Released lock {lock.id} of {lock.who}, as asked."
            )
            return
        text = f"Released lock {lock.id}, left by our {holder.command} on {holder.replica}."
        if lock.operation != INIT:
            text += " Resources that it was creating may exist without being in the state."
        self._writer.warn("ReleasedStateLock", text)

    def _launch_once(
        self, terraform: Terraform, command: Command, deadline: Deadline, results: ReadResults
    ) -> Finished:
        deadline.raise_if_stopped()
        record = self._record_start(command)
        should_stop = (
            deadline.while_reading if command.name in (INIT, "plan") else deadline.while_writing
        )
        progress = CommandProgress(record, terraform.redact)
        terraform = replace(terraform, launcher=terraform.launcher.with_listener(progress.read))
        try:
            finished = terraform.launch(command, self._renewing(progress, should_stop))
        except WorkspaceError:  # It never started.
            self._record_end({record.key: None})
            raise
        self._record_result(progress.record, command, finished, results)
        command.check(finished)
        return finished

    def _new_record(self, command: str) -> CommandRecord:
        now = _now()
        return CommandRecord(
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

    def _record_start(self, command: Command) -> CommandRecord:
        record = self._new_record(command.name)
        self._writer.own_commands.add(record.key)
        key = self._writer.initial.key
        note = {"namespace": key.namespace, "name": key.name, "run": record.annotation()}
        self._workdir.write_note(COMMAND_NOTE, note | {"group": key.group})
        if command.name != INIT:
            self._writer.annotate_if_unchanged({record.key: record.annotation()})
        return record

    def _renewing(self, progress: CommandProgress, should_stop: StopCheck) -> StopCheck:
        written, renewed = progress.record, progress.record.renewed

        def tick() -> Exception | None:
            nonlocal written, renewed
            record = progress.record
            # A full disk or an absent API server is no reason to interrupt an apply.
            with contextlib.suppress(OSError):
                os.utime(self._workdir.private / COMMAND_NOTE)
            # What it has created must leave this host at once, since the disk may die with it.
            every = locks.RENEW_EVERY if record == written else _PROGRESS_EVERY
            if record.command != INIT and _now() - renewed >= every:
                renewed = _now()
                with contextlib.suppress(KubeError):
                    self._writer.annotate({record.key: record.at(renewed).annotation()})
                    written = record
            return should_stop()

        return tick

    def _record_result(
        self, record: CommandRecord, command: Command, finished: Finished, results: ReadResults
    ) -> None:
        ended = record.at(_now(), ended=True)
        if self._workdir.errored_state():
            self._retry_through_outage(lambda: self._keep_unsaved_state(record, ended.renewed))
            self._workdir.delete_note(COMMAND_NOTE)
            raise WorkspaceError(
                "the state could not be saved. We have kept it, and will push it before anything "
                f"else runs. {CommandFailed(command.name, finished)}"
            )
        failure = CommandFailed(command.name, finished) if finished.code == 1 else None
        blocked = failure is not None and failure.blocked
        harmless = record.harmless or blocked
        ended = ended.at(ended.renewed, harmless=harmless, accounted=not finished.crashed)
        annotations: dict[str, str | None] = {record.key: ended.annotation()}
        try:
            if not blocked:
                annotations |= results(finished)
            if not _may_hold_the_lock(finished, failure):
                annotations[record.key] = None
        except (WorkspaceError, KubeError):
            # The command's own error says more than our failure to read what it left.
            command.check(finished)
            raise
        finally:
            self._record_end(annotations)

    def _record_end(self, annotations: Annotations) -> None:
        self._retry_through_outage(lambda: self._writer.annotate(annotations))
        self._workdir.delete_note(COMMAND_NOTE)

    def _keep_unsaved_state(self, record: CommandRecord, ended: datetime) -> None:
        """Block the Workspace everywhere, copy the file off the Pod, and only then remove it."""
        file = self._workdir.errored_state()
        if file is None:
            return
        is_too_large = file.lstat().st_size > limits.UNSAVED_STATE_BYTES
        # Such a file stays, so each later run here finds it again.
        if not (is_too_large and any(other.unsaved for other in self._records())):
            with contextlib.suppress(WorkspaceGone):
                self._write_record(record.at(max(record.renewed, ended), ended=True, unsaved=True))
        if is_too_large:
            self._workdir.delete_note(COMMAND_NOTE)
            raise Halted(
                f"halted: the unsaved state {file} on {self._worker.name} is over the limit of "
                f"{limits.in_words(limits.UNSAVED_STATE_BYTES)}, so that is its only copy. `state "
                f"push` it, then remove the file and the annotation {records.COMMAND_PREFIX}ID."
            )
        store, workspace = self.unsaved_store(record), self._writer.initial
        store.save(self._workdir.read(file, limits.UNSAVED_STATE_BYTES) or b"")
        self._workdir.delete(file)
        log.warning("%s: kept unsaved state in %s", workspace.key.label, store.part(0).label)

    def _write_record(self, record: CommandRecord) -> None:
        self._writer.own_commands.add(record.key)
        self._writer.annotate({record.key: record.annotation()})

    def _retry_through_outage(self, write: Callable[[], None]) -> None:
        """Retry while the API server is down. If that fails, the note allows a later try."""
        give_up = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return write()
            except KubeError as error:
                transient = error.status in (0, 429) or error.status >= 500
                if not transient or time.monotonic() > give_up:
                    raise
                time.sleep(1)

    def _records(self) -> list[CommandRecord]:
        return records.read_commands(self._writer.latest.annotations)

    def _judge(self, record: CommandRecord, last_seen: datetime | None = None) -> UnfinishedCommand:
        pod = None
        if record.pod and not record.ended:
            with contextlib.suppress(KubeError):
                pod = self._cluster.get(POD.key(record.pod.namespace, record.pod.name))
        return locks.judge(record, self._workdir.token, last_seen, pod, _now())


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
