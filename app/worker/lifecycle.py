"""Call the right function of a controller for an object, and see to its finalizer."""

import copy
from functools import partial

from app.api import Context, Object, Requeue, finalizers
from app.api.definition import Definition, paths_named_by


def call_controller(definition: Definition, subject: Object, ctx: Context) -> Requeue | None:
    """`subject` is empty for a job, and for an object that has gone."""
    if definition.job:
        return definition.job(ctx)
    if not (subject and definition.reconcile):
        return None
    is_deleting = "deletionTimestamp" in subject.metadata
    is_selected = definition.selects is None or definition.selects(subject)
    if not is_selected or (is_deleting and not definition.during_deletion):
        return _clean_up(definition, subject, ctx)
    if not is_deleting:
        _report_broken_dependencies(definition, subject, ctx)
    if definition.cleanup:
        _hold(definition, ctx, held=True)
    return definition.reconcile(_copy(subject), ctx)


def _clean_up(definition: Definition, subject: Object, ctx: Context) -> Requeue | None:
    fleet, is_deleting = ctx.runtime.namespace, "deletionTimestamp" in subject.metadata
    inherits = is_deleting and definition.cleanup and finalizers.is_unclaimed(subject)
    if inherits or finalizers.is_held(subject, definition.finalizer, fleet):
        if is_deleting and ctx.kube.is_uninstalled(definition.api_version, definition.kind):
            ctx.log.warning("Its CRD is being deleted, so it goes with no cleanup")
        elif definition.cleanup and (again := definition.cleanup(_copy(subject), ctx)):
            return again
        _hold(definition, ctx, held=False)
    elif is_deleting and finalizers.is_unclaimed(subject):
        ctx.stall(
            f"It has the finalizer {finalizers.SHARED}, and this controller has no cleanup. Unless "
            "another fleet has one for it, remove the finalizer, or add an empty cleanup."
        )
    if is_deleting and (others := finalizers.other_holders(ctx.latest, fleet)):
        ctx.stall(
            f"It waits for the cleanup of the fleet in the namespace {others[0]}. If that fleet "
            f"has gone, take its namespace out of the annotation {finalizers.HOLDERS}, and requeue."
        )
    return None


def _hold(definition: Definition, ctx: Context, *, held: bool) -> None:
    fleet = ctx.runtime.namespace
    ctx.edit(partial(finalizers.patch, own_name=definition.finalizer, fleet=fleet, held=held))


def _report_broken_dependencies(definition: Definition, subject: Object, ctx: Context) -> None:
    """The watcher calls these functions too, but can only log that one has failed."""
    for watch in definition.watches:
        try:
            if watch.needs:
                paths_named_by(watch.needs, subject)
            if watch.express_if:
                watch.express_if(subject)
        except Exception as error:
            message = (
                f"A depends_on function for {watch.kind} raised {type(error).__name__}: {error}. "
                f"Until that is fixed, changes to a {watch.kind} may be missed."
            )
            ctx.event("DependencyError", message, warning=True)
            ctx.stall(message)


def _copy(subject: Object) -> Object:
    """The context writes from its own status and metadata, which a reconciler must not reach."""
    status = {"status": copy.deepcopy(subject.status)} if subject.status else {}
    metadata = {
        k: v if k == "managedFields" else copy.deepcopy(v) for k, v in subject.metadata.items()
    }
    return Object(subject, metadata=metadata, **status)
