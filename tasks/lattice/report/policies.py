"""Write the conditions of a policy or a ServiceNetwork."""

from app.api import Condition, Context, Object, with_conditions
from tasks.lattice.model.desired import Json


def write_policy_status(
    found: Object, ctx: Context, accepted: Condition, *others: Condition
) -> None:
    """Set these conditions. If that changes them, and the object is refused, record an Event."""
    is_changed = False

    def change(status: Json) -> Json:
        nonlocal is_changed
        old = status.get("conditions") or []
        new = with_conditions(old, [accepted, *others], found.metadata["generation"])
        is_changed = new != old
        return {"conditions": new}

    ctx.edit_status(change)
    if is_changed and not accepted.status:
        ctx.event(accepted.reason, accepted.message, warning=True)
