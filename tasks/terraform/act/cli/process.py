"""Run a child process so that neither stopping it nor a crash of the worker loses its work.

Output goes to files, because a child whose pipe has lost its reader dies of SIGPIPE with its
state unsaved. The child has its own session, so a signal to the worker's group misses it. It
gets one SIGTERM at most: a second makes Terraform abandon the resource in flight.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self, TypeVar, TypeVarTuple

from tasks.terraform.act.cli.landlock import Confinement
from tasks.terraform.model import limits
from tasks.terraform.model.diagnostics import Finished, StopCheck
from tasks.terraform.model.errors import WorkspaceError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_TICK_SECONDS = 0.2
_CHUNK_BYTES = 256 * limits.KIB

Listener = Callable[[list[str]], None]
"""Is given the lines that a child has printed since the last call, which may be none."""


@dataclass(frozen=True)
class Launcher:
    """Starts the child processes of one run, all with one environment."""

    env: Mapping[str, str]
    scratch: Path
    inherited: tuple[int, ...] = ()
    """Descriptors that the child keeps open, so that our file locks outlive us while it does."""
    listeners: tuple[Listener, ...] = ()
    confinement: Confinement | None = None
    check_disk: StopCheck = field(default=lambda: None)

    @property
    def confined(self) -> bool:
        return self.confinement is not None

    def with_env(self, extra: Mapping[str, str]) -> Self:
        return replace(self, env={**self.env, **extra})

    def with_listener(self, listener: Listener) -> Self:
        return replace(self, listeners=(*self.listeners, listener))

    def call(self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Call a function of ours with no more access to files than a child has."""
        if self.confinement is None:
            return function(*arguments)
        return self.confinement.call(lambda: function(*arguments))

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        should_stop: StopCheck,
        grace_seconds: float,
        *,
        whole_output: bool = True,
    ) -> Finished:
        """Run a child. If `should_stop` says so, send SIGTERM, and kill after `grace_seconds`.

        Listeners get every line. The result has only the end, unless `whole_output` is true.
        """
        with self._capture() as stdout, self._capture() as stderr:
            child = self._start(argv, cwd, stdout, stderr)
            tail = _Tail(stdout, self.listeners)

            def tick() -> Exception | None:
                tail.deliver()
                return should_stop() or self.check_disk()

            interruption = _supervise(child, tick, grace_seconds, (stdout, stderr))
            if interruption or child.returncode < 0 or self.confined:
                # Providers and provisioners outlive a CLI that did not end in its own time, and
                # a confined run may leave nothing behind.
                _kill_group(child.pid)
            tail.deliver()
            interruption = interruption or _overflow((stdout, stderr)) or self.check_disk()
            kept = limits.KEPT_OUTPUT_BYTES
            printed = _end(stdout, limits.OUTPUT_BYTES if whole_output else kept)
            return Finished(
                child.returncode, printed, _end(stderr, kept), interruption, self.confined
            )

    def _capture(self) -> IO[bytes]:
        # The file has no name, so any secrets in it vanish when the last process closes it.
        return tempfile.TemporaryFile("a+b", buffering=0, dir=self.scratch)

    def _start(
        self, argv: Sequence[str], cwd: Path, stdout: IO[bytes], stderr: IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        def start(
            argv: Sequence[str], env: Mapping[str, str], *descriptors: int
        ) -> "subprocess.Popen[bytes]":
            return subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                pass_fds=(*self.inherited, *descriptors),
            )

        env = {**self.env, "PWD": str(cwd)}
        try:
            if self.confinement is None:
                return start(argv, env)
            with self.confinement.command(argv, env) as confined:
                return start(*confined)
        except (OSError, ValueError) as error:
            raise WorkspaceError(
                f"cannot start {Path(argv[0]).name}: {error}. Check that it is installed, and "
                "move large or binary values from vars and env to varFiles."
            ) from error


@dataclass
class _Tail:
    """Follows a file that a child is writing, a whole line at a time."""

    file: IO[bytes]
    listeners: Sequence[Listener]
    offset: int = 0

    def deliver(self) -> None:
        end = min(os.fstat(self.file.fileno()).st_size, limits.OUTPUT_BYTES)
        while self.listeners:
            lines = self._next_lines()
            for listener in self.listeners:
                listener(lines)
            if not lines or self.offset >= end:
                return

    def _next_lines(self) -> list[str]:
        chunk = os.pread(self.file.fileno(), _CHUNK_BYTES, self.offset)
        whole, newline, _ = chunk.rpartition(b"\n")
        if not newline and len(chunk) == _CHUNK_BYTES:
            whole = chunk  # A line that is longer than this comes in pieces.
        self.offset += len(whole + newline)
        return whole.decode(errors="replace").split("\n") if whole or newline else []


def _supervise(
    child: "subprocess.Popen[bytes]",
    should_stop: StopCheck,
    grace_seconds: float,
    files: Sequence[IO[bytes]],
) -> Exception | None:
    # Popen.wait with a timeout polls. A thread that blocks sees the exit at once.
    reaper = threading.Thread(target=child.wait, name=f"reap-{child.pid}", daemon=True)
    reaper.start()
    interruption: Exception | None = None
    kill_at = float("inf")
    while True:
        reaper.join(_TICK_SECONDS)
        if not reaper.is_alive():
            break
        reason = _reason_to_stop(should_stop)
        if overflow := _overflow(files):
            reason = overflow
            for file in files:
                file.truncate(0)
        if reason and not interruption:
            interruption, kill_at = reason, time.monotonic() + grace_seconds
            child.send_signal(signal.SIGTERM)
        if time.monotonic() >= kill_at:
            _kill_group(child.pid)
    return interruption


def _reason_to_stop(should_stop: StopCheck) -> Exception | None:
    """Treat a failed check as a reason to stop, so that the child is never left unsupervised."""
    try:
        return should_stop()
    except Exception as error:
        return error


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _overflow(files: Sequence[IO[bytes]]) -> WorkspaceError | None:
    if sum(os.fstat(file.fileno()).st_size for file in files) <= limits.OUTPUT_BYTES:
        return None
    return WorkspaceError(
        f"the command printed more than the limit of {limits.in_words(limits.OUTPUT_BYTES)} and "
        "was stopped. Quieten the module's provisioners, unset TF_LOG, or split the Workspace."
    )


def _end(file: IO[bytes], size: int) -> bytes:
    file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
    return file.read(size)
