"""What a plug-in can use outside a run: in its doctor checks, commands and background work."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, Self

from app.api.client import KubeClient
from app.api.fleet import Fleet
from app.core.approvals import waiting
from app.core.keys import Key
from app.core.threads import keep_running
from app.kube.events import record_event
from app.settings import Settings
from app.telemetry import set_up_logging


class Runtime:
    """This process's view of the fleet and the cluster. Nothing here checks a lease.

    During a run, use it for a write that must be made even if the lease has been lost, such as the
    record of what has already been done.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    @classmethod
    def load(cls, *, logs: bool = False) -> Self:
        """Make one from the environment. With `logs`, this process then logs as the fleet does."""
        settings = Settings.load()
        if logs:
            set_up_logging(settings)
        return cls(Fleet(settings))

    @property
    def kube(self) -> KubeClient:
        """The Kubernetes client."""
        return self._fleet.kube

    @property
    def settings(self) -> Mapping[str, Any]:
        """The engine's own settings, by their names in the environment."""
        return {name.upper(): value for name, value in self._fleet.settings}

    @property
    def namespace(self) -> str:
        """The namespace in which the fleet keeps its own objects."""
        return self._fleet.settings.namespace

    @property
    def watched_namespaces(self) -> tuple[str, ...]:
        """The namespaces in WATCH_NAMESPACES. Empty if the fleet looks after the whole cluster."""
        return self._fleet.settings.namespaces

    @property
    def replica(self) -> str:
        """This replica's name: its pod's, or else its host and process id."""
        return self._fleet.settings.replica

    @property
    def stopping(self) -> threading.Event:
        """Set once this worker has been asked to stop. Long work should then end soon."""
        return self._fleet.stopping

    def event(
        self, about: dict[str, Any], reason: str, message: str, *, warning: bool = False
    ) -> None:
        """Record an Event about any object. A failure is logged, and not raised."""
        record_event(
            self._fleet.kube, about, reason, message, warning=warning, replica=self.replica
        )

    def enqueue(self, key: Key) -> None:
        """Ask for a run of a key, as background work does when it finds something to act on."""
        self._fleet.queue.add(key)

    def waiting_approvals(self) -> dict[str, str]:
        """Return the summary of each approval that waits, by its id."""
        return {found.id: found.summary for found in waiting(self._fleet.approvals.requests())}

    def start_thread(self, name: str, loop: Callable[[], object]) -> None:
        """Call `loop` in the background, and again a second after each time that it raises."""
        keep_running(name, loop)
