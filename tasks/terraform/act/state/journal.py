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
from datetime import UTC, datetime

from app.kube.errors import KubeError
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import INIT, Command, Terraform
from tasks.terraform.act.cli.process import Finished, Watch
from tasks.terraform.act.deadline import Clock
from tasks.terraform.act.state.backend import StateSecret, initialised_backend
from tasks.terraform.act.state.unsaved import Vault
from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.decide import locks as holders
from tasks.terraform.decide.locks import Fate, Verdict
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.engine.tracked import Subject
from tasks.terraform.engine.worker import Replica
from tasks.terraform.model import records as ledger
from tasks.terraform.model.diagnostics import CommandFailed, StateLock
from tasks.terraform.model.errors import Gone, Postponed, WorkspaceError
from tasks.terraform.model.records import Run

log = logging.getLogger(__name__)

RUN_NOTE = "run.json"
"""Exists from a run's start until its result is recorded. Its mtime is its last sign of life."""

_PERSIST_SECONDS = 180
_UNSEEN_SECONDS = 1  # A run can take its lock between the last touch of its note and its death.
_KEPT_AT_EACH_END = 4
_KEPT_LOCK = re.compile(rb"Error releasing the state lock|[Ff]ailed to unlock|[Ee]rror unlocking")

Results = Callable[[], Mapping[str, str | None]]
"""Reads what a command has done, and returns the annotations that record it."""


class StateLocked(WorkspaceError):
    """The state's lock is not ours to release."""


class Journal:
    def __init__(
        self, subject: Subject, workdir: WorkDir, cluster: Cluster, replica: Replica
    ) -> None:
        self._subject = subject
        self._workdir = workdir
        self._cluster = cluster
        self._replica = replica
        self.leftovers: list[Verdict] = []
        """Earlier runs that never recorded their result."""

    def review(self) -> None:
        """Judge the earlier runs, and raise `Postponed` if one is still going."""
        self.leftovers = [self._judge(run) for run in self._runs()]
        for verdict in self.leftovers:
            if verdict.fate is Fate.ALIVE:
                raise Postponed(f"its {verdict.run.command} on {verdict.run.replica} is running")
        # Of many harmless runs, the first is the likeliest to hold the lock.
        harmless = [v for v in self.leftovers if v.run.harmless and not v.run.unsaved]
        others = [v for v in self.leftovers if not (v.run.harmless or v.run.unsaved)]
        surplus = harmless[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END] + others[: -2 * _KEPT_AT_EACH_END]
        self._drop(surplus)

    @property
    def may_have_left_a_lock(self) -> bool:
        """Whether a plan must look for one. A Workspace that only observes may not be able to."""
        writes = self._subject.first.permissions.writes
        return any(writes or verdict.run.command != INIT for verdict in self.leftovers)

    def recover_local_run(self) -> None:
        """Record the end of a run that was started in this directory and then left unattended."""
        note = self._workdir.recall(RUN_NOTE)
        if not note:
            # provider-terraform may have left one, on a volume that we have taken over.
            self._rescue(self._new_run("apply"), _now())
            return
        run = Run.model_validate_json(note["run"])
        touched = (self._workdir.private / RUN_NOTE).stat().st_mtime
        seen = datetime.fromtimestamp(touched + _UNSEEN_SECONDS, UTC)
        recorded = next((other for other in self._runs() if other.id == run.id), None)
        if self._workdir.errored_state():
            self._rescue(recorded or run, seen)
        elif run.token == self._workdir.token and recorded and not recorded.ended:
            self._end(self._judge(recorded, seen).ended_run())
        elif run.token == self._workdir.token and not recorded and run.command == INIT:
            self._end(self._judge(run, seen).ended_run())
        self._workdir.forget(RUN_NOTE)

    def run(
        self, terraform: Terraform, command: Command, clock: Clock, results: Results = dict
    ) -> Finished:
        """Run `command`, first releasing the state lock if a dead run of ours holds it."""
        try:
            return self._attempt(terraform, command, clock, results)
        except CommandFailed as failure:
            if (lock := failure.lock) is None:
                raise
            if (holder := self._dead_holder(lock)) is None:
                raise StateLocked(
                    holders.describe(lock, self.leftovers, _now()),
                    event_message=holders.describe(lock, self.leftovers, None),
                ) from failure
        workspace = (command.name == INIT and command.workspace) or terraform.workspace
        backend = initialised_backend(terraform.directory, terraform.launcher.env, workspace)
        # Where the state does not exist yet, `force-unlock` stops at the very lock that it is for.
        if lock.operation == INIT and backend.own_secret:
            self.release_lease(backend.own_secret)
        else:
            terraform.run(commands.unlock(lock.id, workspace), clock.while_reading)
            self._tell_of_release(lock, holder)
        return self._attempt(terraform, command, clock, results)

    def release_lease(self, place: StateSecret) -> None:
        """Delete the Lease of a `kubernetes` state, if a dead run of ours holds it."""
        lease = self._cluster.get(place.lock)
        lock = holders.lock_in_lease(lease) if lease else None
        if lease and lock and (holder := self._dead_holder(lock)):
            self._cluster.delete(place.lock, lease)
            self._tell_of_release(lock, holder)

    def clear_leftovers(self) -> None:
        """Drop the earlier runs, once we have had the lock ourselves and checked the state."""
        self._drop([verdict for verdict in self.leftovers if not verdict.run.unsaved])

    def clear_harmless_leftovers(self) -> None:
        """These need no check of the state, only that a plan has found no lock of theirs."""
        self._drop([v for v in self.leftovers if v.run.harmless and not v.run.unsaved])

    def vault(self, run: Run) -> Vault:
        return Vault(self._cluster.unguarded, self._replica.state_namespace, run.id)

    def mark_saved(self, run: Run) -> None:
        self._end(run.at(run.renewed, unsaved=False))
        self.vault(run).discard()
        self.leftovers = [self._judge(run) for run in self._runs()]

    def _drop(self, verdicts: list[Verdict]) -> None:
        keys = [verdict.run.key for verdict in verdicts]
        self._subject.own_runs.update(keys)
        self._subject.record(dict.fromkeys(keys))
        self.leftovers = [verdict for verdict in self.leftovers if verdict not in verdicts]

    def _dead_holder(self, lock: StateLock) -> Run | None:
        return next((v.run for v in self.leftovers if v.fate is Fate.DEAD and v.took(lock)), None)

    def _tell_of_release(self, lock: StateLock, holder: Run) -> None:
        text = f"Released lock {lock.id}, left by our {holder.command} on {holder.replica}."
        if lock.operation != INIT:
            text += " Resources that it was creating may exist without being in the state."
        self._subject.warn("ReleasedStateLock", text)

    def _attempt(
        self, terraform: Terraform, command: Command, clock: Clock, results: Results
    ) -> Finished:
        clock.checkpoint()
        run = self._open(command)
        watch = clock.while_reading if command.name in (INIT, "plan") else clock.while_writing
        try:
            finished = terraform.launch(command, self._renewing(run, watch))
        except WorkspaceError:  # It never started.
            self._close({run.key: None})
            raise
        self._conclude(run, command, finished, results)
        command.check(finished)
        return finished

    def _new_run(self, command: str) -> Run:
        now = _now()
        return Run(
            id=secrets.token_hex(8),
            command=command,
            replica=self._replica.name,
            who=_who(),
            token=self._workdir.token,
            pod=self._replica.pod,
            started=now,
            renewed=now,
            harmless=command in (INIT, "plan"),
        )

    def _open(self, command: Command) -> Run:
        run = self._new_run(command.name)
        self._subject.own_runs.add(run.key)
        name = self._subject.first.name
        note = {"namespace": name.namespace, "name": name.name, "run": run.annotation()}
        self._workdir.remember(RUN_NOTE, note)
        if command.name != INIT:
            self._subject.commit({run.key: run.annotation()})
        return run

    def _renewing(self, run: Run, watch: Watch) -> Watch:
        renewed = run.renewed

        def tick() -> Exception | None:
            nonlocal renewed
            # A full disk or an absent API server is no reason to interrupt an apply.
            with contextlib.suppress(OSError):
                os.utime(self._workdir.private / RUN_NOTE)
            if run.command != INIT and _now() - renewed >= holders.RENEW_EVERY:
                renewed = _now()
                with contextlib.suppress(KubeError):
                    self._subject.record({run.key: run.at(renewed).annotation()})
            return watch()

        return tick

    def _conclude(self, run: Run, command: Command, finished: Finished, results: Results) -> None:
        ended = run.at(_now(), ended=True)
        if self._workdir.errored_state():
            self._persistently(lambda: self._rescue(run, ended.renewed))
            self._workdir.forget(RUN_NOTE)
            raise WorkspaceError(
                "the state could not be saved. We have kept it, and will push it before anything "
                f"else runs. {CommandFailed(command.name, finished)}"
            )
        failure = CommandFailed(command.name, finished) if finished.code == 1 else None
        blocked = failure is not None and failure.blocked
        ended = ended.at(ended.renewed, harmless=run.harmless or blocked)
        annotations: dict[str, str | None] = {run.key: ended.annotation()}
        try:
            if not blocked:
                annotations |= results()
            if not _may_hold_the_lock(finished, failure):
                annotations[run.key] = None
        except (WorkspaceError, KubeError):
            # The command's own error says more than our failure to read what it left.
            command.check(finished)
            raise
        finally:
            self._close(annotations)

    def _close(self, annotations: Mapping[str, str | None]) -> None:
        self._persistently(lambda: self._subject.record(annotations))
        self._workdir.forget(RUN_NOTE)

    def _rescue(self, run: Run, ended: datetime) -> None:
        """Block the Workspace everywhere, copy the file off the Pod, and only then remove it."""
        file = self._workdir.errored_state()
        if file is not None:
            with contextlib.suppress(Gone):
                self._end(run.at(max(run.renewed, ended), ended=True, unsaved=True))
            vault, workspace = self.vault(run), self._subject.first
            vault.store(file.read_bytes(), workspace.identity)
            file.unlink()
            log.warning("%s: kept unsaved state in %s", workspace.name, vault.part(0))

    def _end(self, run: Run) -> None:
        self._subject.own_runs.add(run.key)
        self._subject.record({run.key: run.annotation()})

    def _persistently(self, write: Callable[[], None]) -> None:
        """Ride out an API outage. Past that, the note on disk lets a later pass or sweep finish."""
        give_up = time.monotonic() + _PERSIST_SECONDS
        while True:
            try:
                return write()
            except KubeError as error:
                transient = error.status in (0, 429) or error.status >= 500
                if not transient or time.monotonic() > give_up:
                    raise
                time.sleep(1)

    def _runs(self) -> list[Run]:
        return ledger.read_runs(self._subject.latest.annotations)

    def _judge(self, run: Run, last_seen: datetime | None = None) -> Verdict:
        pod = None
        if run.pod and not run.ended:
            with contextlib.suppress(KubeError):
                pod = self._cluster.get(Name("v1", "Pod", run.pod.namespace, run.pod.name))
        return holders.judge(run, self._workdir.token, last_seen, pod, _now())


def _may_hold_the_lock(finished: Finished, failure: CommandFailed | None) -> bool:
    if finished.crashed or _KEPT_LOCK.search(finished.stderr):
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
