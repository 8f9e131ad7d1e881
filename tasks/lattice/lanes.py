"""Declare this package's controllers with the options that they all share."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from app.api import Object, PermanentError, Requeue
from app.api.builtin import FleetContext, FleetController, Job
from app.api.views import OUR_PREFIX, View, user_edits
from tasks.lattice import names
from tasks.lattice.models.base import malformed
from tasks.lattice.run import Run
from tasks.lattice.settings import LatticeSettings

Reconciler = Callable[[Object, Run], Requeue | None]

# An endpoint change runs a failing route at once, so this only paces retries of what AWS refuses.
_BACKOFF_CAP_SECONDS = 60
_SMALL_KIND_CONCURRENCY = 2

UNTIL_NEXT_LEADER = Requeue(365 * 24 * 3600)
"""For a job that need only run when a watcher takes the lead."""

others_edits: View = partial(
    user_edits, ignoring=(OUR_PREFIX, names.ASSIGNED_DOMAIN, names.SERVICE_ARN)
)


def route_kind(kind: str, settings: LatticeSettings, function: Reconciler) -> FleetController:
    """A controller with a lane of its own."""
    concurrency = settings.route_max_concurrent_reconciles
    options = {"lane": kind.lower(), "concurrency": concurrency, "view": others_edits}
    return _controller(names.GATEWAY_API, kind, settings, function, options)


def small_kind(
    api_version: str,
    kind: str,
    settings: LatticeSettings,
    function: Reconciler,
    view: View = others_edits,
) -> FleetController:
    """A controller in the lane that all kinds but routes share."""
    options = {"lane": "gateway", "concurrency": _SMALL_KIND_CONCURRENCY, "view": view}
    return _controller(api_version, kind, settings, function, options)


def job(kind: str, settings: LatticeSettings, function: Callable[[Run], Requeue]) -> Job:
    def run(ctx: FleetContext) -> Requeue:
        return function(Run(ctx, settings))

    options = {"backoff_cap_seconds": _BACKOFF_CAP_SECONDS, "replaces": names.OLD_CONTROLLER_LEASE}
    return Job(kind, run, lane="gc", **options)


def _controller(
    api_version: str,
    kind: str,
    settings: LatticeSettings,
    function: Reconciler,
    options: dict[str, Any],
) -> FleetController:
    def run(found: Object, ctx: FleetContext) -> Requeue | None:
        try:
            return function(found, Run(ctx, settings))
        except ValidationError as error:
            ctx.event("Invalid", malformed(error), warning=True)
            raise PermanentError(malformed(error)) from None

    controller = FleetController(
        api_version,
        kind,
        backoff_cap_seconds=_BACKOFF_CAP_SECONDS,
        resync_seconds=settings.reconcile_default_resync_seconds,
        replaces=names.OLD_CONTROLLER_LEASE,
        **options,
    )
    controller.run(run)
    return controller
