"""Remember what AWS held after an owner's last pass, so that the next need not read it again.

A pass takes the record out of Redis and puts it back only when it knows the outcome of each of
its writes. So a killed worker, a timeout or a lost lease leaves no record, never a wrong one.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from app.api import Store
from tasks.lattice.model.names import Owner

T = TypeVar("T")
_KEEP_SECONDS = 7 * 24 * 3600


class Memory:
    """Answers to AWS reads, by key. Whoever writes to AWS edits the answer to match."""

    def __init__(self, facts: dict[str, Any] | None = None) -> None:
        self.facts = facts or {}
        self.is_inherited = bool(facts)
        self._used: set[str] = set()

    def recall(self, key: str, read: Callable[[], T]) -> T:
        if key not in self.facts:
            self.facts[key] = read()
        self._used.add(key)
        return cast(T, self.facts[key])

    def note(self, key: str, value: T) -> T:
        self.facts[key] = value
        self._used.add(key)
        return value

    def drop(self, key: str) -> None:
        self.facts.pop(key, None)

    def prune(self, but: str = "") -> None:
        """Forget what this pass did not use."""
        self._used.add(but)
        self.facts = {key: value for key, value in self.facts.items() if key in self._used}


class MemoryStore:
    def __init__(self, store: Store, prefix: str, run: str) -> None:
        self._store, self._prefix, self._run = store, prefix, run

    def take(self, owner: Owner) -> Memory:
        name, taken = self._name(owner), {"run": self._run, "epoch": None, "facts": None}
        old = (self._store.update({name: taken}, keep_seconds=_KEEP_SECONDS) or {})[name]
        return Memory(json.loads(old["facts"]) if old.get("epoch") == self._store.epoch else None)

    def put_back(self, owner: Owner, memory: Memory) -> None:
        name, kept = (
            self._name(owner),
            {"epoch": self._store.epoch, "facts": json.dumps(memory.facts)},
        )
        # Another run's mark means that two runs overlapped, and neither knows what the other wrote.
        if self._store.update({name: kept}, expect={name: {"run": self._run}}) is None:
            self.forget(owner)

    def forget(self, owner: Owner) -> None:
        self._store.update({self._name(owner): None})

    def _name(self, owner: Owner) -> str:
        return f"{self._prefix}:memory:{owner}"
