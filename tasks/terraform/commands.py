"""The commands `unlock` and `state`. They import what they need as they run."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from app.api import FleetError, Runtime

_Kind = Annotated[str, typer.Argument(metavar="KIND", help="workspace, or workspace/NAME.")]
_Name = Annotated[str | None, typer.Argument(help="Its name.", show_default=False)]
_Namespace = Annotated[
    str, typer.Option("--namespace", "-n", help="Needed if several have the name.")
]


def unlock(
    kind: _Kind,
    name: _Name = None,
    namespace: _Namespace = "",
    lock_id: Annotated[
        str, typer.Option("--id", help="Release the lock with this ID, without asking.")
    ] = "",
) -> None:
    """Release a Workspace's state lock, after showing who holds it."""
    from tasks.terraform import by_hand

    by_hand.unlock(by_hand.find(Runtime.load(), kind, name, namespace), lock_id)


class StateAction(StrEnum):
    LIST = "list"
    PULL = "pull"
    RESTORE = "restore"


def state(
    action: StateAction,
    kind: _Kind,
    name: _Name = None,
    namespace: _Namespace = "",
    version: Annotated[
        int | None, typer.Option(help="A version's number, as `state list` gives it.", min=1)
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            help="Restore this state file, in place of a version.", exists=True, dir_okay=False
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Restore without asking.")] = False,
) -> None:
    """List, print or restore the versions of a Workspace's state, on the supplied backend."""
    from tasks.terraform import by_hand

    if action is StateAction.RESTORE and (version is None) == (file is None):
        raise FleetError("Give either --version or --file. `reconfleet state list` has versions.")
    writer = by_hand.find(Runtime.load(), kind, name, namespace)
    if action is StateAction.LIST:
        by_hand.list_versions(writer)
    elif action is StateAction.PULL:
        by_hand.pull(writer, version)
    else:
        by_hand.restore(writer, version, file, ask=not yes)
