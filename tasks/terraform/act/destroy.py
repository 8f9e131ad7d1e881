"""Destroy a Workspace's resources, and remove the empty state that is left."""

import re

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.prepare import PreparedModule
from tasks.terraform.act.state.backend import HOSTED, StateSecret
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import records
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import StateRecord
from tasks.terraform.model.state import state_in_secret

_NO_SUCH_WORKSPACE = re.compile(r'Workspace "[^"]*" (doesn\'t|does not) exist')


def destroy_resources(target: CliWorkspace, command: Command) -> None:
    """Run a destroy, and raise if the state still tracks a resource."""
    prepared = target.prepared
    try:
        target.journal.run(prepared.terraform, command, target.cli.deadline)
    except CommandFailed as failure:
        if failure.blocked or target.read().resources:
            raise
    # `workspace delete` refuses a state with resources, which spares a launch to read it.
    after = target.read_from_secret() if _is_deletable(prepared) else target.read()
    if after and (left := after.resources):
        raise WorkspaceError(
            f"the destroy left {len(left)} resources in the state. Check "
            "spec.forProvider.destroyArgs."
        )
    # From here a missing state is our own doing, and no cause to halt.
    emptied = StateRecord(address=prepared.backend.address)
    target.annotations.write({records.STATE: emptied.annotation()})


def delete_cli_workspace(target: CliWorkspace) -> None:
    """Run `workspace delete`, where the backend allows it."""
    terraform = target.prepared.terraform
    if not _is_deletable(target.prepared):
        return
    try:
        command = commands.delete_workspace(terraform.workspace)
        target.journal.run(terraform, command, target.cli.deadline)
    except CommandFailed as failure:
        if not _NO_SUCH_WORKSPACE.search(failure.text):
            target.adopt(target.read())
            raise
    if place := target.prepared.backend.own_secret:
        remove_empty_state(place, target.cluster)


def remove_empty_state(place: StateSecret, cluster: ClusterClient) -> None:
    """Remove what the CLI left of a `kubernetes` state, if it is unlocked and holds nothing."""
    lock, secret = cluster.get(place.lock), cluster.get(place.key)
    if lock and lock["spec"].get("holderIdentity"):
        return
    if secret:
        found = state_in_secret(secret)
        if found is None or found.populated:
            return
        cluster.delete(place.key, secret)
    if lock:
        cluster.delete(place.lock, lock)


def _is_deletable(prepared: PreparedModule) -> bool:
    """A CLI workspace is deleted from `default`, which a hosted backend lacks."""
    return prepared.terraform.workspace != "default" and prepared.backend.type not in HOSTED
