"""The command that shows what each plug-in's controllers would change."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from app.api import Forbidden, Key, Runtime
from app.api.loading import planners
from app.reports.words import printable

_INCOMPLETE, _CHANGES = 1, 2
_BLANK = {"kind": "", "namespace": "", "name": "", "changes": (), "notes": (), "error": None}
_STYLES = {"create": "green", "change": "yellow", "error": "bold red"}
_STYLES |= dict.fromkeys(["delete", "replace"], "red")


def plan(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Show what the fleet's CONTROLLERS would change. Writes nothing.

    Exits with 0 for no changes, 2 for changes, and 1 if a read failed.
    """
    runtime = Runtime.load()
    plans: list[dict[str, Any]] = [
        {**_BLANK, **found}
        for planner in planners(runtime.settings["CONTROLLERS"])
        for found in planner(runtime)
    ]
    waiting = []
    with suppress(Forbidden):  # Before a switch, whoever plans may have no rights in our namespace.
        waiting = [
            {"id": id_, "summary": text} for id_, text in runtime.waiting_approvals().items()
        ]
    if as_json:
        print(json.dumps({"plans": plans, "approvals": waiting}, indent=2))
    else:
        _print_table(plans)
        for approval in waiting:
            print(f"Approval {approval['id']} is waiting: {approval['summary']!r}")
    if any(found["error"] for found in plans):
        raise typer.Exit(_INCOMPLETE)
    if any(found["changes"] for found in plans):
        raise typer.Exit(_CHANGES)


def _print_table(plans: list[dict[str, Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold") for title in ("OBJECT", "ACTION", "WHAT"))
    table = Table(*columns, box=None, pad_edge=False)
    for found in plans:
        rows = [(change["action"], change["what"]) for change in found["changes"]]
        rows += [("note", note) for note in found["notes"]]
        rows += [("error", found["error"])] if found["error"] else []
        label = Key("", found["kind"], found["namespace"], found["name"]).label
        for index, (action, what) in enumerate(rows):
            table.add_row(
                Text("" if index else label),
                Text(action, _STYLES.get(action, "")),
                Text(printable(what)),
            )
    if table.rows:
        Console().print(table)
    changing, failed = sum(bool(p["changes"]) for p in plans), sum(bool(p["error"]) for p in plans)
    summary = f"{changing} would change." if changing or failed else "No changes."
    print(f"Objects planned: {len(plans) - failed} of {len(plans)}. {summary}")
