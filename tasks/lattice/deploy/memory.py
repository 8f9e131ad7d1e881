"""Remember what AWS held after an owner's last pass, so that the next need not read it again.

A pass takes the record out of Redis and puts it back only when it knows the outcome of each of
its writes. So a killed worker, a timeout or a lost lease leaves no record, never a wrong one.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar, cast

from redis import Redis

from tasks.lattice.names import Owner

T = TypeVar("T")
_KEEP_SECONDS = 7 * 24 * 3600

_TAKE = """
local kept = redis.call('HMGET', KEYS[1], 'epoch', 'facts')
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'run', ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3])
return kept[1] == ARGV[2] and kept[2]
"""
# Another run's mark means that two runs overlapped, and neither knows what the other wrote.
_PUT_BACK = """
if redis.call('HGET', KEYS[1], 'run') == ARGV[1] then
  redis.call('HSET', KEYS[1], 'epoch', ARGV[2], 'facts', ARGV[3])
else
  redis.call('DEL', KEYS[1])
end
"""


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
    def __init__(self, redis: Redis, prefix: str, epoch: str, run: str) -> None:
        self._redis, self._prefix, self._epoch, self._run = redis, prefix, epoch, run

    def take(self, owner: Owner) -> Memory:
        text = self._redis.eval(_TAKE, 1, self._key(owner), self._run, self._epoch, _KEEP_SECONDS)
        return Memory(json.loads(text) if text else None)

    def put_back(self, owner: Owner, memory: Memory) -> None:
        text = json.dumps(memory.facts)
        self._redis.eval(_PUT_BACK, 1, self._key(owner), self._run, self._epoch, text)

    def forget(self, owner: Owner) -> None:
        self._redis.delete(self._key(owner))

    def _key(self, owner: Owner) -> str:
        return f"{self._prefix}:memory:{owner}"
