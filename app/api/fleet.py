"""One process's connections to the cluster and to the other replicas. Internal."""

import threading
from contextlib import suppress
from functools import cached_property

from redis import RedisError

from app.core.threads import keep_running
from app.fleet.holds import HoldRenewer
from app.fleet.limiter import Limiter
from app.fleet.queue import WorkQueue
from app.fleet.roster import Roster
from app.fleet.rwlock import ReaderWriterLock
from app.fleet.store import RedisStore
from app.kube.approvals import ApprovalStore
from app.kube.client import Kube
from app.settings import Settings

_PING_SECONDS = 2


class Fleet:
    """Holds the clients, the queue, the lock and the limiter. Making one connects to nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = RedisStore(settings)
        self.renewer = HoldRenewer(self.store)
        self.queue = WorkQueue(self.store)
        self.lock = ReaderWriterLock(self.store, self.renewer)
        self.limiter = Limiter(self.store)
        self.roster = Roster(self.store)
        self.stopping = threading.Event()
        """Set at SIGTERM."""

    @cached_property
    def kube(self) -> Kube:
        """The Kubernetes client. It checks no lease, so a run uses its context's instead."""
        watched = self.settings.namespaces
        return Kube(self.settings.kubeconfig, watched and {*watched, self.settings.namespace})

    @cached_property
    def approvals(self) -> ApprovalStore:
        return ApprovalStore(self.kube, self.settings.namespace, self.settings.namespaces)

    def keep_renewal_connection_open(self) -> None:
        """Connect ahead of need, so that leases are renewed while DNS or Sentinel is away."""

        def keep_open() -> None:
            while not self.stopping.is_set():
                with suppress(RedisError):  # The roster's thread logs that Redis is away.
                    self.store.open_renewal_connection()
                self.stopping.wait(_PING_SECONDS)

        keep_running("renewal-connection", keep_open)
