"""One process's connections to the cluster and to the other replicas. Internal."""

import threading
from collections.abc import Callable
from functools import cached_property

from app.core.threads import keep_running
from app.fleet.holds import Keeper
from app.fleet.limiter import Limiter
from app.fleet.queue import WorkQueue
from app.fleet.roster import Roster
from app.fleet.rwlock import ReaderWriterLock
from app.fleet.store import RedisStore
from app.kube.approvals import ApprovalStore
from app.kube.client import Kube
from app.settings import Settings

_IDLE_SECONDS = 30


class Fleet:
    """Making one connects to nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = RedisStore(settings)
        self.keeper = Keeper(self.store.lease_seconds)
        self.queue = WorkQueue(self.store)
        self.lock = ReaderWriterLock(self.store, self.keeper)
        self.limiter = Limiter(self.store)
        self.roster = Roster(self.store)
        self.stopping = threading.Event()
        """Set at SIGTERM."""
        self.other_pools: list[Callable[[], object]] = []
        """For each pool of a controller's own, what closes its idle connections."""

    @cached_property
    def kube(self) -> Kube:
        """Checks no lease. A run uses its context's client instead."""
        return Kube(self.settings.kubeconfig)

    @cached_property
    def approvals(self) -> ApprovalStore:
        return ApprovalStore(self.kube, self.settings.namespace)

    def close_idle_connections(self) -> None:
        self.store.close_idle_connections()
        self.kube.transport.close_idle_connections()
        for close_idle in self.other_pools:
            close_idle()

    def keep_pools_small(self) -> None:
        """Left alone, a pool keeps every connection that its busiest moment opened."""

        def sweep() -> None:
            while not self.stopping.wait(_IDLE_SECONDS):
                self.close_idle_connections()

        keep_running("pools", sweep)
