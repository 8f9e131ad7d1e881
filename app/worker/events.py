"""Show each run in Flower as a task of its own, named after its object."""

from typing import Any

from app.fleet.queue import Lease, Outcome


class RunEvents:
    def __init__(self) -> None:
        self.dispatcher: Any = None
        """Celery's, which sends events in batches. None until the worker has connected."""

    def started(self, lease: Lease) -> None:
        self._send(
            "task-received", lease, name=lease.key.label, args=f"['{lease.key}']", kwargs="{}"
        )
        self._send("task-started", lease)

    def ended(self, lease: Lease, outcome: Outcome, seconds: float) -> None:
        if outcome.error is None:
            self._send("task-succeeded", lease, result=repr(outcome.result), runtime=seconds)
        else:
            self._send("task-failed", lease, exception=f"ReconcileFailed({outcome.error!r})")

    def _send(self, event: str, lease: Lease, **fields: object) -> None:
        if self.dispatcher:
            self.dispatcher.send(event, uuid=lease.token, **fields)
