"""Share one budget of calls per API among all replicas. `lua/limit.lua` sets the rate."""

import heapq
import itertools
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from prometheus_client import Gauge

from app.core.priority import Priority
from app.fleet.store import RedisStore

Check = Callable[[], object]

_CHECK_SECONDS = 0.25
_BOOKED_SECONDS = 0.1
_FIRST_RATE = 100
_rate = Gauge("reconfleet_api_rate_limit", "Calls a second that the fleet allows itself.", ["api"])
_granted_rate: ContextVar[float | None] = ContextVar("granted_rate", default=None)


class _OldestFirstLock:
    """Admits one thread at a time, that of the oldest run first.

    Taking turns would end hundreds of runs together, each as late as the last, and leave the
    budget unused while they all write their status.
    """

    def __init__(self) -> None:
        self._guard, self._taken = threading.Lock(), False
        self._waiting: list[tuple[float, int, threading.Event]] = []
        self._arrivals = itertools.count()

    @contextmanager
    def entered(self, run_began: float, check: Check = lambda: None) -> Iterator[None]:
        """Hold the lock. `check` is called while waiting, and may raise to give up."""
        turn = threading.Event()
        place = (run_began, next(self._arrivals), turn)
        with self._guard:
            if self._taken:
                heapq.heappush(self._waiting, place)
            else:
                self._taken = True
                turn.set()
        try:
            while not turn.wait(_CHECK_SECONDS):
                check()
            yield
        finally:
            with self._guard:
                if not turn.is_set():
                    self._waiting.remove(place)
                    heapq.heapify(self._waiting)
                elif self._waiting:
                    heapq.heappop(self._waiting)[2].set()
                else:
                    self._taken = False


class Limiter:
    def __init__(self, store: RedisStore) -> None:
        self._store = store
        self._gates: dict[tuple[str, Priority], _OldestFirstLock] = defaultdict(_OldestFirstLock)
        self._booked: dict[str, deque[tuple[float, float]]] = defaultdict(deque)
        """The spare turns for each API: when each lapses, and the rate at which it was granted."""

    def spend(
        self,
        api: str,
        priority: Priority,
        token: str = "",
        run_began: float = 0,
        check: Check = lambda: None,
        most: float | None = None,
    ) -> None:
        """Wait for the turn of one attempt. `check` is called throughout, and may raise.

        The rate never passes `most` calls a second.
        """
        if most is None and self._use_booked_turn(api):
            check()
            return
        express = priority is Priority.EXPRESS
        # One thread per priority books a turn at a time. So an urgent call waits behind a few
        # turns, not behind every thread of a resync, and a cut in the rate acts at once.
        with self._gates[api, priority].entered(run_began, check):
            check()
            if most is None and self._use_booked_turn(api):  # The thread before booked it.
                return
            while True:
                turn = self._store.run("limit", api=api, token=token, express=express, most=most)
                _sleep(turn["wait_ms"] / 1000, check)
                if "deferred" not in turn:
                    break
            spare = (time.monotonic() + _BOOKED_SECONDS, turn["rate"])
            self._booked[api].extend([spare] * (turn["turns"] - 1))
        _rate.labels(api).set(turn["rate"])
        _granted_rate.set(turn["rate"])

    def rate(self, api: str) -> float:
        return float(self._store.redis.hget(f"rf3:limit:{api}", "rate") or _FIRST_RATE)

    def throttled(self, api: str) -> None:
        """Report that this thread's last attempt was throttled."""
        self._store.run("limit", api=api, throttled=True, granted_rate=_granted_rate.get())

    def _use_booked_turn(self, api: str) -> bool:
        with suppress(IndexError):
            while True:
                lapses_at, rate = self._booked[api].popleft()
                if time.monotonic() < lapses_at:
                    _granted_rate.set(rate)
                    return True
        return False


def _sleep(seconds: float, check: Check) -> None:
    ends = time.monotonic() + seconds
    while (left := ends - time.monotonic()) > 0:
        check()
        time.sleep(min(left, _CHECK_SECONDS))
    check()
