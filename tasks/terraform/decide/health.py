"""Make a Workspace's conditions tell Argo CD and Flux the same as they tell a person.

Argo CD's check for Upbound's kinds goes down the list: Synced=False is Degraded, Ready=True is
Healthy, and neither is Progressing. Flux's kstatus goes by Stalled and Reconciling.
"""

from app.api import Condition, with_conditions
from tasks.terraform.model import conditions
from tasks.terraform.model.keys import Json

_FOR_KSTATUS = ("Stalled", "Reconciling")


def with_health(found: list[Json], generation: int) -> list[Json]:
    """Return the conditions, with the others brought in line with Synced."""
    by_type = {entry["type"]: entry for entry in found if entry["type"] not in _FOR_KSTATUS}
    synced, ready = by_type.get("Synced", {}), by_type.get("Ready", {})
    last_plan = by_type.get(conditions.UP_TO_DATE, {})
    is_failing, is_waiting = synced.get("status") == "False", synced.get("status") == "Unknown"
    if synced.get("reason") == conditions.PAUSED.reason:
        # A pause makes nothing wait, unless there is something left to apply.
        is_current = last_plan.get("observedGeneration") == generation
        is_waiting = bool(last_plan) and not (is_current and last_plan["status"] == "True")

    if ready and ready["status"] != "False":
        # Its observedGeneration stays, since that says which edit was last applied.
        now = conditions.READY_BUT_WAITING if is_waiting else conditions.AVAILABLE
        if (ready["status"] == "Unknown") != is_waiting:
            [by_type["Ready"]] = with_conditions([ready], [now], ready.get("observedGeneration"))
    derived = []
    if (is_failing or is_waiting) and last_plan.get("status") == "True":
        derived.append(conditions.NOT_PLANNED)
    if is_failing and synced.get("observedGeneration") == generation:
        derived.append(Condition("Stalled", True, "Failing", synced.get("message", "")))
    elif is_failing or by_type.get("Ready", {}).get("status") != "True":
        derived.append(Condition("Reconciling", True, "NotReady", synced.get("message", "")))

    still_true = {condition.type for condition in derived}.intersection(_FOR_KSTATUS)
    kept = [*by_type.values(), *(entry for entry in found if entry["type"] in still_true)]
    return sorted(with_conditions(kept, derived, generation), key=lambda c: c["type"] != "Synced")
