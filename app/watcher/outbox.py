"""Hold keys until Redis has them. A key is held once for each priority."""

import itertools
import threading
from collections.abc import Iterable

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.queue import RunRequest

_BATCH = 200


class Outbox:
    def __init__(self) -> None:
        self._waiting: dict[Priority, dict[Key, RunRequest]] = {
            priority: {} for priority in Priority
        }
        self._changed = threading.Condition()

    def put(self, requests: Iterable[RunRequest]) -> None:
        with self._changed:
            for request in requests:
                for others in self._waiting.values():
                    # It may be delivered after this request, and must not then bring an old state.
                    if (earlier := others.get(request.key)) and earlier.snapshot:
                        others[request.key] = earlier._replace(snapshot=None)
                waiting = self._waiting[request.priority]
                verify = request.verify or waiting.get(request.key, request).verify
                waiting[request.key] = request._replace(verify=verify)
            self._changed.notify()

    def is_empty(self) -> bool:
        with self._changed:
            return not any(self._waiting.values())

    def take(self, wait_seconds: float) -> list[RunRequest]:
        """Remove and return the most urgent keys. Put them back if they cannot be delivered."""
        with self._changed:
            self._changed.wait_for(lambda: any(self._waiting.values()), wait_seconds)
            batch: list[RunRequest] = []
            for waiting in self._waiting.values():
                batch += map(waiting.pop, list(itertools.islice(waiting, _BATCH - len(batch))))
            return batch
