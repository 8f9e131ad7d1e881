"""The command that shows what each plug-in's controllers would change."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import typer

from app.api import FleetError, Forbidden, Key, Object, Runtime
from app.api.loading import planners
from app.cli.operate import Name, Namespace
from app.reports.words import counted, printable

Plan = Mapping[str, Any]

_INCOMPLETE, _CHANGES = 1, 2
_COMMENT_CHARACTERS = 60_000  # GitHub takes 65,536.
_BLANK = {"kind": "", "namespace": "", "name": "", "changes": (), "notes": (), "error": None}
_STYLES = {"create": "green", "change": "yellow", "error": "bold red"}
_STYLES |= dict.fromkeys(["delete", "replace"], "red")


def plan(
    kind: Annotated[
        str | None, typer.Argument(metavar="KIND", help="To have the fleet plan one object.")
    ] = None,
    name: Name = None,
    namespace: Namespace = None,
    ref: Annotated[str, typer.Option(help="Plan it at this branch, tag or commit.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a comment to post.")] = False,
) -> None:
    """Show what the fleet's CONTROLLERS would change. Changes nothing.

    Exits with 0 for no changes, 2 for changes, and 1 if a read failed.
    """
    # Bad usage would exit with 2, which a script takes for a plan with changes.
    if (ref or namespace) and not kind:
        raise FleetError("Name the object too, as in `plan workspace NAME --ref BRANCH`.")
    if as_json and markdown:
        raise FleetError("Give either --json or --markdown.")
    planned, waiting = ([_plan_one(kind, name, namespace, ref)], {}) if kind else _plan_all()
    plans = [{**_BLANK, **found} for found in planned]
    if as_json:
        approvals = [{"id": id_, "summary": text} for id_, text in waiting.items()]
        print(json.dumps({"plans": plans, "approvals": approvals}, indent=2))
    elif markdown:
        print("\n\n".join(map(as_markdown, plans)))
    elif kind:
        print(f"{_heading(plans[0])}\n\n{_body(plans[0])}")
    else:
        _print_table(plans)
        for id_, text in waiting.items():
            print(f"Approval {id_} is waiting: {text!r}")
    if any(found["error"] for found in plans):
        raise typer.Exit(_INCOMPLETE)
    if any(found["changes"] for found in plans):
        raise typer.Exit(_CHANGES)


def _plan_all() -> tuple[list[Plan], dict[str, str]]:
    runtime, waiting = Runtime.load(), {}
    plans = [found for each in planners(runtime.settings["CONTROLLERS"]) for found in each(runtime)]
    with suppress(Forbidden):  # Before a switch, whoever plans may have no rights in our namespace.
        waiting = runtime.waiting_approvals()
    return plans, waiting


def _plan_one(kind: str, name: str | None, namespace: str | None, ref: str) -> Plan:
    from app.cli.connection import connect
    from app.reports.explain import plugins
    from app.reports.targets import find_object

    with connect() as fleet:
        target = find_object(fleet, kind, name, namespace)
        for planner in (each for plugin in plugins(fleet) for each in plugin.ref_planners):
            if target.body and (found := planner(Runtime(fleet), Object(target.body), ref)):
                return found
    raise FleetError(f"{target.key.label} cannot be planned alone. Run `plan` with no name.")


def as_markdown(found: Plan) -> str:
    """What a module printed goes in a fence that it cannot close, cut to fit in a comment."""
    body = _body(found)
    if len(body) > _COMMENT_CHARACTERS:
        body = f"{body[:_COMMENT_CHARACTERS]}\n[The rest is left out.]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"### {_heading(found)}\n\n{fence}text\n{body}\n{fence}"


def _heading(found: Plan) -> str:
    count = len(found["changes"])
    outcome = "failed" if found["error"] else counted(count, "change") if count else "no changes"
    at = f" at {found['commit'][:12]}" if found.get("commit") else ""
    return printable(f"Plan of {_label(found)}{at}: {outcome}")


def _body(found: Plan) -> str:
    changes = "\n".join(f"{change['action']} {change['what']}" for change in found["changes"])
    parts = [found["error"], found.get("details") or changes, *found["notes"]]
    return printable("\n\n".join(filter(None, parts)) or "No changes.")


def _label(found: Plan) -> str:
    return Key("", found["kind"], found["namespace"], found["name"]).label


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
        for index, (action, what) in enumerate(rows):
            table.add_row(
                Text("" if index else _label(found)),
                Text(action, _STYLES.get(action, "")),
                Text(printable(what)),
            )
    if table.rows:
        Console().print(table)
    changing, failed = sum(bool(p["changes"]) for p in plans), sum(bool(p["error"]) for p in plans)
    summary = f"{changing} would change." if changing or failed else "No changes."
    print(f"Objects planned: {len(plans) - failed} of {len(plans)}. {summary}")
