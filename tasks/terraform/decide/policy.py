"""Turn a Workspace's management and deletion policies into what we may do to its resources."""

from collections.abc import Collection
from dataclasses import dataclass

from tasks.terraform.model.conditions import AWAITING_APPROVAL, UP_TO_DATE
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.plan import DEPOSED, PlanContent
from tasks.terraform.model.state import TerraformState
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


def contradicts_orphan(workspace: Workspace) -> bool:
    """Crossplane lets a named Delete outrank Orphan, which its author may not have meant."""
    is_orphan = getattr(workspace.spec, "deletion_policy", "") == "Orphan"
    return is_orphan and "Delete" in workspace.spec.management_policies


def is_ordered(workspace: Workspace) -> bool:
    """Whether an edit to the spec stands behind whatever an apply would now delete.

    An edit counts for one run, since other inputs may change before a retry. One that comes while
    a plan waits may be about something else.
    """
    waits = workspace.condition(UP_TO_DATE).get("reason") == AWAITING_APPROVAL
    return _allows_delete(workspace) and workspace.is_edited and not waits


def unasked_deletion(workspace: Workspace, state: TerraformState, plan: PlanContent) -> str:
    """Say why a plan needs approval even with approvals off, or return ""."""
    deleted = {
        change.address
        for change in plan.changes
        if change.action == "delete" and change.destructive and DEPOSED not in change.remarks
    }
    if not deleted:
        return ""
    if workspace.deleting:
        doubt = "spec.deletionPolicy is Orphan, but spec.managementPolicies names Delete."
        remedy = "To keep the resources, take Delete out."
        return f"{doubt} {remedy}" if contradicts_orphan(workspace) else ""
    if not _allows_delete(workspace):
        return "It deletes resources, and spec.managementPolicies leaves out Delete."
    if deleted >= state.ids.keys() and not is_ordered(workspace):
        return "It deletes every resource, and no edit to the spec asked for that."
    return ""


def _allows_delete(workspace: Workspace) -> bool:
    return not {"*", "Delete"}.isdisjoint(workspace.spec.management_policies)


def _supported(actions: set[str]) -> bool:
    if "*" in actions or "Observe" not in actions:
        return False
    return "Create" in actions or "Delete" not in actions or actions == {"Observe", "Delete"}
