"""Read what the fleet is busy with: its backlog, runs, API rates and locks. Changes nothing."""

from dataclasses import dataclass

from app.core.keys import Key
from app.fleet.store import RedisStore

_LIMITS = "rf:limit:"
_SCAN_STEP = 5000


@dataclass(frozen=True)
class ApiRate:
    api: str
    per_second: float
    """The calls that the whole fleet allows itself."""
    throttled_seconds_ago: float | None


@dataclass(frozen=True)
class LockHolder:
    side: str
    key: Key | None
    """The key whose run holds it. Redis records that only for a lock with a name."""


class Activity:
    def __init__(self, store: RedisStore) -> None:
        self._redis = store.redis

    def waiting(self, name: str) -> list[Key]:
        """Return a controller's keys that are due and not running, the next to run first."""
        return [Key.parse(str(key)) for key in self._redis.zrange(f"rf:ready:{name}", 0, -1)]

    def runs_started(self) -> int:
        """Count the runs that have started since Redis last lost its data."""
        return sum(map(int, self._redis.hvals("rf:claims")))

    def apis(self) -> list[str]:
        """Name the APIs that were called in the last hour. This scans the whole database."""
        found = self._redis.scan_iter(f"{_LIMITS}*", _SCAN_STEP)
        return sorted({str(name).removeprefix(_LIMITS) for name in found})

    def rates(self, apis: list[str]) -> list[ApiRate]:
        with self._redis.pipeline(transaction=False) as batch:
            for api in apis:
                batch.hmget(_LIMITS + api, ["rate", "throttled_at"])
            found = zip(apis, batch.execute(), strict=True)
        now_ms = self._now_ms()
        return [
            ApiRate(api, float(rate), (now_ms - float(at)) / 1000 if float(at or 0) else None)
            for api, (rate, at) in found
            if rate
        ]

    def lock_holders(self) -> list[LockHolder]:
        """Return the holders of every lock. A run counts once on a side, however many it holds."""
        live = (f"({self._now_ms():.0f}", "+inf")
        # A named hold is `named:<run>:<token>`, and any other is a bare token.
        holds = {
            (side, str(member).rsplit(":", 1)[0].removeprefix("named:"))
            for side in ("read", "write")
            for member in self._redis.zrangebyscore(f"rf:lock:{side}", *live)
        }
        keys = self._running_by_token() if holds else {}
        return [LockHolder(side, keys.get(run)) for side, run in sorted(holds)]

    def _running_by_token(self) -> dict[str, Key]:
        names = list(map(str, self._redis.smembers("rf:running")))
        with self._redis.pipeline(transaction=False) as batch:
            for name in names:
                batch.hget(f"rf:key:{name}", "token")
            return dict(zip(batch.execute(), map(Key.parse, names), strict=True))

    def _now_ms(self) -> float:
        seconds, microseconds = self._redis.time()
        return seconds * 1000 + microseconds / 1000
