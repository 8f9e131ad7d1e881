"""Keep a worker away from the keys of another fleet that has the same Redis database.

A worker's fleet is that of the watchers' Lease in its own namespace. One that has none there, or
may not read it, is taken to belong.
"""

from contextlib import suppress

from redis import RedisError

from app.api.fleet import Fleet
from app.fleet.ownership import renew_ownership
from app.kube.errors import KubeError
from app.kube.lease import LEASE, WATCHER_LEASE

_EVERY_SECONDS = 5


class OwnershipCheck:
    def __init__(self, fleet: Fleet) -> None:
        self.refusal: str | None = None
        self._fleet = fleet
        self._uid: str | None = None

    def keep(self) -> None:
        while not self._fleet.stopping.wait(_EVERY_SECONDS):
            self.review()

    def review(self) -> None:
        """Check who owns the database. While Kubernetes or Redis is away, keep the last answer."""
        namespace = self._fleet.settings.namespace
        with suppress(KubeError):
            lease = self._fleet.kube.with_timeout(2).get(*LEASE, namespace, WATCHER_LEASE)
            self._uid = lease["metadata"]["uid"] if lease else None
        if self._uid is None:
            self.refusal = None
            return
        with suppress(RedisError):
            found = renew_ownership(self._fleet.store, self._uid)
            # After a flush nobody owns it, and a worker that was refused waits to see who will.
            if found.uid:
                self.refusal = None if found.uid == self._uid else found.refusal(namespace)
