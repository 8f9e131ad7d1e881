"""The command that prints the output which plug-ins have kept of an object's runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Annotated

import typer

from app.cli.operate import KindName, Name, Namespace
from app.reports.words import printable

_EVERY_SECONDS = 0.5


def logs(
    kind: KindName,
    name: Name = None,
    namespace: Namespace = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until Ctrl-C, or the object is gone.")
    ] = False,
) -> None:
    """Print the output of an object's last runs. One in progress is included."""
    from app.cli.connection import connect
    from app.reports.explain import kept_output
    from app.reports.targets import find_object, with_body

    with connect() as fleet, suppress(KeyboardInterrupt):
        target, shown = find_object(fleet, kind, name, namespace), list[str]()
        label = target.key.label
        while True:
            lines = kept_output(fleet, target).splitlines()
            for line in _added(shown, lines):
                print(printable(line), flush=True)
            shown = lines or shown
            if not follow:
                if not lines:
                    typer.echo(f"No output of {label} has been kept.", err=True)
                return
            time.sleep(_EVERY_SECONDS)
            if (latest := with_body(fleet, target)) is None:
                typer.echo(f"{label} is gone.", err=True)
                return
            target = latest


def _added(old: list[str], new: list[str]) -> Iterator[str]:
    """Yield the lines that are new. Old runs may have been dropped from anywhere in the text."""
    before, after = _by_run(old), _by_run(new)
    if before != after:
        for tag, _, _, start, end in SequenceMatcher(None, before, after, False).get_opcodes():
            if tag != "equal":
                yield from new[start:end]


def _by_run(lines: list[str]) -> list[tuple[str, str]]:
    """Pair each line with the first of its paragraph, since two runs often print the same."""
    paired, first = [], ""
    for line in lines:
        first = line and (first or line)
        paired.append((first, line))
    return paired
