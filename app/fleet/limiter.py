"""Share one budget of calls per API among all replicas. `lua/limit.lua` sets the rate."""

import threading
import time
from collections import defaultdict
from contextvars import ContextVar

from prometheus_client import Gauge

from app.core.priority import Priority
from app.fleet.store import Store

_rate = Gauge("reconfleet_api_rate_limit", "Calls a second that the fleet allows itself.", ["api"])
_granted_rate: ContextVar[float | None] = ContextVar("granted_rate", default=None)


class Limiter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._gates: dict[tuple[str, Priority], threading.Lock] = defaultdict(threading.Lock)

    def spend(self, api: str, priority: Priority, token: str = "") -> None:
        """Wait for the turn of one attempt."""
        # One thread per priority books a turn at a time. So an urgent call waits behind a few
        # turns, not behind every thread of a resync, and a cut in the rate acts at once.
        with self._gates[api, priority]:
            turn = self._store.run("limit", api=api, token=token)
            if turn["wait_ms"]:
                time.sleep(turn["wait_ms"] / 1000)
        _rate.labels(api).set(turn["rate"])
        _granted_rate.set(turn["rate"])

    def throttled(self, api: str) -> None:
        """Report that this thread's last attempt was throttled."""
        self._store.run("limit", api=api, throttled=True, granted_rate=_granted_rate.get())
