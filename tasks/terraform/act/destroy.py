"""Destroy a Workspace's resources, and remove the empty state that is left."""

import re
from contextlib import suppress

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.model import records
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.leases import holder_of
from tasks.terraform.model.state import TerraformState, parse_state

_NO_SUCH_WORKSPACE = re.compile(r'Workspace "[^"]*" (doesn\'t|does not) exist')


def destroy_resources(target: CliWorkspace, command: Command) -> None:
    """Run a destroy, and raise if the state still tracks a resource."""
    try:
        target.launch(command)
    except CommandFailed as failure:
        if failure.blocked or target.read().resources:
            raise
    # `workspace delete` refuses a state with resources, which spares a launch to read it.
    after = target.peek() if _is_deletable(target) else target.read()
    if after and (left := after.resources):
        raise WorkspaceError(
            f"the destroy left {len(left)} resources in the state. Check "
            "spec.forProvider.destroyArgs."
        )
    # From here a missing state is our own doing, and no cause to halt.
    target.run.writer.annotate({records.STATE: target.record_of(TerraformState()).annotation()})


def delete_state(target: CliWorkspace) -> None:
    """Remove a state that tracks nothing, where the backend allows it."""
    if target.backend.is_supplied:
        if not holder_of(target.run.supplied.lease()):
            target.run.supplied.discard()
    elif _is_deletable(target):
        try:
            target.launch(commands.delete_workspace(target.backend.workspace))
        except CommandFailed as failure:
            if not _NO_SUCH_WORKSPACE.search(failure.text):
                target.adopt(target.read())
                raise
        if place := target.backend.own_secret:
            discard_if_empty(StateStore(target.run.cluster, place))


def discard_if_empty(store: StateStore) -> None:
    """Remove what is left of a `kubernetes` state, if it is unlocked and holds nothing."""
    with suppress(Halted):
        found = parse_state(store.document or b"")
        if found and not found.populated and not holder_of(store.lease()):
            store.discard()


def _is_deletable(target: CliWorkspace) -> bool:
    """A CLI workspace is deleted from `default`, which a hosted or a supplied backend lacks."""
    backend = target.backend
    return backend.workspace != "default" and target.saves_plans and not backend.is_supplied
