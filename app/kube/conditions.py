"""Edit a list of status conditions so that an unchanged one compares equal."""

from collections.abc import Sequence
from datetime import UTC, datetime

from app.kube.transport import Json

_MESSAGE_CHARACTERS = 32768


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def with_condition(
    conditions: Sequence[Json],
    type: str,
    status: bool | None,
    reason: str,
    message: str = "",
    generation: int | None = None,
) -> list[Json]:
    """Return the list with this condition set. Its time moves only when its status does."""
    condition: Json = {
        "type": type,
        "status": "Unknown" if status is None else str(status),
        "reason": reason,
        "message": message[:_MESSAGE_CHARACTERS],
        "lastTransitionTime": timestamp(),
    }
    if generation is not None:
        condition["observedGeneration"] = generation
    old = next((c for c in conditions if c.get("type") == type), None)
    if old is None:
        return [*conditions, condition]
    if old.get("status") == condition["status"] and "lastTransitionTime" in old:
        condition["lastTransitionTime"] = old["lastTransitionTime"]
    return [condition if c is old else c for c in conditions]
