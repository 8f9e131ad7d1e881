"""Say what caused a change, and who made it if that is certain."""

from tasks.terraform.model import kinds
from tasks.terraform.model.history import Basis
from tasks.terraform.model.workspace import Workspace

CREATION, EDIT = "creation", "edit"


def causes(workspace: Workspace, settled: Basis | None, now: Basis) -> list[str]:
    """Name what differs from when the Workspace was last up to date."""
    if workspace.deleting:
        return ["deletion"]
    if settled is None:
        return ["unknown"]
    found = [] if settled.generation == now.generation else [EDIT]
    if not settled.generation:
        found = [CREATION]
    parameters = workspace.spec.for_provider
    is_pinned = parameters.source == "Inline" or now.revision in parameters.module
    if settled.revision != now.revision and not (is_pinned and settled.module != now.module):
        found.append("commit")
    both = sorted(settled.inputs.keys() & now.inputs.keys())
    found += [name for name in both if settled.inputs[name] != now.inputs[name]]
    return found or ["drift"]


def author(workspace: Workspace, settled: Basis | None, now: Basis) -> str:
    """Return who signed the edit, if it is all that has changed. Each edit is one generation."""
    is_one_edit = settled is not None and now.generation == settled.generation + 1
    if is_one_edit and causes(workspace, settled, now) in ([CREATION], [EDIT]):
        return workspace.annotations.get(kinds.EDITED_BY, "")
    return ""
