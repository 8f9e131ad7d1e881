"""Read the state of the queue, the locks and the limiter, for people and metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from app.core.keys import SHARDS, Key
from app.core.priority import Priority
from app.fleet.store import RedisStore

_LIMITS = "rf3:limit:"
_SCAN_STEP = 5000


@dataclass(frozen=True)
class Record:
    key: Key
    priority: Priority
    token: str | None
    holder: str | None
    running_seconds: float | None
    overdue: bool
    """It is running past its timeout."""
    due_in_seconds: float | None
    """Negative once the key is waiting for a slot, and None while it runs."""
    dirty: bool
    failures: int
    error: str | None

    @classmethod
    def of(cls, key: Key, fields: dict[str, str], now_ms: float) -> Self:
        started, due = fields.get("started"), fields.get("due")
        return cls(
            key=key,
            priority=Priority(int(fields["priority"])),
            token=fields.get("token"),
            holder=fields.get("holder"),
            running_seconds=(now_ms - float(started)) / 1000 if started else None,
            overdue=float(fields.get("deadline", "inf")) < now_ms,
            due_in_seconds=(float(due) - now_ms) / 1000 if due else None,
            dirty="dirty" in fields,
            failures=int(fields.get("failures", 0)),
            error=fields.get("error"),
        )


@dataclass(frozen=True)
class LockState:
    """The locks of all names together. A run that reads several counts as one reader."""

    readers: int
    writer: bool
    writer_waiting: bool


@dataclass(frozen=True)
class LockHolder:
    side: str
    key: Key | None
    """The key whose run holds it, unless that run has lost its lease."""


@dataclass(frozen=True)
class ApiRate:
    api: str
    per_second: float
    """The calls that the whole fleet allows itself."""
    throttled_seconds_ago: float | None


class Survey:
    """Changes nothing."""

    def __init__(self, store: RedisStore) -> None:
        self._redis = store.redis

    # The queue

    def depth(self, name: str) -> int:
        """Count a controller's keys that are due and not running."""
        return int(self._redis.hget("rf3:depth", name) or 0)

    def waiting(self, lane: str) -> list[Key]:
        """Return the keys that wait for one of the lane's slots, the next to run first."""
        # Kinds that are not sharded have one more order.
        orders = [f"rf3:order:{lane}.{shard}" for shard in range(SHARDS + 1)]
        return [Key.parse(str(key)) for key in self._redis.zunion(orders)]

    def record(self, key: Key) -> Record | None:
        return next(iter(self._records([str(key)])), None)

    def running(self) -> list[Record]:
        return [r for r in self._records(self._redis.smembers("rf3:running")) if r.holder]

    def failing(self) -> list[Record]:
        return [r for r in self._records(self._redis.smembers("rf3:failing")) if r.failures]

    def stalled(self) -> dict[Key, str]:
        """Return the keys that wait for a person, each with what its run said."""
        marks = sorted(self._redis.hgetall("rf3:stalled").items())
        return {Key.parse(str(key)): str(message) for key, message in marks}

    def why_stalled(self, key: Key) -> str | None:
        message = self._redis.hget("rf3:stalled", str(key))
        return None if message is None else str(message)

    def runs_started(self) -> int:
        """Count the runs that have started since Redis last lost its data."""
        return int(self._redis.get("rf3:runs") or 0)

    # The locks

    def lock(self) -> LockState:
        return LockState(
            readers=len(self._runs_holding("read")),
            writer=bool(self._runs_holding("write")),
            writer_waiting=bool(self._redis.exists("rf3:writer-waits")),
        )

    def lock_holders(self) -> list[LockHolder]:
        """Return the holders of every lock. A run counts once on a side, however many it holds."""
        holds = [(side, run) for side in ("read", "write") for run in self._runs_holding(side)]
        keys = {record.token: record.key for record in self.running()} if holds else {}
        return [LockHolder(side, keys.get(run)) for side, run in holds]

    def awaited_lock(self, record: Record) -> str | None:
        """Return the name of the lock that the key's run is waiting for."""
        name = self._redis.get(f"rf3:blocked:{record.token}")
        return None if name is None else str(name)

    # The limiter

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

    def _runs_holding(self, side: str) -> list[str]:
        """Return their tokens. A hold is `<run's token>:<hold's token>`."""
        holds = self._redis.zrangebyscore(f"rf3:holds:{side}", f"({self._now_ms():.0f}", "+inf")
        return sorted({str(hold).partition(":")[0] for hold in holds})

    def _records(self, keys: Iterable[object]) -> list[Record]:
        names = sorted(map(str, keys))
        with self._redis.pipeline(transaction=False) as batch:
            for name in names:
                batch.hgetall(f"rf3:key:{name}")
            found = zip(names, batch.execute(), strict=True)
        now_ms = self._now_ms()
        return [Record.of(Key.parse(name), fields, now_ms) for name, fields in found if fields]

    def _now_ms(self) -> float:
        seconds, microseconds = self._redis.time()
        return seconds * 1000 + microseconds / 1000
