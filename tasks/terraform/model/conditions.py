"""Crossplane's conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from app.kube.conditions import with_condition


@dataclass(frozen=True)
class Condition:
    type: str
    holds: bool
    reason: str
    message: str = ""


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


def merged(
    existing: Sequence[dict[str, Any]], updates: Iterable[Condition], generation: int
) -> list[dict[str, Any]]:
    """Return `existing` with `updates` in place. A condition that is unchanged keeps its time."""
    result = list(existing)
    for new in updates:
        result = with_condition(result, new.type, new.holds, new.reason, new.message, generation)
    return result
