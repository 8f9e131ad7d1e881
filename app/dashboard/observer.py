"""Read the fleet for the page, away from Flower's event loop. All viewers share one reading."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from redis import RedisError

from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Key, Kind
from app.dashboard.history import History
from app.dashboard.objects import NO_NAMESPACE, Row, all_rows
from app.dashboard.shards import Badge, deal_badges
from app.fleet.catalog import read_objects
from app.fleet.placement import Placement, read_placements
from app.fleet.survey import Survey
from app.reports.status import Status, read_status

_T = TypeVar("_T")
_FRESH_SECONDS = 1
_THREADS = 8


@dataclass(frozen=True)
class Reading:
    status: Status
    placements: dict[Kind, Placement]
    waiting: list[Key]
    rows: list[Row]
    namespaces: set[str]
    badges: dict[str, Badge]
    """By the replica's name."""


class Observer:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.history = History(fleet.store)
        # Flower's own threads can all be stuck while Redis is away.
        self._threads = ThreadPoolExecutor(_THREADS, "fleet-page")
        self._reading: asyncio.Future[Reading] | None = None
        self._stale_at = 0.0
        self._badges: dict[str, Badge] = {}

    async def call(self, read: Callable[[Fleet], _T]) -> _T:
        """Run `read` on a thread. Raises FleetError if Redis is away."""
        try:
            return await asyncio.wrap_future(self._threads.submit(read, self.fleet))
        except RedisError as error:
            raise FleetError(self.fleet.store.unreachable(error)) from None

    async def reading(self) -> Reading:
        if self._reading is None or (self._reading.done() and time.monotonic() >= self._stale_at):
            self._reading = asyncio.ensure_future(self.call(self._read))
        return await self._reading

    def _read(self, fleet: Fleet) -> Reading:
        status, placements = read_status(fleet), read_placements(fleet.store)
        lanes = sorted({placement.lane for placement in placements.values()})
        waiting = [key for lane in lanes for key in Survey(fleet.store).waiting(lane)]
        rows = all_rows(status, waiting, read_objects(fleet.store))
        namespaces = {row.key.namespace or NO_NAMESPACE for row in rows}
        self._badges = deal_badges([r["name"] for r in status["replicas"]], self._badges)
        self._stale_at = time.monotonic() + _FRESH_SECONDS
        return Reading(status, placements, waiting, rows, namespaces, self._badges)
