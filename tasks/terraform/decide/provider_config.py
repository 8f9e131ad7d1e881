"""Decide who uses a ProviderConfig, and so whether it may be deleted."""

from collections.abc import Iterable
from contextlib import suppress

from app.api import Key
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import Json
from tasks.terraform.model.provider_config import config_of
from tasks.terraform.model.workspace import Workspace


def is_orphaned(usage: Json) -> bool:
    """Whether its Workspace was deleted without cascading, so that nothing will collect it."""
    return not usage["metadata"].get("ownerReferences")


def count_usages(config: Key, usages: Iterable[Json]) -> int:
    return sum(not is_orphaned(usage) and config_of(usage) == config for usage in usages)


def count_workspaces(config: Key, workspaces: Iterable[Workspace]) -> int:
    """Count the Workspaces that name this ProviderConfig and may have something to destroy."""
    count = 0
    for workspace in workspaces:
        with suppress(WorkspaceError):
            count += workspace.config_key == config and workspace.history.has_run
    return count


def check_accepts_user(config: Json, workspace: Workspace, usage: Json | None) -> None:
    """Raise if the ProviderConfig is being deleted, and the Workspace has not applied with it."""
    key = workspace.config_key
    switching = usage is not None and config_of(usage) != key
    if "deletionTimestamp" in config["metadata"] and (switching or not workspace.history.has_run):
        raise WorkspaceError(f"{key.label} is being deleted. Change spec.providerConfigRef.")
