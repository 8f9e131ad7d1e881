"""Turn a Workspace's management and deletion policies into what we may do to its resources."""

from collections.abc import Collection
from dataclasses import dataclass

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace


@dataclass(frozen=True)
class Permissions:
    """What may be done to the resources. Observing them is always allowed."""

    create: bool
    update: bool
    destroy: bool

    @property
    def writes(self) -> bool:
        return self.create or self.update or self.destroy


def permissions_of(workspace: Workspace) -> Permissions:
    deletion = getattr(workspace.spec, "deletion_policy", "Delete")
    return permissions(workspace.spec.management_policies, deletion)


def permissions(management: Collection[str], deletion: str) -> Permissions:
    """Decide as Crossplane does. An empty list pauses the Workspace and never gets here."""
    actions = set(management)
    if actions == {"*"}:
        return Permissions(create=True, update=True, destroy=deletion != "Orphan")
    if not _supported(actions):
        raise WorkspaceError(
            f"spec.managementPolicies {sorted(actions)} is not a supported combination. Use "
            '["*"], or Observe with any of Create, Update, Delete and LateInitialize; without '
            "Create, Delete may stand only beside Observe."
        )
    return Permissions("Create" in actions, "Update" in actions, "Delete" in actions)


def _supported(actions: set[str]) -> bool:
    if "*" in actions or "Observe" not in actions:
        return False
    return "Create" in actions or "Delete" not in actions or actions == {"Observe", "Delete"}
