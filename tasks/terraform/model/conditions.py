"""A Workspace's conditions. Ready and Synced have the reasons that Crossplane gives them."""

from app.api import Condition

UP_TO_DATE = "UpToDate"
"""Our own condition, which sums up the last plan."""
DRIFTED = "Drifted"

AWAITING_APPROVAL = "AwaitingApproval"

AVAILABLE = Condition("Ready", True, "Available")
READY_BUT_WAITING = Condition("Ready", None, "Waiting", "It was ready. Synced says why it waits.")
CREATING = Condition("Ready", False, "Creating")
DELETING = Condition("Ready", False, "Deleting")
SYNCED = Condition("Synced", True, "ReconcileSuccess")
APPROVED = Condition("Synced", None, "Approved", "Its plan was approved, and is being applied.")
PAUSED = Condition(
    "Synced", None, "ReconcilePaused", "Paused by its annotation or its management policies."
)
NOT_PLANNED = Condition(UP_TO_DATE, None, "NotPlanned", "The last run did not end. See Synced.")
IN_USE = Condition("Terminating", True, "InUse", "Deletion waits for the Workspaces that use it.")


def failed(message: str, reason: str = "ReconcileError") -> Condition:
    return Condition("Synced", False, reason, message)


def waiting(reason: str, message: str) -> Condition:
    return Condition("Synced", None, reason, message)


def up_to_date(message: str = "", reason: str = "NoChanges") -> Condition:
    return Condition(UP_TO_DATE, True, reason, message or "The last plan found no changes.")


def out_of_date(reason: str, summary: str) -> Condition:
    return Condition(UP_TO_DATE, False, reason, summary)
