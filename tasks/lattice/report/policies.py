"""Write the conditions of a policy or a ServiceNetwork."""

from app.api import Condition, Context, Object, with_conditions


def write_policy_status(
    found: Object, ctx: Context, accepted: Condition, *others: Condition
) -> None:
    old = ctx.latest.status.get("conditions") or []
    new = with_conditions(old, [accepted, *others], found.metadata["generation"])
    ctx.set_status(conditions=new)
    if new != old and not accepted.status:
        ctx.event(accepted.reason, accepted.message, warning=True)
