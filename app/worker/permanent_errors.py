"""Show a PermanentError as the condition Ready=False, until a run gets past it."""

from app.api import Condition, Context, with_conditions
from app.api.client import Json
from app.api.run import ActiveRun
from app.core.keys import Kind
from app.kube.client import FIELD_MANAGER
from app.kube.conditions import READY

_REASON = "PermanentError"


def show_permanent_error(run: ActiveRun, message: str, generation: int | None) -> None:
    """Set the condition, unless the run has said why itself or the status is not ours to write."""
    subject = run.subject
    if run.said_unready or not Kind.of(subject["apiVersion"], subject["kind"]).is_custom:
        return
    # The CRD may have no place for conditions, which is no fault of the run's.
    kube = run.fleet.kube.with_check(run.check, on_warning=lambda _: None)
    # A snapshot does not say who has written what.
    found = kube.get(subject["apiVersion"], subject["kind"], subject.namespace, subject.name)
    if found and found["metadata"]["uid"] == subject.metadata["uid"] and _is_ours(found):
        wanted = [Condition(READY, False, _REASON, message)]
        if not kube.resource(subject["apiVersion"], subject["kind"]).has_status:
            generation = None  # This very write raises it.
        run.subject |= kube.edit_status(
            found,
            lambda old: {"conditions": with_conditions(old.get("conditions"), wanted, generation)},
        )


def clear_permanent_error(run: ActiveRun, context: Context) -> None:
    """Remove the condition, unless this run or another controller has set one like it."""

    def without(status: Json) -> Json:
        kept = [each for each in status.get("conditions") or () if not _shows_error(each)]
        return {"conditions": kept or None}

    conditions = run.subject.status.get("conditions")
    is_shown = isinstance(conditions, list) and any(map(_shows_error, conditions))
    # Whoever adds a condition of their own may become the writer of the whole list.
    if is_shown and not run.said_unready and (run.lease.failures or _is_ours(run.subject)):
        context.edit_status(without)


def _shows_error(condition: object) -> bool:
    fields = condition if isinstance(condition, dict) else {}
    return fields.get("type") == READY and fields.get("reason") == _REASON


def _is_ours(found: Json) -> bool:
    """Whether the conditions, or else the status, have no writer or have the fleet among them."""
    entries = found["metadata"].get("managedFields") or ()
    held = [(e["manager"], s) for e in entries if (s := e.get("fieldsV1", {}).get("f:status"))]
    writers = {name for name, fields in held if "f:conditions" in fields} or dict(held).keys()
    is_a_list = isinstance((found.get("status") or {}).get("conditions") or [], list)
    return is_a_list and (not writers or FIELD_MANAGER in writers)
