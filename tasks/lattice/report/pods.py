"""Write the condition that opens a pod's readiness gate."""

from app.api import Condition, Conflict, Context, NotFound, Object, with_conditions
from tasks.lattice.decide.readiness import GATE


def write_gate(ctx: Context, pod: Object, condition: Condition) -> bool:
    """Set the gate's condition on a pod, and return whether the gate is open."""
    old = pod.status.get("conditions", [])
    said = [(c.get("reason"), c.get("message")) for c in old if c["type"] == GATE]
    if not condition.status and said == [(condition.reason, condition.message)]:
        return False
    patch = {
        # The whole list is sent, so it must not have changed under us.
        "metadata": {"resourceVersion": pod.metadata["resourceVersion"]},
        "status": {"conditions": with_conditions(old, [condition])},
    }
    try:
        ctx.kube.patch("v1", "Pod", pod.namespace, pod.name, patch, "status")
    except (Conflict, NotFound):
        return False
    return bool(condition.status)
