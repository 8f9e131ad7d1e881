"""The conditions that Crossplane reports, with its types and reasons."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CrossplaneCondition:
    type: str
    holds: bool
    reason: str
    message: str = ""


AVAILABLE = CrossplaneCondition("Ready", True, "Available")
CREATING = CrossplaneCondition("Ready", False, "Creating")
DELETING = CrossplaneCondition("Ready", False, "Deleting")
SYNCED = CrossplaneCondition("Synced", True, "ReconcileSuccess")
PAUSED = CrossplaneCondition(
    "Synced", False, "ReconcilePaused", "Paused by its annotation or its management policies."
)
IN_USE = CrossplaneCondition(
    "Terminating", True, "InUse", "Deletion waits for the Workspaces that use it."
)


def failed(message: str) -> CrossplaneCondition:
    return CrossplaneCondition("Synced", False, "ReconcileError", message)
