"""Run a child process that cannot outlive this one.

The promise covers the child's process group, and holds even if this process is killed with
SIGKILL. A grandchild that starts a group of its own is beyond it.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from app.sandbox.errors import SandboxError

# A subshell waits on a pipe that only we can write to, and kills the group when the pipe closes.
# The program then replaces the shell, so the pid is its own. PR_SET_PDEATHSIG would not do: it is
# Linux only, misses grandchildren, and fires when the starting *thread* ends.
_TETHER = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -KILL 0) &
exec "$@" 3<&-
"""


class Process:
    """A program that can be started, stopped and started again, appending to one log.

    `env` is the child's whole environment; None inherits ours. If `ready` is given, `start`
    returns once it is true. An OSError from it means "not yet".
    """

    def __init__(
        self,
        name: str,
        argv: Sequence[str | Path],
        env: Mapping[str, str] | None,
        log: Path,
        *,
        cwd: Path | None = None,
        ready: Callable[[], bool] | None = None,
    ) -> None:
        self.name = name
        self.argv = [str(word) for word in argv]
        self.env = None if env is None else dict(env)
        self.log = log
        self._cwd = cwd
        self._ready = ready
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        if self._child is None:
            raise SandboxError(f"{self.name} has not been started.")
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return None if self._child is None else self._child.poll()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def stopped(self) -> bool:
        """Whether `stop` or `kill` has ended it, as opposed to its ending by itself."""
        return (
            self._child is not None and self._child.stdin is not None and self._child.stdin.closed
        )

    def start(self, *, wait: bool = True) -> Self:
        if self.running:
            raise SandboxError(f"{self.name} is already running.")
        self.kill()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, self.name, *self.argv],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                env=self.env,
                cwd=self._cwd,
                start_new_session=True,
            )
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self, timeout_seconds: float = 180) -> None:
        if self._ready is None:
            return
        deadline = time.monotonic() + timeout_seconds
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                if self._ready():
                    return
            time.sleep(0.05)
        if self.running:
            raise SandboxError(f"{self.name} was not ready in {timeout_seconds} s. {self._tail()}")
        raise SandboxError(self.exit_report())

    def wait(self, timeout_seconds: float | None = None) -> int | None:
        """Return the exit code, or None if the program is still running when time is up."""
        if self._child is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout_seconds)
        return self.returncode

    def signal(self, number: int) -> None:
        """Signal the program alone, as a kubelet would, and not its children."""
        if self._child is not None:
            self._child.send_signal(number)

    def stop(self, grace_seconds: float = 30) -> int | None:
        """Send SIGTERM, then kill whatever is left after the grace period."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            self.wait(grace_seconds)
        finally:
            self.kill()
        return self.returncode

    def kill(self) -> None:
        """Kill the program and its children at once."""
        child = self._child
        if child is None or child.stdin is None or child.stdin.closed:
            return
        # The tether keeps the group alive until now, so its id cannot have been reused.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        child.stdin.close()
        child.wait()

    def restart(self) -> Self:
        self.stop()
        return self.start()

    def log_text(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def exit_report(self) -> str:
        """Say how the program ended, with its last words."""
        code = self.returncode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"{self.name} {how}. {self._tail()}"

    def _tail(self) -> str:
        lines = self.log_text().splitlines()[-15:]
        return "\n  ".join([f"The end of {self.log}:", *(line[:300] for line in lines)])
