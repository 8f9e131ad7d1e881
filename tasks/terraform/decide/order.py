"""Decide whether `reconfleet.io/depends-on` lets a Workspace be applied, or destroyed."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from app.api import Key
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import Waiting, WorkspaceError
from tasks.terraform.model.workspace import Workspace

Lookup = Callable[[Key], Workspace | None]

_NAMED = 10


def is_ready(workspace: Workspace) -> bool:
    """Whether a pass has succeeded since its last edit. A later poll that fails changes nothing."""
    return any(
        found.get("status") == "True"
        and found.get("observedGeneration") == workspace.metadata["generation"]
        for found in map(workspace.condition, ("Ready", "Synced"))
    )


def check_dependencies(workspace: Workspace, lookup: Lookup) -> None:
    """Raise `Waiting` unless each Workspace that this one depends on is ready."""
    obstacles = []
    _check_no_cycle(workspace, workspace.dependencies, lookup)
    for key in workspace.dependencies:
        found = lookup(key)
        if found is None:
            obstacles.append(f"{key.label} does not exist")
        elif found.deleting:
            # Its destroy waits for those that have run, so they may go on.
            if not workspace.history.has_run:
                obstacles.append(f"{key.label} is being deleted")
        elif not is_ready(found):
            obstacles.append(f"{key.label} is not ready")
    if obstacles:
        message = f"It waits for its {kinds.DEPENDS_ON}: {_listed(obstacles)}."
        raise Waiting(conditions.waiting("WaitingForDependency", message))


def check_no_dependents(workspace: Workspace, others: Iterable[Workspace]) -> None:
    """Raise `Waiting` while a Workspace that may have resources depends on this one."""
    users = {}
    for other in others:
        with suppress(WorkspaceError):
            if other.uid != workspace.uid and other.history.has_run:
                users[other.key] = other
    dependents = [key for key, other in users.items() if workspace.key in dependencies_of(other)]
    if dependents:
        _check_no_cycle(workspace, dependencies_of(workspace), users.get)
        message = (
            f"Its destroy waits for what depends on it: {_listed([k.label for k in dependents])}. "
            f"Delete those, or take it out of their {kinds.DEPENDS_ON}."
        )
        raise Waiting(conditions.waiting("WaitingForDependents", message))


def dependencies_of(workspace: Workspace | None) -> list[Key]:
    """Its own pass reports an annotation that is malformed."""
    with suppress(WorkspaceError):
        return workspace.dependencies if workspace else []
    return []


def _check_no_cycle(workspace: Workspace, dependencies: list[Key], lookup: Lookup) -> None:
    paths, seen = [[workspace.key, key] for key in dependencies], set()
    for path in paths:  # It grows as it is read, so the shortest cycle is found first.
        if path[-1] == workspace.key:
            names = " -> ".join(key.label.partition(" ")[2] for key in path)
            message = f"{kinds.DEPENDS_ON} forms a cycle: {names}. Remove one of those."
            raise Waiting(conditions.waiting("DependencyCycle", message), needs_person=True)
        if path[-1] not in seen:
            seen.add(path[-1])
            paths += [[*path, key] for key in dependencies_of(lookup(path[-1]))]


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
