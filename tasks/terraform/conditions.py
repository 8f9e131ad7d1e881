"""Crossplane's conditions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any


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
    by_type = {condition["type"]: condition for condition in existing}
    for update in updates:
        old = by_type.get(update.type, {})
        status = str(update.holds)
        unchanged = (old.get("status"), old.get("reason")) == (status, update.reason)
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        by_type[update.type] = {
            "type": update.type,
            "status": status,
            "reason": update.reason,
            "lastTransitionTime": old["lastTransitionTime"] if unchanged else now,
            "observedGeneration": generation,
            **({"message": update.message} if update.message else {}),
        }
    return list(by_type.values())
