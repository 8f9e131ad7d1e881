"""Spread each kind's resync evenly over its period. No I/O."""

import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping

from app.api.definition import Definition
from app.core.keys import Key, Kind

_SHARE_OF_BUDGET = 0.1


def periods(
    definitions: Mapping[Kind, Definition],
    calls_by_kind: Mapping[Kind, int],
    rate: Callable[[str], float],
) -> dict[Kind, float]:
    """Return each kind's period in seconds, stretched to keep within a share of an API's rate."""
    resyncing = {kind: found for kind, found in definitions.items() if found.resync_seconds}
    calls: dict[str, float] = defaultdict(float)
    for kind, definition in resyncing.items():
        if definition.resync_calls:
            calls[definition.resync_calls[0]] += calls_by_kind[kind]
    least = {api: total / (_SHARE_OF_BUDGET * rate(api)) for api, total in calls.items()}
    return {
        kind: max(found.resync_seconds, least[found.resync_calls[0]] if found.resync_calls else 0)
        for kind, found in resyncing.items()
    }


class Rounds:
    """Goes round one kind's keys."""

    def __init__(self, keys: Callable[[], list[Key]]) -> None:
        self._keys = keys
        self._left: deque[Key] = deque()
        self._owed = 0.0
        # Leaders that all began at the first key might never reach the last.
        self._start = random.random()

    def advance(self, keys: float) -> Iterator[Key]:
        """Yield the next so many keys. A fraction of one is carried over."""
        self._owed += keys
        while self._owed >= 1:
            self._owed -= 1
            if not self._left:
                self._left = deque(self._keys())
                self._left.rotate(int(self._start * len(self._left)))
            if self._left:
                yield self._left.popleft()
