"""The Tagging API's own copy of the tags, which may be older than Lattice's."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge

from app.sandbox.simulator.table import Table

# A key, and the values that it may have. With none, any value will do.
TagFilter = tuple[str, frozenset[str]]


@dataclass(frozen=True)
class Tagged:
    serial: int
    arn: str
    type: str
    tags: dict[str, str]

    def passes(self, filters: list[TagFilter]) -> bool:
        return all(
            key in self.tags and (not values or self.tags[key] in values) for key, values in filters
        )

    def terms(self) -> list[tuple[str, ...]]:
        return [(), *((key,) for key in self.tags), *self.tags.items()]


class TagIndex:
    def __init__(self) -> None:
        self.by_arn: dict[str, Tagged] = {}
        self._by_term: defaultdict[tuple[str, ...], Table[Tagged]] = defaultdict(Table)

    def put(self, entry: Tagged) -> None:
        # A resource stays listed once it has been tagged, even if it loses every tag.
        if not entry.tags and entry.arn not in self.by_arn:
            return
        self.remove(entry.arn)
        self.by_arn[entry.arn] = entry
        for term in entry.terms():
            self._by_term[term].add(entry)

    def remove(self, arn: str) -> None:
        entry = self.by_arn.pop(arn, None)
        if entry is None:
            return
        for term in entry.terms():
            self._by_term[term].discard(entry)
            if not self._by_term[term]:
                del self._by_term[term]

    def search(self, filters: list[TagFilter], after: int) -> Iterator[Tagged]:
        """Yield the matches in order, reading only what the rarest filter lets through."""
        choices = [self._tables([(key, v) for v in values] or [(key,)]) for key, values in filters]
        rarest = min([*choices, self._tables([()])], key=lambda tables: sum(map(len, tables)))
        entries = merge(*(table.after(after) for table in rarest), key=lambda e: e.serial)
        return (entry for entry in entries if entry.passes(filters))

    def _tables(self, terms: list[tuple[str, ...]]) -> list[Table[Tagged]]:
        return [self._by_term[term] for term in terms if term in self._by_term]
