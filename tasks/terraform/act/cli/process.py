"""Run a child process so that stopping it, or losing us, does not lose its work.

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
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError

_TICK_SECONDS = 0.2

Watch = Callable[[], Exception | None]
"""Called a few times a second while a child runs. It returns why to stop it, or None."""


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: bytes
    stderr: bytes
    interruption: Exception | None = None
    """Why we signalled the child, if we did."""

    @property
    def crashed(self) -> bool:
        """Whether it ended without the chance to tidy up. Go's own fatal errors exit with 2."""
        return self.code not in (0, 1, 2) or (self.code == 2 and b"\ngoroutine " in self.stderr)


@dataclass(frozen=True)
class Launcher:
    """What every child of one pass shares."""

    env: Mapping[str, str]
    scratch: Path
    inherited: tuple[int, ...] = ()
    """Descriptors that the child keeps open, so that our file locks outlive us while it does."""

    def run(self, argv: Sequence[str], cwd: Path, watch: Watch, grace_seconds: float) -> Finished:
        """Run to the end. If `watch` objects, signal once, and kill after `grace_seconds`."""
        with self._capture() as stdout, self._capture() as stderr:
            child = self._start(argv, cwd, stdout, stderr)
            interruption = _supervise(child, watch, grace_seconds, (stdout, stderr))
            interruption = interruption or _overflow((stdout, stderr))
            return Finished(child.returncode, _read(stdout), _read(stderr), interruption)

    def _capture(self) -> IO[bytes]:
        # It has no name, so what it holds of state and secrets goes with the last process.
        return tempfile.TemporaryFile("a+b", buffering=0, dir=self.scratch)

    def _start(
        self, argv: Sequence[str], cwd: Path, stdout: IO[bytes], stderr: IO[bytes]
    ) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                argv,
                cwd=cwd,
                env={**self.env, "PWD": str(cwd)},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                pass_fds=self.inherited,
            )
        except (OSError, ValueError) as error:
            raise WorkspaceError(
                f"cannot start {Path(argv[0]).name}: {error}. Check that it is installed, and "
                "move large or binary values from vars and env to varFiles."
            ) from error


def _supervise(
    child: "subprocess.Popen[bytes]", watch: Watch, grace_seconds: float, files: Sequence[IO[bytes]]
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
        objection = _ask(watch)
        if overflow := _overflow(files):
            objection = overflow
            for file in files:
                file.truncate(0)
        if objection and not interruption:
            interruption, kill_at = objection, time.monotonic() + grace_seconds
            child.send_signal(signal.SIGTERM)
        if time.monotonic() >= kill_at:
            _kill_group(child.pid)
    if interruption or child.returncode < 0:
        # Providers and provisioners outlive a CLI that did not end in its own time.
        _kill_group(child.pid)
    return interruption


def _ask(watch: Watch) -> Exception | None:
    """Never leave a child unattended because its watch failed."""
    try:
        return watch()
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


def _read(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(limits.OUTPUT_BYTES)
