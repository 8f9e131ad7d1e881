"""Share one budget of calls per API among all replicas. `lua/limit.lua` sets the rate."""

import heapq
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from prometheus_client import Gauge

from app.core.priority import Priority
from app.fleet.store import Store

_rate = Gauge("reconfleet_api_rate_limit", "Calls a second that the fleet allows itself.", ["api"])
_granted_rate: ContextVar[float | None] = ContextVar("granted_rate", default=None)


class _Gate:
    """Admits one thread at a time, that of the oldest run first.

    Taking turns would end hundreds of runs together, each as late as the last, and leave the
    budget unused while they all write their status.
    """

    def __init__(self) -> None:
        self._guard, self._taken = threading.Lock(), False
        self._waiting: list[tuple[float, int, threading.Event]] = []
        self._arrivals = itertools.count()

    @contextmanager
    def entered(self, run_began: float) -> Iterator[None]:
        turn = None
        with self._guard:
            if self._taken:
                turn = threading.Event()
                heapq.heappush(self._waiting, (run_began, next(self._arrivals), turn))
            self._taken = True
        if turn:
            turn.wait()
        try:
            yield
        finally:
            with self._guard:
                if self._waiting:
                    heapq.heappop(self._waiting)[2].set()
                else:
                    self._taken = False


class Limiter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._gates: dict[tuple[str, Priority], _Gate] = defaultdict(_Gate)

    def spend(self, api: str, priority: Priority, token: str = "", run_began: float = 0) -> None:
        """Wait for the turn of one attempt."""
        # One thread per priority books a turn at a time. So an urgent call waits behind a few
        # turns, not behind every thread of a resync, and a cut in the rate acts at once.
        with self._gates[api, priority].entered(run_began):
            turn = self._store.run("limit", api=api, token=token)
            if turn["wait_ms"]:
                time.sleep(turn["wait_ms"] / 1000)
        _rate.labels(api).set(turn["rate"])
        _granted_rate.set(turn["rate"])

    def throttled(self, api: str) -> None:
        """Report that this thread's last attempt was throttled."""
        self._store.run("limit", api=api, throttled=True, granted_rate=_granted_rate.get())
