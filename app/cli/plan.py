"""`reconfleet plan`."""

from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.words import printable
from app.core.keys import Key

if TYPE_CHECKING:
    from tasks.lattice.plan import Plan

_INCOMPLETE, _CHANGES = 1, 2
_STYLES = {"create": "green", "change": "yellow", "delete": "red", "error": "bold red"}


def plan(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Show what the fleet would change in VPC Lattice. Writes nothing.

    Exits with 0 for no changes, 2 for changes, and 1 if a read failed.
    """
    import json
    from contextlib import suppress
    from dataclasses import asdict

    from app.api.fleet import Fleet
    from app.cli.report import read_approvals
    from app.kube.errors import Forbidden
    from app.settings import Settings
    from tasks.lattice.cluster import Cluster
    from tasks.lattice.plan import make_plans
    from tasks.lattice.settings import LatticeSettings

    settings, fleet = LatticeSettings.load(), Fleet(Settings.load())
    typer.echo("Comparing every object with AWS, at about seven reads for each route.", err=True)
    plans = make_plans(settings, Cluster(fleet.kube))
    waiting = []
    with suppress(Forbidden):  # Before a switch, whoever plans may have no rights in our namespace.
        waiting = read_approvals(fleet)
    if as_json:
        print(
            json.dumps(
                {"plans": [asdict(found) for found in plans], "approvals": waiting}, indent=2
            )
        )
    else:
        _print_table(plans)
        for approval in waiting:
            print(printable(f"Approval {approval['id']} is waiting: {approval['summary']}"))
    if any(found.error for found in plans):
        raise typer.Exit(_INCOMPLETE)
    if any(found.changes for found in plans):
        raise typer.Exit(_CHANGES)


def _print_table(plans: "list[Plan]") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold") for title in ("OBJECT", "ACTION", "WHAT"))
    table = Table(*columns, box=None, pad_edge=False)
    for found in plans:
        rows = [(change.action, change.what) for change in found.changes]
        rows += [("note", note) for note in found.notes]
        rows += [("error", found.error)] if found.error else []
        label = Key("", found.kind, found.namespace, found.name).label
        for index, (action, what) in enumerate(rows):
            table.add_row(
                Text("" if index else label), Text(action, _STYLES.get(action, "")), Text(what)
            )
    if table.rows:
        Console().print(table)
    changing, failed = sum(bool(p.changes) for p in plans), sum(bool(p.error) for p in plans)
    summary = f"{changing} would change." if changing or failed else "No changes."
    print(f"Objects planned: {len(plans) - failed} of {len(plans)}. {summary}")
