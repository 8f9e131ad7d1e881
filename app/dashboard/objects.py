"""Decide which objects the Fleet page lists, in which order, and which a search finds."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from app.core.keys import Key
from app.reports.status import Status
from app.reports.words import counted, duration

PAGE_ROWS = 100
NO_NAMESPACE = "-"
"""Stands for cluster-scoped objects in the filter. No namespace can have this name."""


class Row(NamedTuple):
    state: str
    key: Key
    text: str = ""
    note: str = ""
    approval: str = ""
    """The id, if the row is an approval."""
    more_keys: tuple[Key, ...] = ()
    """The other objects of an approval."""

    def matches(self, words: Iterable[str], namespace: str) -> bool:
        keys = (self.key, *self.more_keys)
        if namespace and all((key.namespace or NO_NAMESPACE) != namespace for key in keys):
            return False
        parts = (self.state, self.text, self.note, *(key.label for key in keys))
        haystack = " ".join(parts).casefold()
        return all(word in haystack for word in words)


class Listing(NamedTuple):
    search: str
    namespace: str
    page: int
    total: int
    rows: list[Row]
    nearest: list[Key]
    """Set if the search found nothing."""

    @property
    def first(self) -> int:
        return (self.page - 1) * PAGE_ROWS + 1

    @property
    def last(self) -> int:
        return self.first + len(self.rows) - 1


def all_rows(status: Status, waiting: Sequence[Key], objects: Iterable[Key]) -> list[Row]:
    """Return what needs a person, then what runs, waits and is idle."""
    rows = list(active_rows(status))
    listed = {key for row in rows for key in (row.key, *row.more_keys)}
    for state, keys in (("waiting", waiting), ("idle", sorted(objects, key=_place))):
        rows += [Row(state, key) for key in keys if key not in listed]
        listed.update(keys)
    return rows


def active_rows(status: Status) -> Iterator[Row]:
    """A key that is stalled, or is running, because it fails or waits is listed only as that."""
    listed, running = set(), {entry["key"]: entry for entry in status["running"]}
    for approval in status["approvals"]:
        first, *others = map(Key.parse, approval["keys"])
        listed.update(approval["keys"])
        note = f"{approval['id']}, asked {duration(approval['seconds'])} ago"
        yield Row("approval", first, approval["summary"], note, approval["id"], tuple(others))
    for entry in status["failing"]:
        listed.add(entry["key"])
        note = counted(entry["failures"], "attempt")
        if run := running.get(entry["key"]):
            note += f", {_running(run)}"
        elif entry["retry_seconds"]:
            note += f", next in {duration(entry['retry_seconds'])}"
        yield Row("failing", Key.parse(entry["key"]), entry["error"] or "", note)
    for entry in status["stalled"]:
        if entry["key"] not in listed:
            listed.add(entry["key"])
            note = _running(run) if (run := running.get(entry["key"])) else ""
            yield Row("stalled", Key.parse(entry["key"]), entry["message"], note)
    for key, run in running.items():
        if key not in listed:
            yield Row("running", Key.parse(key), note=_running(run))


def listing(rows: Sequence[Row], search: str, namespace: str, page: int) -> Listing:
    """Return one page of the rows that match. An object whose whole name was typed comes first."""
    words = search.casefold().split()
    found = [row for row in rows if row.matches(words, namespace)]
    whole_names = {word.rpartition("/")[2] for word in words}
    found.sort(key=lambda row: row.key.name not in whole_names)
    page = max(1, min(page, -(-len(found) // PAGE_ROWS)))
    shown = found[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
    near = nearest(words[-1], [row.key for row in rows]) if words and not found else []
    return Listing(search, namespace, page, len(found), shown, near)


def nearest(typed: str, keys: Sequence[Key]) -> list[Key]:
    """Return the few objects whose names are most like the one typed."""
    name = typed.rpartition("/")[2].casefold()[:253]
    # Comparing with every name would take too long, so take those with the most letters in common.
    pairs = {name[at : at + 2] for at in range(len(name) - 1)}
    names = sorted({key.name for key in keys}, key=lambda n: (-sum(p in n for p in pairs), len(n)))
    close = difflib.get_close_matches(name, names[:100], n=5)
    return sorted((key for key in keys if key.name in close), key=lambda k: close.index(k.name))[:5]


def _running(run: Status) -> str:
    overdue = ", overdue: past its timeout" if run["overdue"] else ""
    return f"running on {run['replica']} for {duration(run['seconds'] or 0)}{overdue}"


def _place(key: Key) -> tuple[str, ...]:
    return key.namespace, key.kind, key.name
