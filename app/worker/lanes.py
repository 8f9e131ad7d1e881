"""Tell Celery's event loop which shards each lane should consume.

`celery_internals.py` does the consuming, and keeps each lane to its limit.
"""

import threading
import time
from collections.abc import Mapping

from app.core.keys import Kind


class Assignment:
    """The shards that each lane should consume, and when the event loop last applied them."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        self.limits = limits
        """The limit of every lane that may be wanted."""
        self.lanes: Mapping[Kind, str] = {}
        """The lane that each kind is using."""
        self.wanted: Mapping[str, frozenset[int]] = {}
        self.synced_at: float | None = None
        self._applied: Mapping[str, frozenset[int]] = self.wanted
        self._changed = threading.Condition()

    def change(self, wanted: Mapping[str, frozenset[int]]) -> None:
        """Set the wanted shards, and wait up to a second for the event loop to apply them."""
        with self._changed:
            self.wanted = wanted
            self._changed.wait_for(lambda: self._applied is wanted, 1)

    def confirm(self, applied: Mapping[str, frozenset[int]]) -> None:
        with self._changed:
            self._applied, self.synced_at = applied, time.monotonic()
            self._changed.notify()
