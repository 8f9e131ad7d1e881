"""Keep leases and lock holds alive, and know on our own clock whether they still are.

A hold's time is counted from before Redis was asked, so it ends here no later than it does
there. Once lapsed it is never revived.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from redis import RedisError

from app.core.threads import keep_running
from app.fleet.store import RedisStore

log = logging.getLogger(__name__)

_MARGIN = 0.95


class Hold:
    """A lease or lock that this process holds, and when it expires.

    `renew` is given the hold's epoch, and returns the current one, or None if Redis refuses.
    """

    def __init__(
        self, epoch: str, asked_at: float, seconds: float, renew: Callable[[str], str | None]
    ) -> None:
        self.epoch = epoch
        self._seconds = seconds
        self._renew = renew
        self._valid_until = asked_at + seconds * _MARGIN

    @property
    def valid(self) -> bool:
        return time.monotonic() < self._valid_until

    @property
    def wants_renewal(self) -> bool:
        return 0 < self._valid_until - time.monotonic() < self._seconds * 0.8

    def renew(self) -> bool:
        asked_at = time.monotonic()
        epoch = self._renew(self.epoch) if self.valid else None
        if epoch and self.valid:
            self.epoch, self._valid_until = epoch, asked_at + self._seconds * _MARGIN
        else:
            self.end()
        return self.valid

    def end(self) -> None:
        self._valid_until = 0


class HoldRenewer:
    """Renews holds from a thread of its own, because Celery's timers stop at SIGTERM."""

    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._holds: set[Hold] = set()
        self._pause_seconds = store.lease_seconds / 30
        self._guard = threading.Lock()
        self._running = False

    @contextmanager
    def renewing(self, hold: Hold) -> Iterator[None]:
        """Renew the hold, and then end it, so that no task left behind by its run can use it."""
        with self._guard:
            self._holds.add(hold)
            if not self._running:
                self._running = True
                keep_running("renewer", self._keep)
        try:
            yield
        finally:
            hold.end()
            with self._guard:
                self._holds.discard(hold)

    def _keep(self) -> None:
        while True:
            time.sleep(self._pause_seconds)
            with self._guard:
                holds = list(self._holds)
            try:
                for hold in holds:
                    if hold.wants_renewal:
                        hold.renew()
                self._store.send_deferred()
            except RedisError as error:
                log.warning("Cannot renew leases: %s", error)
