"""The controllers that `CONTROLLERS=lattice` runs."""

from app.api import Controller, Job
from tasks.lattice import lanes
from tasks.lattice.model import names
from tasks.lattice.policy_controllers import controllers as policy_controllers
from tasks.lattice.read import watches
from tasks.lattice.read.policy_watches import watch_networks, watch_route_attachments
from tasks.lattice.reconcile.collector import collect
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.default_network import ensure_default_network
from tasks.lattice.reconcile.exports import reconcile_export, release_import, release_services
from tasks.lattice.reconcile.gateways import reconcile_class, reconcile_gateway
from tasks.lattice.reconcile.routes import reconcile_route
from tasks.lattice.settings import LatticeSettings


def controllers() -> list[Controller | Job]:
    settings = LatticeSettings.load()
    routes = [
        lanes.controller(names.GATEWAY_API, kind, settings, reconcile_route)
        for kind in names.ROUTE_KINDS
    ]
    for kind, declared in zip(names.ROUTE_KINDS, routes, strict=True):
        watches.watch_route_inputs(declared)
        watch_route_attachments(declared, kind)
    gateways = lanes.controller(names.GATEWAY_API, "Gateway", settings, reconcile_gateway)
    watches.watch_gateway_inputs(gateways)
    watch_networks(gateways)
    exports = lanes.controller(names.AWS_API, names.EXPORT, settings, reconcile_export)
    watches.watch_export_inputs(exports)
    found: list[Controller | Job] = [
        lanes.controller(names.GATEWAY_API, "GatewayClass", settings, reconcile_class),
        gateways,
        exports,
        *routes,
        *policy_controllers(settings),
        lanes.controller(names.AWS_API, "ServiceImport", settings, release_import),
        lanes.job("ServiceFinalizers", settings, release_services),
        lanes.job("TargetGroupGC", settings, collect),
    ]
    if settings.default_service_network:
        found.append(lanes.job("DefaultServiceNetwork", settings, _default_network))
    return found


def _default_network(run: LatticeContext) -> None:
    ensure_default_network(run.aws, run.inventory, run.cluster)
