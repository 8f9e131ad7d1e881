"""Reconcile GatewayClasses and Gateways. Neither makes anything in AWS."""

from app.api import Condition, Object, Requeue
from tasks.lattice.act.networks import find_network
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.decide.parents import attach
from tasks.lattice.model import names
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.gateway import Gateway
from tasks.lattice.model.snapshots import ChildrenSnapshot
from tasks.lattice.read.gateways import read_children, read_gateway
from tasks.lattice.read.routes import read_namespace_labels
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.report.gateways import (
    withdraw_gateway_status,
    write_class_status,
    write_gateway_status,
)

_NETWORK_POLL_SECONDS = 10
_MANY_ROUTES, _DEBOUNCE_SECONDS_PER_ROUTE, _LONGEST_DEBOUNCE_SECONDS = 10, 0.04, 30


def reconcile_class(found: Object, run: LatticeContext) -> None:
    if found.spec.get("controllerName") == names.CONTROLLER_NAME:
        write_class_status(run.ctx)
        run.ctx.stall("")  # Older CRDs drop supportedFeatures, and nobody need act on that.


def reconcile_gateway(found: Object, run: LatticeContext) -> Requeue | None:
    finalizer = names.finalizer("Gateway")
    if (gateway := read_gateway(found, run.cluster)) is None:
        withdraw_gateway_status(run.ctx)
        # Its routes keep their services without it, so there is nothing to wait for.
        run.ctx.set_finalizer(finalizer, present=False)
        return None
    children = read_children(gateway, run.cluster)
    # Each route that changes runs its Gateway, which lists them all.
    if (listed := children.routes_in_cluster) >= _MANY_ROUTES:
        run.ctx.debounce(min(listed * _DEBOUNCE_SECONDS_PER_ROUTE, _LONGEST_DEBOUNCE_SECONDS))
    if not gateway.metadata.deletion_timestamp:
        run.ctx.set_finalizer(finalizer, present=True)
    elif not children.references or run.ctx.kube.is_uninstalled(names.GATEWAY_API, "Gateway"):
        run.ctx.set_finalizer(finalizer, present=False)
        return None
    try:
        programmed = _network_condition(gateway, run)
    except AwsError as error:
        _write_status(run, gateway, children, Condition(PROGRAMMED, False, "Pending", str(error)))
        raise
    _write_status(run, gateway, children, programmed)
    return None if programmed.status else Requeue(_NETWORK_POLL_SECONDS)


def _network_condition(gateway: Gateway, run: LatticeContext) -> Condition:
    name = run.settings.network_of(gateway.metadata.name)
    if run.ctx.verify:
        run.inventory.everything(NETWORKS, max_age_seconds=0)
    try:
        network = find_network(run.inventory, name, MISS_AGE_SECONDS)
    except Refusal as refusal:
        return Condition(PROGRAMMED, False, refusal.reason, str(refusal))
    return Condition(PROGRAMMED, True, "Programmed", f"aws-service-network-arn: {network['arn']}")


def _write_status(
    run: LatticeContext, gateway: Gateway, children: ChildrenSnapshot, programmed: Condition
) -> None:
    attached = [
        (
            route,
            attach(route, ref, gateway, read_namespace_labels(route, ref, gateway, run.cluster)),
        )
        for route, ref in children.references
    ]
    write_gateway_status(run.ctx, gateway, attached, programmed)
