"""Decide what the Fleet page says about health, and which objects it lists."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from app.core.keys import Key
from app.reports.status import Status, fleet_problems, pause_notice
from app.reports.words import counted, duration

SHOWN_ROWS = 100


class Health(NamedTuple):
    level: Literal["good", "warning", "bad"]
    verdict: str
    causes: list[str]


class Row(NamedTuple):
    state: str
    key: Key
    text: str
    note: str = ""
    approval: str = ""
    """The id, if the row is an approval."""
    more_keys: tuple[str, ...] = ()
    """The other objects of an approval."""

    def matches(self, words: Iterable[str]) -> bool:
        parts = (self.state, self.key.label, self.text, self.note, *self.more_keys)
        haystack = " ".join(parts).casefold()
        return all(word in haystack for word in words)


def health(status: Status) -> Health:
    warnings = [*filter(None, [pause_notice(status)]), *status["warnings"]]
    if problems := fleet_problems(status):
        return Health("bad", "Unhealthy", [*problems, *warnings])
    if needs := ", ".join(_needs(status)):
        return Health("warning", "Needs attention", [*warnings, f"{needs}."])
    if warnings:
        return Health("warning", "Needs attention", warnings)
    replicas = counted(len(status["replicas"]), "replica")
    return Health("good", "Healthy", [f"A watcher and {replicas} are up, and no run is failing."])


def _needs(status: Status) -> Iterator[str]:
    states = [row.state for row in _rows(status)]
    for state in ("failing", "stalled"):
        if count := states.count(state):
            yield f"{counted(count, 'object')} {state}"
    if count := states.count("approval"):
        yield f"{counted(count, 'approval')} waiting"


def rows(status: Status, waiting: Iterable[Key], search: str) -> list[Row]:
    """Return what needs a person, and then what runs. A search also finds the keys that wait."""
    found = list(_rows(status))
    if words := search.casefold().split():
        listed = {row.key for row in found}
        found += [Row("waiting", key, "") for key in waiting if key not in listed]
        return [row for row in found if row.matches(words)]
    return found


def _rows(status: Status) -> Iterator[Row]:
    """A key that is stalled because it fails, or waits for approval, is listed only as that."""
    listed = set()
    for approval in status["approvals"]:
        first, *others = approval["keys"]
        listed.update(approval["keys"])
        note = f"{approval['id']}, asked {duration(approval['seconds'])} ago"
        summary = approval["summary"]
        yield Row("approval", Key.parse(first), summary, note, approval["id"], tuple(others))
    for entry in status["failing"]:
        listed.add(entry["key"])
        retry = f", next in {duration(entry['retry_seconds'])}" if entry["retry_seconds"] else ""
        note = counted(entry["failures"], "attempt") + retry
        yield Row("failing", Key.parse(entry["key"]), entry["error"] or "", note)
    for entry in status["stalled"]:
        if entry["key"] not in listed:
            yield Row("stalled", Key.parse(entry["key"]), entry["message"])
    for entry in status["running"]:
        text = f"On {entry['replica']} for {duration(entry['seconds'] or 0)}"
        note = "overdue: past its timeout" if entry["overdue"] else ""
        yield Row("running", Key.parse(entry["key"]), text, note)
