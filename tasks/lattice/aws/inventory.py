"""Find AWS resources by name or owner, from listings that the whole fleet shares.

An entry is a hint. It may be out of date, so whoever acts on one reads the resource first, and
whoever finds none relies on AWS to refuse a second resource of the same name.
"""

import json
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from app.api import Store
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.listing import LISTERS, TAGGED, index_keys, read_many_tags
from tasks.lattice.model.desired import Json

USUAL_AGE_SECONDS = 120.0
MISS_AGE_SECONDS = 5.0
"""How old a listing may be for us to believe that something is not there."""
_SCAN_CLAIM_SECONDS = 5
_MARK_SECONDS = 3600
_TAG_BATCH = 100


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

    def record_all(self, entries: Sequence[tuple[str, Json]]) -> None:
        """Add or replace entries, each given with its kind."""
        for kind, entry in entries:
            self.record(kind, entry)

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
    """Keeps the listings in the store. One run at a time lists a kind, and the others wait."""

    def __init__(self, aws: Aws, store: Store, prefix: str, check: Callable[[], None]) -> None:
        super().__init__(aws)
        self._store, self._prefix, self._check = store, prefix, check
        self._expected: list[tuple[str, str]] = []
        self._fetched: dict[tuple[str, str], dict[str, str]] = {}

    def expect(self, lookups: Sequence[tuple[str, str]]) -> None:
        """Have these kinds and keys read in one trip, when the first of them is looked up."""
        self._expected = list(lookups)

    def find(self, kind: str, key: str, max_age_seconds: float = USUAL_AGE_SECONDS) -> list[Json]:
        if max_age_seconds >= USUAL_AGE_SECONDS:
            if (kind, key) in self._expected:
                self._fetch_expected()
            if (found := self._fetched.get((kind, key))) is not None:
                return [json.loads(text) for text in found.values()]
        return self._read(kind, self._name(kind, "by", key), max_age_seconds)

    def _fetch_expected(self) -> None:
        lookups, self._expected = self._expected, []
        pairs = [
            (self._name(kind, "listing"), self._name(kind, "by", key)) for kind, key in lookups
        ]
        now, records = self._store.read(*(name for pair in pairs for name in pair))
        for lookup, listing, entries in zip(lookups, records[::2], records[1::2], strict=True):
            if self._is_as_new_as(listing, now - USUAL_AGE_SECONDS):
                self._fetched[lookup] = entries

    def _is_as_new_as(self, listing: Mapping[str, str], oldest: float) -> bool:
        return listing.get("epoch") == self._store.epoch and float(listing["began"]) >= oldest

    def _forget(self, kind: str) -> None:
        self._fetched = {key: found for key, found in self._fetched.items() if key[0] != kind}

    def record_all(self, entries: Sequence[tuple[str, Json]]) -> None:
        # Most are new, and can be added in one trip.
        changes: dict[str, dict[str, str | None]] = {}
        absent: dict[str, dict[str, str | None]] = {}
        for kind, entry in entries:
            self._forget(kind)
            absent.setdefault(self._name(kind, "all"), {})[entry["arn"]] = None
            text = json.dumps(entry)
            for index in self._indexes(kind, entry):
                changes.setdefault(index, {})[entry["arn"]] = text
        if changes and self._store.update(changes, expect=absent) is None:
            super().record_all(entries)

    def everything(self, kind: str, max_age_seconds: float) -> list[Json]:
        return self._read(kind, self._name(kind, "all"), max_age_seconds)

    def record(self, kind: str, entry: Json) -> None:
        self._put(kind, entry["arn"], entry)

    def drop(self, kind: str, entry: Json) -> None:
        self._put(kind, entry["arn"], None)

    def claim(self, name: str, claimant: str) -> bool:
        return self._store.claim(self._name("claim", name), claimant, 60)

    def _name(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

    def _read(self, kind: str, index: str, max_age_seconds: float) -> list[Json]:
        oldest = None
        if max_age_seconds < USUAL_AGE_SECONDS:
            self._forget(kind)
        while True:
            # One read, or a flush between the two would pass for "no such thing".
            now, (listing, entries) = self._store.read(self._name(kind, "listing"), index)
            oldest = now - max_age_seconds if oldest is None else oldest
            if self._is_as_new_as(listing, oldest):
                return [json.loads(text) for text in entries.values()]
            self._check()
            if not self._scan_alone(kind, now):
                time.sleep(0.02)

    def _scan_alone(self, kind: str, began: float) -> bool:
        name, token = self._name(kind, "scanning"), uuid.uuid4().hex
        claim = partial(self._store.claim, name, token)
        if not claim(_SCAN_CLAIM_SECONDS):
            return False
        # The claim cannot show a flush: it lapses when AWS is slow, and another run may take it.
        mark = f"{name}:{token}"
        self._store.update({mark: {"scan": token}}, keep_seconds=_MARK_SECONDS)
        try:
            with self._aws.after_each_call(partial(claim, _SCAN_CLAIM_SECONDS)):
                self._scan(kind)
            # A flush during the scan took the mark, and with it entries that were not rewritten.
            stamp = {
                self._name(kind, "listing"): {"epoch": self._store.epoch, "began": repr(began)}
            }
            self._store.update(stamp, expect={mark: {"scan": token}})
        finally:
            self._store.update({mark: None})
            claim(0)
        return True

    def _scan(self, kind: str) -> None:
        # Read before listing: what is recorded or dropped meanwhile is newer, and is left alone.
        stored = self._store.get(self._name(kind, "all"))
        known = {arn: json.loads(text) for arn, text in stored.items()}
        for batch in self._listed(kind, known):
            for entry in batch:
                old = stored.pop(arn := entry["arn"], None)
                if known.get(arn) != entry:
                    self._swap(kind, arn, old, entry)
        for arn, unseen in stored.items():
            self._swap(kind, arn, unseen, None)

    def _put(self, kind: str, arn: str, entry: Json | None) -> None:
        self._forget(kind)
        everything = self._name(kind, "all")
        while not self._swap(kind, arn, self._store.get(everything, arn).get(arn), entry):
            self._check()

    def _swap(self, kind: str, arn: str, old: str | None, new: Json | None) -> bool:
        """Replace the entry in every index at once, unless its text is no longer `old`."""
        changes: dict[str, dict[str, str | None]] = {}
        if old:
            changes |= {index: {arn: None} for index in self._indexes(kind, json.loads(old))}
        if new:
            text = json.dumps(new)
            changes |= {index: {arn: text} for index in self._indexes(kind, new)}
        expected = {self._name(kind, "all"): {arn: old}}
        return not changes or self._store.update(changes, expect=expected) is not None

    def _indexes(self, kind: str, entry: Json) -> list[str]:
        by = (self._name(kind, "by", key) for key in index_keys(kind, entry))
        return [self._name(kind, "all"), *by]
