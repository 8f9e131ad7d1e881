"""Hold keys until Redis has them, and keep one busy source from delaying everyone else."""

import itertools
import threading
import time
from collections.abc import Collection, Hashable, Iterable

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.queue import Request

_BATCH = 200
_BURST = 5
_REFILL_PER_SECOND = 2
_KEYS_PER_CHANGE = 16


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[Priority, dict[Key, bool]] = {priority: {} for priority in Priority}
        self._changed = threading.Condition()

    def put(self, requests: Iterable[Request]) -> None:
        with self._changed:
            for key, priority, verify in requests:
                waiting = self._waiting[priority]
                waiting[key] = verify or waiting.get(key, False)
            self._changed.notify()

    def take(self, wait_seconds: float) -> list[Request]:
        """A batch of the most urgent keys. Put it back if it cannot be delivered."""
        with self._changed:
            self._changed.wait_for(lambda: any(self._waiting.values()), wait_seconds)
            for priority, waiting in self._waiting.items():
                if keys := list(itertools.islice(waiting, _BATCH)):
                    return [Request(key, priority, waiting.pop(key)) for key in keys]
            return []


class Bursts:
    """A source's first few changes are urgent, and the rest of a burst is bulk.

    So 500 routes applied at once do not hold up one endpoint change that comes after them.
    """

    def __init__(self) -> None:
        self._rested_at: dict[Hashable, float] = {}

    def priority(self, source: Hashable, keys: Collection[Key]) -> Priority:
        now, window = time.monotonic(), _BURST / _REFILL_PER_SECOND
        if len(self._rested_at) > 10_000:
            self._rested_at = {s: at for s, at in self._rested_at.items() if at > now}
        cost = max(1, len(keys) / _KEYS_PER_CHANGE) / _REFILL_PER_SECOND
        rested_at = max(now, self._rested_at.get(source, now)) + cost
        self._rested_at[source] = min(rested_at, now + window)
        return Priority.URGENT if rested_at <= now + window else Priority.BULK
