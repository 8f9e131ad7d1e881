"""What the engine knows of a run in progress, and whether it may go on. Internal."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from app.api.objects import Object
from app.api.runtime import Runtime
from app.core.errors import Interrupted
from app.fleet.holds import Hold
from app.fleet.queue import Lease
from app.fleet.rwlock import Side, lock_label
from app.kube.events import record_event

log = logging.getLogger(__name__)


class ActiveRun:
    def __init__(self, runtime: Runtime, lease: Lease, scope: str, deadline: float) -> None:
        """`scope` is that of its store, and `deadline` is on the monotonic clock."""
        self.runtime, self.fleet = runtime, runtime._fleet
        self.lease, self.scope = lease, scope
        self.began = time.monotonic()
        self.subject = Object()
        """The object as of the run's last write to it."""
        self.dependencies: dict[str, list[dict[str, Any]]] = {}
        """Those of its snapshot, by kind."""
        self.stalled: str | None = None
        self.said_unready = False
        """Whether it has set the condition Ready to False."""
        self.warnings: list[str] = []
        """The messages of the Warning Events that it has recorded."""
        self._deadline = deadline
        self._holds: dict[Hold, str] = {lease.hold: "lease"}

    def check(self) -> None:
        for hold, name in list(self._holds.items()):
            if not hold.valid:
                raise Interrupted(f"The run lost its {name}, and was stopped.")
        if not self.lease.permitted.is_set():
            raise Interrupted(
                "The run was stopped, because another fleet, or the controller that this fleet "
                "replaces, may be running. `reconfleet status` says more."
            )
        if time.monotonic() > self._deadline:
            raise Interrupted("The run passed its timeout, and was stopped.")

    def report_warning(self, text: str) -> None:
        """Pass on a warning with which the API server has answered a write."""
        message = f"The API server warns: {text}"
        if text.startswith("unknown field"):
            message += ". It has dropped that field. Add it to the CRD, or correct its name."
            self.stalled = self.stalled or message
        # The server prefers another style of name for some finalizers, which cannot be renamed.
        if message in self.warnings or text.startswith("metadata.finalizers"):
            return
        self.warnings.append(message)
        log.warning("%s", message)
        if self.subject:
            kube, replica = self.fleet.kube, self.fleet.settings.replica
            record_event(kube, self.subject, "APIWarning", message, warning=True, replica=replica)

    @contextmanager
    def locked(self, names: Sequence[str], side: Side, wait_seconds: float) -> Iterator[None]:
        """Hold locks, which `check` then covers too."""
        with self.fleet.lock.holding(
            side, names=names, wait_seconds=wait_seconds, check=self.check, run=self.lease.token
        ) as hold:
            self._holds[hold] = lock_label(side, names)
            try:
                yield
            finally:
                del self._holds[hold]
