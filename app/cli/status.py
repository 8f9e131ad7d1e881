"""The state of the whole fleet, as JSON and as tables."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from app.api.fleet import Fleet
from app.cli.targets import NO_WATCHER
from app.cli.words import duration, printable, series
from app.core.keys import Key
from app.fleet.epoch import current_epoch
from app.fleet.routes import read_routes, why_refused
from app.fleet.survey import Survey

Status = dict[str, Any]

_ROWS = 20


def read_status(fleet: Fleet) -> Status:
    survey, routes = Survey(fleet.store), read_routes(fleet.store).values()
    by_name = {route.name: route for route in sorted(routes, key=lambda route: route.name)}
    return {
        "replicas": [
            {"name": r.name, "shards": r.shards, "limits": r.limits}
            for r in fleet.roster.replicas()
        ],
        "controllers": [
            {
                "name": name,
                "lane": route.lane,
                "sharded": route.sharded,
                "depth": survey.depth(name),
                "held": why_refused(fleet.store, route.permit),
            }
            for name, route in by_name.items()
        ],
        "running": [
            {"key": str(r.key), "replica": r.holder, "seconds": r.running_seconds}
            for r in survey.running()
        ],
        "failing": [
            {
                "key": str(r.key),
                "failures": r.failures,
                "error": r.error,
                "retry_seconds": max(0, r.due_in_seconds or 0),
            }
            for r in survey.failing()
        ],
        "lock": asdict(survey.lock()),
        "epoch": current_epoch(fleet.store)._asdict(),
    }


def render_status(status: Status) -> RenderableType:
    parts = [part for section in _sections(status) for part in (Text(), section)]
    return Group(*parts[1:])


def _sections(status: Status) -> Iterator[RenderableType]:
    if status["replicas"]:
        yield _table(("REPLICA", "SHARDS", "LANES AND LIMITS"), _replica_rows(status))
    else:
        yield Text("No replica is running. Start `reconfleet worker`.")
    if status["controllers"]:
        yield _table(("CONTROLLER", "LANE", "WAITING", "RUNNING", "FAILING"), _kind_rows(status))
    else:
        yield Text(NO_WATCHER)
    if running := status["running"]:
        rows = [(_label(r), r["replica"], duration(r["seconds"])) for r in running]
        yield _table(("RUNNING", "REPLICA", "FOR"), _first(rows))
    if failing := status["failing"]:
        errors = [
            (_label(f), f["failures"], duration(f["retry_seconds"]), _headline(f["error"]))
            for f in failing
        ]
        yield _table(("FAILING", "TIMES", "RETRY IN", "ERROR"), _first(errors))
    for reason in sorted({kind["held"] for kind in status["controllers"] if kind["held"]}):
        yield Text(f"Held: {printable(reason)}")
    if status["controllers"] and (seconds := status["epoch"]["closed_seconds"]):
        yield Text(f"Held: Redis lost its data. Work resumes in {duration(seconds)}.")
    yield Text(f"Lock: {_lock(**status['lock'])}")


def _replica_rows(status: Status) -> Iterator[tuple[object, ...]]:
    for replica in status["replicas"]:
        lanes: dict[str, list[str]] = {}
        for lane, shards in replica["shards"].items():
            lanes.setdefault(series(shards), []).append(f"{lane}={replica['limits'][lane]}")
        for shards, names in lanes.items():
            yield replica["name"], shards, " ".join(names)


def _kind_rows(status: Status) -> Iterator[tuple[object, ...]]:
    for kind in status["controllers"]:
        running, failing = (
            sum(Key.parse(entry["key"]).kind.lower() == kind["name"] for entry in status[part])
            for part in ("running", "failing")
        )
        lane = kind["lane"] + ("" if kind["sharded"] else " (shard 0 only)")
        yield kind["name"], lane, kind["depth"], running, failing


def _lock(readers: int, writer: bool, writer_waiting: bool) -> str:
    if writer:
        return "held for writing"
    held = f"held by {readers} reader{'s' * (readers != 1)}" if readers else "free"
    return held + (", with a writer waiting" if writer_waiting else "")


def _label(entry: Status) -> str:
    return Key.parse(entry["key"]).label


def _headline(error: str) -> str:
    line = " ".join(error.split())
    return line if len(line) <= 160 else f"{line[:157]}..."


def _first(rows: list[Any]) -> list[Any]:
    more = len(rows) - _ROWS
    return [*rows[:_ROWS], (f"and {more} more (see --json)",)] if more > 0 else rows


def _table(columns: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table
