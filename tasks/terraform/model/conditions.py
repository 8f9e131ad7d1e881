"""The conditions that Crossplane reports, with its types and reasons."""

from app.api import Condition

AVAILABLE = Condition("Ready", True, "Available")
CREATING = Condition("Ready", False, "Creating")
DELETING = Condition("Ready", False, "Deleting")
SYNCED = Condition("Synced", True, "ReconcileSuccess")
PAUSED = Condition(
    "Synced", False, "ReconcilePaused", "Paused by its annotation or its management policies."
)
IN_USE = Condition("Terminating", True, "InUse", "Deletion waits for the Workspaces that use it.")


def failed(message: str) -> Condition:
    return Condition("Synced", False, "ReconcileError", message)
