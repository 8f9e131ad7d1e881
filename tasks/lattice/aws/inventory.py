"""Find AWS resources by name or owner, from listings that the whole fleet shares.

An entry is a hint. It may be out of date, so whoever acts on one reads the resource first, and
whoever finds none relies on AWS to refuse a second resource of the same name.
"""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import cast

from redis import Redis

from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.listing import LISTERS, TAGGED, index_keys, read_many_tags
from tasks.lattice.desired.shapes import Json

USUAL_AGE_SECONDS = 120.0
MISS_AGE_SECONDS = 5.0
"""How old a listing may be for us to believe that something is not there."""
_SCAN_LEASE_MS = 5000
_MARK_SECONDS = 3600
_TAG_BATCH = 100
_SET_IF_MARKED = """
if redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('SET', KEYS[2], ARGV[1])
end
"""
_SWAP = """
-- KEYS are the old entry's hashes, of which the first has every entry, and then the new one's.
local arn, old, new, old_hashes = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
if (redis.call('HGET', KEYS[1], arn) or '') ~= old then return 0 end
for place, hash in ipairs(KEYS) do
  if place <= old_hashes then
    redis.call('HDEL', hash, arn)
  else
    redis.call('HSET', hash, arn, new)
  end
end
return 1
"""


class Inventory(ABC):
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    @abstractmethod
    def find(self, kind: str, key: str, max_age_seconds: float = USUAL_AGE_SECONDS) -> list[Json]:
        """The entries under an index key, from a listing that began no longer ago than given."""

    @abstractmethod
    def everything(self, kind: str, max_age_seconds: float) -> list[Json]:
        """Every entry of a kind, likewise."""

    @abstractmethod
    def record(self, kind: str, entry: Json) -> None:
        """Add or replace an entry."""

    @abstractmethod
    def drop(self, kind: str, entry: Json) -> None:
        """Remove the entry of a resource that has gone."""

    @abstractmethod
    def claim(self, name: str, claimant: str) -> bool:
        """Reserve a name for a minute, where AWS would let two claimants both succeed."""

    def _listed(self, kind: str, known: Mapping[str, Json]) -> Iterator[list[Json]]:
        """List a kind in batches, reading tags only for resources that are new to us."""
        entries = LISTERS[kind](self._aws)
        if kind not in TAGGED:
            yield entries
            return
        yield [e | {"tags": known[e["arn"]]["tags"]} for e in entries if e["arn"] in known]
        new = [entry for entry in entries if entry["arn"] not in known]
        for start in range(0, len(new), _TAG_BATCH):
            batch = new[start : start + _TAG_BATCH]
            tags = read_many_tags(self._aws, [entry["arn"] for entry in batch])
            yield [entry | {"tags": tags[entry["arn"]]} for entry in batch if entry["arn"] in tags]


class PrivateInventory(Inventory):
    """Lists each kind once and keeps it in this process, for a plan."""

    def __init__(self, aws: Aws) -> None:
        super().__init__(aws)
        self._kinds: dict[str, dict[str, dict[str, Json]]] = {}

    def everything(self, kind: str, max_age_seconds: float) -> list[Json]:
        return self.find(kind, "")

    def find(self, kind: str, key: str, max_age_seconds: float = USUAL_AGE_SECONDS) -> list[Json]:
        if kind not in self._kinds:
            entries = [entry for batch in self._listed(kind, {}) for entry in batch]
            self._kinds[kind] = {}
            for entry in entries:
                self.record(kind, entry)
        return list(self._kinds[kind].get(key, {}).values())

    def record(self, kind: str, entry: Json) -> None:
        self.find(kind, "")
        for key in ("", *index_keys(kind, entry)):
            self._kinds[kind].setdefault(key, {})[entry["arn"]] = entry

    def drop(self, kind: str, entry: Json) -> None:
        for entries in self._kinds.get(kind, {}).values():
            entries.pop(entry["arn"], None)

    def claim(self, name: str, claimant: str) -> bool:
        return True


class SharedInventory(Inventory):
    """Keeps the listings in Redis. One run at a time lists a kind, and the others wait for it."""

    def __init__(
        self, aws: Aws, redis: Redis, prefix: str, epoch: str, check: Callable[[], None]
    ) -> None:
        super().__init__(aws)
        self._redis, self._prefix, self._epoch, self._check = redis, prefix, epoch, check

    def find(self, kind: str, key: str, max_age_seconds: float = USUAL_AGE_SECONDS) -> list[Json]:
        return self._read(kind, self._key(kind, "by", key), max_age_seconds)

    def everything(self, kind: str, max_age_seconds: float) -> list[Json]:
        return self._read(kind, self._key(kind, "all"), max_age_seconds)

    def record(self, kind: str, entry: Json) -> None:
        self._put(kind, entry["arn"], entry)

    def drop(self, kind: str, entry: Json) -> None:
        self._put(kind, entry["arn"], None)
        with self._redis.pipeline() as pipe:  # Earlier releases could leave it in one index alone.
            for index in self._hashes(kind, entry)[1:]:
                pipe.hdel(index, entry["arn"])
            pipe.execute()

    def claim(self, name: str, claimant: str) -> bool:
        key = self._key("claim", name)
        return self._redis.set(key, claimant, nx=True, ex=60, get=True) in (None, claimant)

    def _key(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

    def _read(self, kind: str, hash_key: str, max_age_seconds: float) -> list[Json]:
        oldest = None
        while True:
            # One transaction, or a flush between the two reads would pass for "no such thing".
            pipe = self._redis.pipeline()
            pipe.time()
            pipe.get(self._key(kind, "listed"))
            pipe.hvals(hash_key)
            (seconds, microseconds), listed, values = pipe.execute()
            now = seconds + microseconds / 1e6
            oldest = now - max_age_seconds if oldest is None else oldest
            epoch, began = json.loads(listed) if listed else (None, 0)
            if epoch == self._epoch and began >= oldest:
                return [json.loads(value) for value in values]
            self._check()
            if not self._scan_alone(kind, now):
                time.sleep(0.02)

    def _scan_alone(self, kind: str, began: float) -> bool:
        lease, token = self._key(kind, "scanning"), uuid.uuid4().hex
        if not self._redis.set(lease, token, nx=True, px=_SCAN_LEASE_MS):
            return False
        # The lease cannot show a flush: it lapses when AWS is slow, and another run may take it.
        mark = f"{lease}:{token}"
        self._redis.set(mark, 1, ex=_MARK_SECONDS)
        try:
            with self._aws.after_each_call(lambda: self._redis.pexpire(lease, _SCAN_LEASE_MS)):
                self._scan(kind, began, mark)
        finally:
            self._redis.delete(lease, mark)
        return True

    def _scan(self, kind: str, began: float, mark: str) -> None:
        # Read before listing: what is recorded or dropped meanwhile is newer, and is left alone.
        stored = cast("dict[str, str]", self._redis.hgetall(self._key(kind, "all")))
        known = {arn: json.loads(text) for arn, text in stored.items()}
        for batch in self._listed(kind, known):
            with self._redis.pipeline() as pipe:
                for entry in batch:
                    old = stored.pop(arn := entry["arn"], "")
                    if known.get(arn) != entry:
                        self._swap(pipe, kind, arn, old, entry)
                pipe.execute()
        with self._redis.pipeline() as pipe:
            for arn, unseen in stored.items():
                self._swap(pipe, kind, arn, unseen, None)
            # A flush during the scan took the mark, and with it entries that were not rewritten.
            stamp = json.dumps([self._epoch, began])
            pipe.eval(_SET_IF_MARKED, 2, mark, self._key(kind, "listed"), stamp)
            pipe.execute()

    def _put(self, kind: str, arn: str, entry: Json | None) -> None:
        while True:
            old = cast("str | None", self._redis.hget(self._key(kind, "all"), arn))
            if self._swap(self._redis, kind, arn, old or "", entry):
                return

    def _swap(self, redis: Redis, kind: str, arn: str, old: str, new: Json | None) -> object:
        """Replace the entry in every index at once, unless its text is no longer `old`."""
        leaves = self._hashes(kind, json.loads(old)) if old else [self._key(kind, "all")]
        keys = [*leaves, *(self._hashes(kind, new) if new else ())]
        return redis.eval(_SWAP, len(keys), *keys, arn, old, json.dumps(new), len(leaves))

    def _hashes(self, kind: str, entry: Json) -> list[str]:
        return [
            self._key(kind, "all"),
            *(self._key(kind, "by", k) for k in index_keys(kind, entry)),
        ]
