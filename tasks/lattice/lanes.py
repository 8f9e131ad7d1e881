"""Declare this package's controllers with the options that they all share."""

from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from app.api import Context, Controller, Job, Object, PermanentError, Requeue, user_edits
from tasks.lattice.model import names
from tasks.lattice.model.base import malformed
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.settings import LatticeSettings

Reconciler = Callable[[Object, LatticeContext], Requeue | None]

# An endpoint change runs a failing route at once, so this only paces retries of what AWS refuses.
_MAX_BACKOFF_SECONDS = 60
_SMALL_KIND_CONCURRENCY = 2

_others_edits = partial(user_edits, ignoring=(names.ASSIGNED_DOMAIN, names.SERVICE_ARN))


def controller(
    api_version: str,
    kind: str,
    settings: LatticeSettings,
    function: Reconciler,
    view: Callable[[Object], object] = _others_edits,
) -> Controller:
    """Each kind of route has a lane of its own, and all other kinds share one."""
    is_route = kind in names.ROUTE_KINDS
    declared = Controller(
        api_version,
        kind,
        lane=kind.lower() if is_route else "gateway",
        concurrency=settings.route_max_concurrent_reconciles
        if is_route
        else _SMALL_KIND_CONCURRENCY,
        view=view,
        max_backoff=_MAX_BACKOFF_SECONDS,
        resync=settings.reconcile_default_resync_seconds,
        during_deletion=True,
    )

    @declared.reconcile
    def run(found: Object, ctx: Context) -> Requeue | None:
        try:
            return function(found, LatticeContext(ctx, settings))
        except ValidationError as error:
            ctx.event("Invalid", malformed(error), warning=True)
            raise PermanentError(malformed(error)) from None

    return declared


def job(
    name: str, settings: LatticeSettings, function: Callable[[LatticeContext], Requeue | None]
) -> Job:
    return Job(
        name,
        lambda ctx: function(LatticeContext(ctx, settings)),
        lane="gc",
        max_backoff=_MAX_BACKOFF_SECONDS,
    )
