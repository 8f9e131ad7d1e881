"""Decide whether `reconfleet.io/depends-on` lets a Workspace be applied, or destroyed."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from app.api import Key
from tasks.terraform.model import conditions, kinds, records
from tasks.terraform.model.errors import Waiting, WorkspaceError
from tasks.terraform.model.workspace import Workspace

Lookup = Callable[[Key], Workspace | None]

_NAMED = 10
_HAS_A_CHANGE = "has a change to apply"


def is_ready(workspace: Workspace) -> bool:
    """Whether a run has succeeded since its last edit, whatever has happened to it since."""
    ready, synced = workspace.condition("Ready"), workspace.condition("Synced")
    return any(
        found.get("observedGeneration") == workspace.metadata["generation"]
        for found, wanted in ((ready, ("True", "Unknown")), (synced, ("True",)))
        if found.get("status") in wanted
    )


def unsettled(workspace: Workspace) -> str:
    """Say why nothing should be built on it just now, or return ""."""
    if workspace.condition("Synced").get("status") == "False":
        return "is failing"
    is_applying = any(map(records.is_command, workspace.annotations))
    waits = workspace.condition("Ready").get("status") == "Unknown"
    return _HAS_A_CHANGE if is_applying or waits else ""


def check_dependencies(
    workspace: Workspace, lookup: Lookup, *, applying: bool, behind: Collection[Key] = ()
) -> None:
    """Raise `Waiting` unless each Workspace that this one depends on is ready.

    Before an apply they must also be settled, and not `behind` on a source that both follow.
    """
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
        elif applying and (cause := unsettled(found) or (_HAS_A_CHANGE if key in behind else "")):
            obstacles.append(f"{key.label} {cause}")
    if obstacles:
        message = f"It waits for its {kinds.DEPENDS_ON}: {_listed(obstacles)}."
        is_missing = not all(map(lookup, workspace.dependencies))
        raise Waiting(conditions.waiting("WaitingForDependency", message), needs_person=is_missing)


def check_no_dependents(workspace: Workspace, others: Iterable[Workspace]) -> None:
    """Raise `Waiting` while a Workspace that may have resources depends on this one.

    Any team may name it, so its owner has the last word on the dependents of other namespaces.
    """
    ignored = workspace.annotations.get(kinds.IGNORE_DEPENDENTS, "").replace(",", " ").split()
    users = {}
    for other in (other for other in others if other.key.namespace not in ignored):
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
        if foreign := {key.namespace for key in dependents} - {workspace.key.namespace}:
            listed = ",".join(sorted(foreign.union(ignored)))
            message += (
                f" To destroy it anyway, set the annotation {kinds.IGNORE_DEPENDENTS}={listed}."
            )
        raise Waiting(conditions.waiting("WaitingForDependents", message))


def dependencies_of(workspace: Workspace | None) -> list[Key]:
    """Its own run reports an annotation that is malformed."""
    with suppress(WorkspaceError):
        return workspace.dependencies if workspace else []
    return []


def _check_no_cycle(workspace: Workspace, dependencies: list[Key], lookup: Lookup) -> None:
    paths, seen = [[workspace.key, key] for key in dependencies], set()
    for path in paths:  # It grows as it is read, so the shortest cycle is found first.
        if path[-1] == workspace.key:
            names = " -> ".join(key.label.partition(" ")[2] for key in path)
            message = f"{kinds.DEPENDS_ON} forms a cycle: {names}. Remove one of those."
            raise Waiting(conditions.failed(message, "DependencyCycle"), needs_person=True)
        if path[-1] not in seen:
            seen.add(path[-1])
            paths += [[*path, key] for key in dependencies_of(lookup(path[-1]))]


def _listed(items: list[str]) -> str:
    more = f", and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
