"""Call the right function of a controller for an object, and see to its finalizer."""

from contextlib import suppress
from functools import partial

from app.api import Context, KubeError, Object, Pending, PermanentError, Requeue, finalizers
from app.api.definition import Definition, paths_named_by
from app.api.run import ActiveRun
from app.worker.permanent_errors import clear_permanent_error, show_permanent_error


def call_controller(definition: Definition, run: ActiveRun, ctx: Context) -> Requeue | None:
    """The run's subject is empty for a job, and for an object that has gone."""
    if definition.job:
        return definition.job(ctx)
    if not (subject := run.subject):
        return None
    try:
        result = _call(definition, subject, ctx)
    except Pending:
        clear_permanent_error(run, ctx)
        raise
    except PermanentError as error:
        with suppress(KubeError):  # The Event still says it.
            show_permanent_error(run, str(error), subject.metadata.get("generation"))
        raise
    clear_permanent_error(run, ctx)
    return result


def _call(definition: Definition, subject: Object, ctx: Context) -> Requeue | None:
    assert definition.reconcile
    is_deleting = "deletionTimestamp" in subject.metadata
    is_selected = definition.selects is None or definition.selects(subject)
    if not is_selected or (is_deleting and not definition.during_deletion):
        return _clean_up(definition, subject, ctx)
    given = definition.as_given(subject)
    if not is_deleting:
        _report_broken_dependencies(definition, subject, ctx)
    if definition.cleanup:
        _hold(definition, ctx, held=True)
    return definition.reconcile(given, ctx)


def _clean_up(definition: Definition, subject: Object, ctx: Context) -> Requeue | None:
    fleet, is_deleting = ctx.runtime.namespace, "deletionTimestamp" in subject.metadata
    cleanup = definition.cleanup
    inherits = is_deleting and cleanup and finalizers.has_no_holder(subject)
    if inherits or finalizers.is_held(subject, definition.finalizer, fleet):
        if is_deleting and ctx.kube.is_uninstalled(definition.api_version, definition.kind):
            ctx.log.warning("Its CRD is being deleted, so it goes with no cleanup")
        elif cleanup and (again := cleanup(definition.as_given(subject), ctx)):
            return again
        _hold(definition, ctx, held=False)
    elif is_deleting and finalizers.has_no_holder(subject):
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
