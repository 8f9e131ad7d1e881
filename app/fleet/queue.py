"""Decide who may reconcile a key, and when.

A key has at most one valid lease. A paused holder can outlive its lease, so reconcilers must be
safe to repeat. `lua/order.lua` says which key goes next.
"""

import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from app.core.keys import Key
from app.core.priority import Priority
from app.fleet.holds import Hold
from app.fleet.store import RedisStore

_BATCH = 200
_ERROR_CHARACTERS = 2000


class Snapshot(NamedTuple):
    """An object and what it depends on, as JSON text."""

    version: str
    """The object's resourceVersion."""
    text: str


class RunRequest(NamedTuple):
    key: Key
    priority: Priority = Priority.URGENT
    verify: bool = False
    """Ask the run to check everything, trusting no cache."""
    snapshot: Snapshot | None = None


@dataclass(frozen=True, eq=False)
class Lease:
    key: Key
    token: str
    hold: Hold
    priority: Priority
    verify: bool
    failures: int
    waited_seconds: float
    permitted: threading.Event
    """Clear while the last renewal found that the key's kind has lost its permit."""
    snapshot: str | None = None
    """Its text. It is as new as every change that caused this run."""
    absences: int = 0
    """How many runs in a row have failed with the object gone."""


class Outcome(NamedTuple):
    """How a run ended."""

    after_seconds: float | None = None
    error: str | None = None
    stalled: str | None = None
    """Why the object waits for a person. A run that fails leaves an earlier mark."""
    gone: bool = False
    """The run failed, and its object does not exist. So an earlier mark goes."""
    seen: str | None = None
    """The last version of the object that the run knew, or "none". No older snapshot is given."""

    @property
    def result(self) -> str:
        if self.error is not None:
            return "error"
        return "success" if self.after_seconds is None else "requeue_after"


class WorkQueue:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def add(self, key: Key, priority: Priority = Priority.URGENT, *, verify: bool = False) -> None:
        self.add_all([RunRequest(key, priority, verify)])

    def add_all(self, requests: Iterable[RunRequest]) -> None:
        entries = (
            (str(r.key), r.key.shard, r.priority, r.verify, *(r.snapshot or ())) for r in requests
        )
        while batch := list(islice(entries, _BATCH)):
            self._store.run("add", entries=batch)

    def claim(self, key: Key) -> Lease | None:
        """Take one key's lease, out of turn. Return None if it is not due, or someone holds it."""
        token, asked_at = secrets.token_hex(8), time.monotonic()
        answer = self._store.run("claim", key=str(key), token=token)
        return _lease(self._store, answer, token, asked_at)

    def finish(self, lease: Lease, **outcome: Any) -> bool:
        """End a run with these fields of an `Outcome`. Return False if its lease had been lost."""
        return "stale" not in self._store.run("claim", finish=_ending(lease, Outcome(**outcome)))

    def debounce(self, key: Key, seconds: float) -> None:
        """For so long, hold back the runs that are asked for at bulk priority or below."""
        if (milliseconds := round(seconds * 1000)) > 0:
            self._store.redis.set(f"rf3:debounce:{key}", 1, px=milliseconds)

    def tick(self, free_lanes: Sequence[str] = ()) -> None:
        """Put in order what has come due, and wake these lanes of ours if they have keys to take.

        Any number of replicas may tick.
        """
        asked: dict[str, Any] = {"limit": _BATCH, "free_lanes": free_lanes, "check_server": True}
        while self._store.run("tick", **asked)["seen"] == _BATCH:
            pass


class Drainer:
    """Takes a lane's keys in order, for one slot of this replica. A key costs one trip to Redis."""

    def __init__(self, store: RedisStore, lane: str, linger_seconds: float) -> None:
        self._store, self._linger_seconds = store, linger_seconds
        self._id = secrets.token_hex(8)
        self._who: dict[str, Any] = {
            "lane": lane,
            "drainer": self._id,
            "linger_ms": round(linger_seconds * 1000),
        }
        self._lease: Lease | None = None
        self._lingers = False
        self._step()

    def next(self) -> Lease | None:
        """Return the next key's lease. None means that none came while the drainer lingered."""
        while self._lingers:
            self._step(after=("BLPOP", f"rf3:nudge:{self._id}", self._linger_seconds))
        lease, self._lease = self._lease, None
        return lease

    def finish(self, lease: Lease, outcome: Outcome) -> bool:
        """End a run, and claim the next key. Return False if the run's lease had been lost."""
        return "stale" not in self._step(finish=_ending(lease, outcome))

    def _step(self, **arguments: Any) -> Any:
        token, asked_at = secrets.token_hex(8), time.monotonic()
        answer = self._store.run("claim", token=token, **self._who, **arguments)
        self._lease = _lease(self._store, answer, token, asked_at)
        self._lingers = "linger" in answer
        return answer


def _lease(store: RedisStore, answer: Any, token: str, asked_at: float) -> Lease | None:
    if not (granted := answer.get("lease")):
        return None
    key, permitted = Key.parse(granted["key"]), threading.Event()
    permitted.set()

    def renew(epoch: str) -> str | None:
        kept = store.run_renewal("renew", key=str(key), shard=key.shard, token=token, epoch=epoch)
        if kept.get("permitted"):
            permitted.set()
        elif "permitted" in kept:
            permitted.clear()
        return str(kept["epoch"]) if kept else None

    return Lease(
        key=key,
        token=token,
        hold=Hold(granted["epoch"], asked_at, store.lease_seconds, renew),
        priority=Priority(granted["priority"]),
        verify=granted["verify"],
        failures=granted["failures"],
        waited_seconds=granted["waited_ms"] / 1000,
        permitted=permitted,
        snapshot=granted.get("snapshot"),
        absences=granted.get("absences", 0),
    )


def _ending(lease: Lease, outcome: Outcome) -> dict[str, object]:
    fields = {
        "key": str(lease.key),
        "shard": lease.key.shard,
        "token": lease.token,
        "after_ms": None if outcome.after_seconds is None else round(outcome.after_seconds * 1000),
        "error": _storable(outcome.error),
        "stalled": _storable(outcome.stalled),
        "gone": outcome.gone,
        "seen": outcome.seen,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _storable(text: str | None) -> str | None:
    return text and text[:_ERROR_CHARACTERS].encode(errors="replace").decode()
