"""Cache what AWS held after an owner's last pass, so that the next need not read it again.

A pass takes the record out of Redis and puts it back only when it knows the outcome of each of its
writes. So a killed worker, a timeout or a lost lease leaves no record, never a wrong one.

Garbage collection deletes the record, and a running pass's mark with it, before it changes one of
the owner's groups. That pass then puts nothing back, and reads again each group that it goes on to
lock.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from app.api import Key, Store

T = TypeVar("T")
_KEEP_SECONDS = 7 * 24 * 3600


class ReadCache:
    """Answers to AWS reads, by key. Whoever writes to AWS edits the answer to match."""

    def __init__(self, entries: dict[str, Any] | None = None) -> None:
        self.entries = entries or {}
        self.is_from_earlier_run = bool(entries)
        self._used: set[str] = set()

    def get_or_read(self, key: str, read: Callable[[], T]) -> T:
        if key not in self.entries:
            self.entries[key] = read()
        self._used.add(key)
        return cast(T, self.entries[key])

    def put(self, key: str, value: T) -> T:
        self.entries[key] = value
        self._used.add(key)
        return value

    def drop(self, key: str) -> None:
        self.entries.pop(key, None)

    def drop_resource(self, id: str) -> None:
        """Drop the entries whose key names a resource, and those that describe it."""
        for key, value in list(self.entries.items()):
            if id in key or (isinstance(value, dict) and value.get("id") == id):
                del self.entries[key]

    def prune(self, but: str = "") -> None:
        """Drop the entries that this pass did not use, except the one named by `but`."""
        self._used.add(but)
        self.entries = {key: value for key, value in self.entries.items() if key in self._used}


class ReadCacheStore:
    def __init__(self, store: Store, prefix: str, run: str) -> None:
        self._store, self._prefix, self._run = store, prefix, run

    def take(self, owner: Key) -> ReadCache:
        name, taken = self._name(owner), {"run": self._run, "epoch": None, "facts": None}
        old = (self._store.update({name: taken}, keep_seconds=_KEEP_SECONDS) or {})[name]
        return ReadCache(
            json.loads(old["facts"]) if old.get("epoch") == self._store.epoch else None
        )

    def is_still_taken(self, owner: Key) -> bool:
        """Whether nobody has forgotten or taken the record since this run took it."""
        return self._store.get(self._name(owner), "run") == {"run": self._run}

    def put_back(self, owner: Key, cache: ReadCache) -> None:
        name, kept = (
            self._name(owner),
            {"epoch": self._store.epoch, "facts": json.dumps(cache.entries)},
        )
        # Another run's mark means that two runs overlapped, and neither knows what the other wrote.
        if self._store.update({name: kept}, expect={name: {"run": self._run}}) is None:
            self.forget(owner)

    def forget(self, owner: Key) -> None:
        self._store.update({self._name(owner): None})

    def _name(self, owner: Key) -> str:
        return f"{self._prefix}:memory:{owner.label}"
