"""Decide who may reconcile a key, and when.

A key has at most one valid lease. A paused holder can outlive its lease, so reconcilers must be
safe to repeat. A broker message is only a hint that a key is due: losing or doubling one is
harmless.
"""

import secrets
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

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
    source: str = ""
    """Where the change came from. Only a source's first few waiting keys stay urgent."""
    snapshot: Snapshot | None = None


class FreeSlots(NamedTuple):
    """A replica's free slots in one lane."""

    lane: str
    names: Sequence[str]
    """The names of the lane's controllers."""
    shards: Sequence[int]
    """The shards that the replica consumes."""
    slots: int


@dataclass(frozen=True)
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
    debounced: str = ""
    """The version of the object's spec whose runs are put off, for `debounce_seconds` more."""
    debounce_seconds: float = 0


class WorkQueue:
    def __init__(self, store: RedisStore) -> None:
        self._store = store

    def add(self, key: Key, priority: Priority = Priority.URGENT, *, verify: bool = False) -> None:
        self.add_all([RunRequest(key, priority, verify)])

    def add_all(self, requests: Iterable[RunRequest]) -> None:
        entries = (
            (str(r.key), r.key.shard, r.priority, r.verify, r.source, *(r.snapshot or ()))
            for r in requests
        )
        while batch := list(islice(entries, _BATCH)):
            self._store.run("add", entries=batch)

    def claim(self, key: Key) -> Lease | None:
        """Take the key's lease. Return None if the key is not due, or someone holds it."""
        token, asked_at = secrets.token_hex(8), time.monotonic()
        granted = self._store.run("claim", key=str(key), token=token)
        if "epoch" not in granted:
            return None

        permitted = threading.Event()
        permitted.set()

        def renew(epoch: str) -> str | None:
            kept = self._store.run_renewal(
                "renew", key=str(key), shard=key.shard, token=token, epoch=epoch
            )
            if kept.get("permitted"):
                permitted.set()
            elif "permitted" in kept:
                permitted.clear()
            return str(kept["epoch"]) if kept else None

        return Lease(
            key=key,
            token=token,
            hold=Hold(granted["epoch"], asked_at, self._store.lease_seconds, renew),
            priority=Priority(granted["priority"]),
            verify=granted["verify"],
            failures=granted["failures"],
            waited_seconds=granted["waited_ms"] / 1000,
            permitted=permitted,
            snapshot=granted.get("snapshot"),
            debounced=granted.get("debounced", ""),
            debounce_seconds=granted.get("debounce_ms", 0) / 1000,
        )

    def debounce(self, key: Key, version: str, seconds: float) -> None:
        if (milliseconds := round(seconds * 1000)) > 0:
            self._store.redis.set(f"rf:debounce:{key}", version, px=milliseconds)

    def finish(
        self,
        lease: Lease,
        *,
        after_seconds: float | None = None,
        error: str | None = None,
        stalled: str | None = None,
        gone: bool = False,
        seen: str | None = None,
    ) -> bool:
        """End a run. Return False if its lease had been lost, and add the key instead.

        `stalled` marks the key as waiting for a person. A run that fails leaves an earlier mark,
        unless the object is `gone`. `seen` is the last version of the object that the run knew, and
        keeps later runs from being given an older snapshot.
        """
        outcome = self._store.run(
            "finish",
            key=str(lease.key),
            shard=lease.key.shard,
            token=lease.token,
            after_ms=None if after_seconds is None else round(after_seconds * 1000),
            error=_storable(error),
            stalled=_storable(stalled),
            gone=gone,
            seen=seen,
        )
        return "stale" not in outcome

    def tick(self) -> None:
        """Publish what has come due or been lost. Any number of replicas may tick."""
        while self._store.run("tick", limit=_BATCH)["seen"] == _BATCH:
            pass

    def borrow(self, free_slots: Sequence[FreeSlots]) -> int:
        """Move keys that wait for a busy replica to these free slots, and return how many."""
        offered = [free._asdict() for free in free_slots if free.shards]
        return int(self._store.run("borrow", free_slots=offered)["moved"]) if offered else 0


def _storable(text: str | None) -> str | None:
    return text and text[:_ERROR_CHARACTERS].encode(errors="replace").decode()
