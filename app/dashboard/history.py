"""Keep the last minutes of the fleet's figures for the charts. They live only in this process."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from redis import RedisError

from app.fleet.placement import read_placements
from app.fleet.store import RedisStore
from app.fleet.survey import Survey

KEPT_SECONDS = 300
_STEP_SECONDS = 2
_SCAN_SECONDS = 10


@dataclass(frozen=True)
class Sample:
    """The figures at one moment. They are absent if Redis did not answer."""

    at: float
    depth: int | None = None
    runs: int | None = None
    """A count that only rises, until Redis loses its data."""
    rates: Mapping[str, float] = field(default_factory=dict)


class History:
    def __init__(self, store: RedisStore) -> None:
        self._store, self._survey = store, Survey(store)
        self._samples: deque[Sample] = deque(maxlen=KEPT_SECONDS // _STEP_SECONDS + 1)
        self._apis: list[str] = []
        self._scan_at = 0.0

    def samples(self) -> list[Sample]:
        return list(self._samples)

    def record(self) -> None:
        """Take samples for ever."""
        while True:
            try:
                self._samples.append(self._sample())
            except RedisError:
                self._samples.append(Sample(time.monotonic()))
            time.sleep(_STEP_SECONDS)

    def _sample(self) -> Sample:
        if time.monotonic() >= self._scan_at:
            self._apis, self._scan_at = self._survey.apis(), time.monotonic() + _SCAN_SECONDS
        names = {placement.name for placement in read_placements(self._store).values()}
        depth = sum(map(self._survey.depth, names))
        rates = {rate.api: rate.per_second for rate in self._survey.rates(self._apis)}
        runs = self._survey.runs_started()
        return Sample(time.monotonic(), depth, runs, rates)
