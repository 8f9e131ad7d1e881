"""Render the state of the whole fleet as tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from app.core.keys import Key
from app.reports.status import Status, pause_notice
from app.reports.words import duration, headline, lock_state, printable, series

_ROWS = 20
_COUNTED = ("running", "failing", "stalled")


def render_status(status: Status) -> RenderableType:
    parts = [part for section in _sections(status) for part in (Text(), section)]
    return Group(*parts[1:])


def _sections(status: Status) -> Iterator[RenderableType]:
    if problems := status["problems"]:
        yield Text("\n".join(f"Problem: {printable(problem)}" for problem in problems))
    if warnings := status["warnings"]:
        yield Text("\n".join(f"Warning: {printable(warning)}" for warning in warnings))
    if approvals := status["approvals"]:
        waits = [(a["id"], duration(a["seconds"]), headline(a["summary"])) for a in approvals]
        yield _table(("APPROVAL", "WAITING FOR", "WHAT (see `reconfleet show ID`)"), _first(waits))
    if status["replicas"]:
        yield _table(("REPLICA", "SHARDS", "LANES AND LIMITS"), _replica_rows(status))
    if status["controllers"]:
        columns = ("CONTROLLER", "LANE", "WAITING", *map(str.upper, _COUNTED))
        yield _table(columns, _kind_rows(status))
    if running := status["running"]:
        rows = [(_label(r), r["replica"], _running_time(r)) for r in running]
        yield _table(("RUNNING", "REPLICA", "FOR"), _first(rows))
    if failing := status["failing"]:
        errors = [
            (_label(f), f["failures"], duration(f["retry_seconds"]), headline(f["error"]))
            for f in failing
        ]
        yield _table(("FAILING", "TIMES", "RETRY IN", "ERROR"), _first(errors))
    if stalled := status["stalled"]:
        reasons = [(_label(s), headline(s["message"])) for s in stalled]
        yield _table(("STALLED", "WHY"), _first(reasons))
    if pause := pause_notice(status):
        yield Text(f"Held: {pause}")
    yield Text(f"Lock: {lock_state(**status['lock'])}")


def _replica_rows(status: Status) -> Iterator[tuple[object, ...]]:
    for replica in status["replicas"]:
        lanes: dict[str, list[str]] = {}
        for lane, shards in replica["shards"].items():
            lanes.setdefault(series(shards), []).append(f"{lane}={replica['limits'][lane]}")
        for shards, names in lanes.items():
            yield replica["name"], shards, " ".join(names)


def _kind_rows(status: Status) -> Iterator[tuple[object, ...]]:
    for kind in status["controllers"]:
        counts = (
            sum(Key.parse(entry["key"]).kind.lower() == kind["name"] for entry in status[part])
            for part in _COUNTED
        )
        lane = kind["lane"] + ("" if kind["sharded"] else " (shard 0 only)")
        yield kind["name"], lane, kind["depth"], *counts


def _running_time(entry: Status) -> str:
    return duration(entry["seconds"]) + (", overdue" if entry["overdue"] else "")


def _label(entry: Status) -> str:
    return Key.parse(entry["key"]).label


def _first(rows: list[Any]) -> list[Any]:
    more = len(rows) - _ROWS
    return [*rows[:_ROWS], (f"and {more} more (see --json)",)] if more > 0 else rows


def _table(columns: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        # A name that is cut in two cannot be copied into a command.
        table.add_column(column, overflow="fold", no_wrap=column in ("REPLICA", "APPROVAL"))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table
