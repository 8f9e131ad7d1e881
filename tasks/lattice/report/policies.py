"""Write the conditions and Events of a policy or a ServiceNetwork."""

from collections.abc import Sequence

from app.api import Condition, Context, Object, with_conditions
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Json
from tasks.lattice.model.writes import Write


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


def report_drift(ctx: Context, writes: Sequence[Write]) -> None:
    """Record an Event if the writes were needed though the object was in force as it stands.

    Tags do not count: an edit of their annotation leaves the generation as it was.
    """
    found = ctx.latest
    was_in_force = any(
        (said["type"], said["status"], said.get("observedGeneration"))
        == (PROGRAMMED, "True", found.metadata["generation"])
        for said in found.status.get("conditions") or []
    )
    repaired = [w.what for w in writes if w.operation not in ("TagResource", "UntagResource")]
    if was_in_force and repaired and "deletionTimestamp" not in found.metadata:
        message = f"Changed outside the cluster, and now restored: {'; '.join(repaired)}."
        ctx.event("DriftRepaired", message, warning=True)
