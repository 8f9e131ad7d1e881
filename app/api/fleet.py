"""One process's connections to the cluster and to the other replicas. Internal."""

import threading
from functools import cached_property

from app.fleet.holds import Keeper
from app.fleet.limiter import Limiter
from app.fleet.queue import WorkQueue
from app.fleet.roster import Roster
from app.fleet.rwlock import ReaderWriterLock
from app.fleet.store import Store
from app.kube.client import Kube
from app.settings import Settings


class Fleet:
    """Making one connects to nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings)
        self.keeper = Keeper(self.store.lease_seconds)
        self.queue = WorkQueue(self.store)
        self.lock = ReaderWriterLock(self.store, self.keeper)
        self.limiter = Limiter(self.store)
        self.roster = Roster(self.store)
        self.stopping = threading.Event()
        """Set at SIGTERM."""

    @cached_property
    def kube(self) -> Kube:
        """Checks no lease. A run uses its context's client instead."""
        return Kube(self.settings.kubeconfig)
