"""Read the state of the queue and the lock, for people and for metrics. Changes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.store import RedisStore


@dataclass(frozen=True)
class Record:
    key: Key
    priority: Priority
    holder: str | None
    running_seconds: float | None
    due_in_seconds: float | None
    """Negative once the key is waiting for a slot, and None while it runs."""
    dirty: bool
    failures: int
    error: str | None

    @classmethod
    def of(cls, key: Key, fields: dict[str, str], now_ms: float) -> Self:
        started, due = fields.get("started"), fields.get("due")
        express = fields["priority"] == "0" and "express_priority" in fields
        return cls(
            key=key,
            priority=Priority.EXPRESS if express else Priority(int(fields["priority"])),
            holder=fields.get("holder"),
            running_seconds=(now_ms - float(started)) / 1000 if started else None,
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


class Survey:
    """A read-only view of the work queue and the lock."""

    def __init__(self, store: RedisStore) -> None:
        self._redis = store.redis

    def depth(self, name: str) -> int:
        """Count a controller's keys that are due and not running."""
        return self._redis.zcard(f"rf:ready:{name}")

    def place(self, name: str, key: Key) -> int | None:
        """Return the key's position, from 1, among the controller's due keys on all shards."""
        rank = self._redis.zrank(f"rf:ready:{name}", str(key))
        return rank + 1 if isinstance(rank, int) else None

    def record(self, key: Key) -> Record | None:
        return next(iter(self._records([str(key)])), None)

    def running(self) -> list[Record]:
        return [r for r in self._records(self._redis.smembers("rf:running")) if r.holder]

    def failing(self) -> list[Record]:
        return [r for r in self._records(self._redis.smembers("rf:failing")) if r.failures]

    def stalled(self) -> dict[Key, str]:
        """Return the keys that wait for a person, each with what its run said."""
        marks = sorted(self._redis.hgetall("rf:stalled").items())
        return {Key.parse(str(key)): str(message) for key, message in marks}

    def why_stalled(self, key: Key) -> str | None:
        message = self._redis.hget("rf:stalled", str(key))
        return None if message is None else str(message)

    def lock(self) -> LockState:
        live = (f"({self._now_ms():.0f}", "+inf")
        # A named hold is `named:<run>:<token>`, and any other is a bare token.
        holds = map(str, self._redis.zrangebyscore("rf:lock:read", *live))
        return LockState(
            readers=len({hold.rsplit(":", 1)[0] for hold in holds}),
            writer=bool(self._redis.zcount("rf:lock:write", *live)),
            writer_waiting=bool(self._redis.exists("rf:lock:intent")),
        )

    def _records(self, keys: Iterable[object]) -> list[Record]:
        names = sorted(map(str, keys))
        with self._redis.pipeline(transaction=False) as batch:
            for name in names:
                batch.hgetall(f"rf:key:{name}")
            found = zip(names, batch.execute(), strict=True)
        now_ms = self._now_ms()
        return [Record.of(Key.parse(name), fields, now_ms) for name, fields in found if fields]

    def _now_ms(self) -> float:
        seconds, microseconds = self._redis.time()
        return seconds * 1000 + microseconds / 1000
