"""Say when a run's child processes must stop: at its timeout, or when the worker stops.

Losing the key's lease is not among the reasons. An interrupted apply taints what it was making,
and its record on the Workspace keeps other replicas away while it finishes.
"""

from collections.abc import Callable
from time import monotonic

from app.api import Pending
from tasks.terraform.model.durations import format_duration
from tasks.terraform.model.errors import WorkspaceError

KILL_AFTER_SECONDS = 300
"""How long a signalled CLI has to save its state."""
OVERTIME_SECONDS = KILL_AFTER_SECONDS + 600
"""How long past its timeout a run may spend on stopping the CLI and recording the result."""


class Deadline:
    def __init__(
        self,
        timeout_seconds: float,
        drain_seconds: Callable[[], float],
        stopping: Callable[[], bool],
    ) -> None:
        self._timeout_seconds = timeout_seconds
        self._drain_seconds = drain_seconds
        self._stopping = stopping
        self._started = monotonic()
        self._stop_seen: float | None = None

    def while_reading(self) -> Exception | None:
        """Return why a command that changes nothing must stop, if it must. It stops at once."""
        return self._reason_to_stop(lambda: 0)

    def while_writing(self) -> Exception | None:
        """Return why an apply or a destroy must stop. A stopping worker lets it drain first."""
        return self._reason_to_stop(self._drain_seconds)

    def raise_if_stopped(self) -> None:
        """Raise rather than start something new after the run should have ended."""
        if reason := self.while_reading():
            raise reason

    def _reason_to_stop(self, drain_seconds: Callable[[], float]) -> Exception | None:
        now = monotonic()
        if now - self._started > self._timeout_seconds:
            return WorkspaceError(
                f"timed out after {format_duration(self._timeout_seconds)}. If the module needs "
                "longer, raise WORKSPACE_TIMEOUT."
            )
        if self._stop_seen is None and self._stopping():
            self._stop_seen = now
        if self._stop_seen is not None and now - self._stop_seen >= drain_seconds():
            return Pending("the worker is stopping")
        return None
