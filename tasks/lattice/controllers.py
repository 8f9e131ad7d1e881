"""The controllers that `CONTROLLERS=lattice` runs."""

from collections.abc import Callable
from functools import partial

from pydantic import ValidationError

from app.api import Context, Controller, Job, Object, PermanentError, Requeue, user_edits
from tasks.lattice.act import networks
from tasks.lattice.act.policy_kinds import HANDLERS
from tasks.lattice.aws.sdk import LATTICE
from tasks.lattice.decide.readiness import unready_pods
from tasks.lattice.model import names
from tasks.lattice.model.base import malformed
from tasks.lattice.model.names import AWS_API
from tasks.lattice.read import watches
from tasks.lattice.read.cluster import SLICE_API
from tasks.lattice.read.policy_watches import (
    watch_network_users,
    watch_networks,
    watch_policy_inputs,
    watch_route_attachments,
)
from tasks.lattice.read.snapshot import is_new
from tasks.lattice.reconcile.collector import collect
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.exports import reconcile_export, release_import, release_services
from tasks.lattice.reconcile.gateways import reconcile_class, reconcile_gateway
from tasks.lattice.reconcile.policies import (
    ensure_default_network,
    reconcile_group_policy,
    reconcile_network,
    reconcile_policy,
)
from tasks.lattice.reconcile.readiness_gates import reconcile_gates
from tasks.lattice.reconcile.routes import reconcile_route
from tasks.lattice.settings import LatticeSettings

Reconciler = Callable[[Object, LatticeContext], Requeue | None]

# An endpoint change runs a failing route at once, so this only paces retries of what AWS refuses.
_MAX_BACKOFF_SECONDS = 60
_SMALL_KIND_CONCURRENCY = 2
_CALLS_TO_VERIFY: dict[str, int | Callable[[Object], int]] = {
    **dict.fromkeys(names.ROUTE_KINDS, watches.calls_to_verify),
    **dict.fromkeys((handler.kind for handler in HANDLERS), 4),
    names.EXPORT: 3,
    networks.KIND: 2,
    "Gateway": 2,
}
"""The other kinds have nothing in AWS that could drift."""
_others_edits = partial(user_edits, ignoring=names.WRITTEN_ON_ROUTES)


def controllers() -> list[Controller | Job]:
    settings = LatticeSettings.load()
    routes = [
        _controller(names.GATEWAY_API, kind, settings, reconcile_route)
        for kind in names.ROUTE_KINDS
    ]
    for kind, declared in zip(names.ROUTE_KINDS, routes, strict=True):
        watches.watch_route_inputs(declared)
        watch_route_attachments(declared, kind)
        declared.snapshot_if(is_new)
    gateways = _controller(names.GATEWAY_API, "Gateway", settings, reconcile_gateway)
    watches.watch_gateway_inputs(gateways)
    watch_networks(gateways)
    exports = _controller(names.AWS_API, names.EXPORT, settings, reconcile_export)
    watches.watch_export_inputs(exports)
    found: list[Controller | Job] = [
        _controller(names.GATEWAY_API, "GatewayClass", settings, reconcile_class),
        gateways,
        exports,
        *routes,
        *_policy_controllers(settings),
        _controller(names.AWS_API, "ServiceImport", settings, release_import),
        _job("ServiceFinalizers", settings, release_services),
        _job("TargetGroupGC", settings, collect),
    ]
    if settings.default_service_network:
        found.append(_job("DefaultServiceNetwork", settings, ensure_default_network))
    return found


def _policy_controllers(settings: LatticeSettings) -> list[Controller]:
    kind = "TargetGroupPolicy"
    policies = {kind: _controller(AWS_API, kind, settings, reconcile_group_policy)}
    for handler in HANDLERS:
        view = partial(user_edits, ignoring=handler.annotations)
        run = partial(reconcile_policy, handler)
        policies[handler.kind] = _controller(AWS_API, handler.kind, settings, run, view)
    for kind, declared in policies.items():
        watch_policy_inputs(declared, kind)
    network = _controller(AWS_API, networks.KIND, settings, reconcile_network)
    watch_network_users(network)
    gates = _controller(SLICE_API, "EndpointSlice", settings, reconcile_gates, unready_pods)
    return [network, *policies.values(), gates]


def _controller(
    api_version: str,
    kind: str,
    settings: LatticeSettings,
    function: Reconciler,
    view: Callable[[Object], object] = _others_edits,
) -> Controller:
    """Each kind of route has a lane of its own, and all other kinds share one."""
    is_route, calls = kind in names.ROUTE_KINDS, _CALLS_TO_VERIFY.get(kind)
    declared = Controller(
        api_version,
        kind,
        lane=kind.lower() if is_route else "gateway",
        concurrency=settings.route_max_concurrent_reconciles
        if is_route
        else _SMALL_KIND_CONCURRENCY,
        view=view,
        max_backoff=_MAX_BACKOFF_SECONDS,
        resync=settings.reconcile_default_resync_seconds if calls else 0,
        resync_calls=(LATTICE, calls) if calls else None,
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


def _job(
    name: str, settings: LatticeSettings, function: Callable[[LatticeContext], Requeue | None]
) -> Job:
    return Job(
        name,
        lambda ctx: function(LatticeContext(ctx, settings)),
        lane="gc",
        max_backoff=_MAX_BACKOFF_SECONDS,
    )
