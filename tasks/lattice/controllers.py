"""The controllers that `CONTROLLERS=lattice` runs."""

from functools import partial

from app.api import Requeue
from app.api.builtin import FleetController
from app.api.fleet import Fleet
from tasks.lattice import lanes, names, watches
from tasks.lattice.aws import sdk
from tasks.lattice.collector import collect
from tasks.lattice.default_network import ensure_default_network
from tasks.lattice.exports import reconcile_export, release_import, release_services
from tasks.lattice.gateways import reconcile_class, reconcile_gateway
from tasks.lattice.policies.controllers import controllers as policy_controllers
from tasks.lattice.policies.watches import watch_networks, watch_route_attachments
from tasks.lattice.routes import reconcile_route
from tasks.lattice.run import Run
from tasks.lattice.settings import LatticeSettings


def controllers() -> list[FleetController]:
    settings = LatticeSettings.load()
    routes = [lanes.route_kind(kind, settings, reconcile_route) for kind in names.ROUTE_KINDS]
    for kind, controller in zip(names.ROUTE_KINDS, routes, strict=True):
        watches.watch_route_inputs(controller)
        watch_route_attachments(controller, kind)
    routes[0].on_worker_start(partial(_start, settings))
    gateways = lanes.small_kind(names.GATEWAY_API, "Gateway", settings, reconcile_gateway)
    watches.watch_gateway_inputs(gateways)
    watch_networks(gateways)
    exports = lanes.small_kind(names.AWS_API, names.EXPORT, settings, reconcile_export)
    watches.watch_export_inputs(exports)
    found = [
        lanes.small_kind(names.GATEWAY_API, "GatewayClass", settings, reconcile_class),
        gateways,
        exports,
        *routes,
        *policy_controllers(settings),
        lanes.small_kind(names.AWS_API, "ServiceImport", settings, release_import),
        lanes.job("ServiceFinalizers", settings, release_services),
        lanes.job("TargetGroupGC", settings, collect),
    ]
    if settings.default_service_network:
        found.append(lanes.job("DefaultServiceNetwork", settings, _default_network))
    return found


def _start(settings: LatticeSettings, fleet: Fleet) -> None:
    sdk.warm_up(settings)
    fleet.other_pools.append(sdk.close_idle_connections)


def _default_network(run: Run) -> Requeue:
    ensure_default_network(run.aws, run.inventory, run.cluster)
    return lanes.UNTIL_NEXT_LEADER
