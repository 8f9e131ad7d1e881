"""Count every call, and remember the latest."""

import json
from collections import deque
from itertools import islice

from app.sandbox.simulator.control import Count, LoggedCall
from app.sandbox.simulator.errors import THROTTLING_CODES

_CAPACITY = 200_000


class CallLog:
    def __init__(self) -> None:
        self.counts: dict[str, Count] = {}
        self.last_seq = 0
        # Kept as JSON text, which is smaller than a dict and no work for the garbage collector.
        self._entries: deque[str] = deque(maxlen=_CAPACITY)

    def record(self, call: LoggedCall) -> None:
        count = self.counts.setdefault(call["operation"], {"calls": 0, "throttled": 0})
        count["calls"] += 1
        count["throttled"] += call["error"] in THROTTLING_CODES
        self.last_seq = call["seq"]
        self._entries.append(json.dumps(call))

    def as_json(self, since: int) -> str:
        newest_first = list(islice(reversed(self._entries), max(0, self.last_seq - since)))
        return f"[{','.join(reversed(newest_first))}]"
