"""The command that lists what has been applied and destroyed for an object."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.operate import KindName, Name, Namespace
from app.core.errors import FleetError
from app.reports.words import headline, printable

if TYPE_CHECKING:
    from app.reports.history import Entry

_COLUMNS = ["RUN", "STARTED", "ACTION", "RESULT", "CAUSE", "COMMIT", "APPROVED BY", "SUMMARY"]


def history(
    kind: KindName,
    name: Name = None,
    namespace: Namespace = None,
    run: Annotated[int | None, typer.Option(help="Print this run whole, with its log.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, logs included.")] = False,
) -> None:
    """List an object's applies and destroys, newest first. The object may be gone."""
    label, entries = _read(kind, name, namespace)
    if run is not None and not (entries := [entry for entry in entries if entry.number == run]):
        raise FleetError(f"{label} has no run {run} on record. Leave out --run to list them.")
    if as_json:
        print(json.dumps(list(map(asdict, entries)), indent=2))
    elif run is not None:
        print(printable(_whole(entries[0])))
    elif entries:
        _print_table(entries)
    else:
        typer.echo(f"Nothing is on record for {label}. Check its name, and -n.", err=True)


def _read(word: str, name: str | None, namespace: str | None) -> tuple[str, list["Entry"]]:
    from app.cli.connection import connect
    from app.core.keys import Key
    from app.reports.history import history_of
    from app.reports.targets import Target, candidates, is_namespaced, where_allowed

    def read(target: Target) -> tuple[Key, list["Entry"]] | None:
        key = target.key if is_namespaced(fleet, target) else target.key._replace(namespace="")
        entries = history_of(fleet, key)
        return (key, entries) if entries else None

    with connect() as fleet:
        named = candidates(fleet, word, name, namespace)
        found = where_allowed(fleet, named, read)
    if len(found) > 1:
        choices = " or ".join(f"{key.kind.lower()}.{key.group}" for key, _ in found)
        raise FleetError(f"Several kinds have a history of that name. Say {choices}.")
    key, entries = found[0] if found else (named[0].key, [])
    return key.label, entries


def _print_table(entries: list["Entry"]) -> None:
    """Print one line for each run, as kubectl would, however narrow the terminal."""
    rows = [_COLUMNS]
    for entry in entries:
        started = entry.started[:19].replace("T", " ")
        cells = [str(entry.number), started, entry.action, entry.result, entry.cause]
        cells += [entry.commit[:12], entry.approved_by, entry.summary]
        rows.append([printable(headline(cell)) or "-" for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _whole(entry: "Entry") -> str:
    facts = asdict(entry)
    changes, log = facts.pop("changes"), facts.pop("log")
    lines = [f"{k.replace('_', ' ').capitalize():13}{v}" for k, v in facts.items() if v]
    return "\n\n".join(filter(None, ["\n".join(lines), "\n".join(changes), log]))
