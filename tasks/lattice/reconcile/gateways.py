"""Reconcile GatewayClasses and Gateways. Neither makes anything in AWS."""

from collections.abc import Sequence

from app.api import Condition, KindNotServed, Object, Requeue, with_conditions
from tasks.lattice.act.associations import find_network
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS
from tasks.lattice.aws.listing import NETWORKS
from tasks.lattice.decide.parents import attach, possible_kinds, supported_kinds
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.gateway import Gateway, GatewayListener, ParentRef, Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.reconcile.context import LatticeContext

_NETWORK_POLL_SECONDS = 10
_MANY_ROUTES, _DEBOUNCE_SECONDS_PER_ROUTE, _LONGEST_DEBOUNCE_SECONDS = 10, 0.04, 30
_ACCEPTED = Condition(ACCEPTED, True, "Accepted", names.CONTROLLER_NAME)

_Naming = Sequence[tuple[Route, ParentRef]]


def reconcile_class(found: Object, run: LatticeContext) -> None:
    if found.spec.get("controllerName") == names.CONTROLLER_NAME:
        run.ctx.set_condition(*_ACCEPTED)


def reconcile_gateway(found: Object, run: LatticeContext) -> Requeue | None:
    finalizer = names.finalizer("Gateway")
    if not _is_ours(found, run.cluster):
        # Its routes keep their services without it, so there is nothing to wait for.
        run.ctx.set_finalizer(finalizer, present=False)
        return None
    gateway = Gateway.model_validate(found)
    naming, listed = _routes_naming(gateway, run.cluster)
    # Each route that changes runs its Gateway, which lists them all.
    if listed >= _MANY_ROUTES:
        run.ctx.debounce(min(listed * _DEBOUNCE_SECONDS_PER_ROUTE, _LONGEST_DEBOUNCE_SECONDS))
    if not gateway.metadata.deletion_timestamp:
        run.ctx.set_finalizer(finalizer, present=True)
    elif not naming:
        run.ctx.set_finalizer(finalizer, present=False)
        return None
    try:
        programmed = _network_condition(gateway, run)
    except AwsError as error:
        _write_status(run, gateway, naming, Condition(PROGRAMMED, False, "Pending", str(error)))
        raise
    _write_status(run, gateway, naming, programmed)
    return None if programmed.status else Requeue(_NETWORK_POLL_SECONDS)


def _is_ours(gateway: Object, cluster: ClusterReader) -> bool:
    try:
        return cluster.is_our_class(gateway.spec.get("gatewayClassName", ""))
    except KindNotServed:
        if "deletionTimestamp" in gateway.metadata:
            return False  # The Gateway API is being uninstalled, and must not wait on us.
        raise


def _routes_naming(gateway: Gateway, cluster: ClusterReader) -> tuple[_Naming, int]:
    """The references to the Gateway, and the number of routes in the cluster."""
    path = (gateway.metadata.namespace, gateway.metadata.name)
    found = [item for kind in names.ROUTE_KINDS for item in cluster.list(names.GATEWAY_API, kind)]
    naming = [
        (route, ref)
        for route in map(Route.without_rules, found)
        for ref in route.spec.parent_refs
        if ref.is_gateway and (ref.namespace or route.metadata.namespace, ref.name) == path
    ]
    return naming, len(found)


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
    run: LatticeContext, gateway: Gateway, naming: _Naming, programmed: Condition
) -> None:
    old, generation = run.ctx.latest.status, gateway.metadata.generation
    attached = [(route, attach(route, ref, gateway, run.cluster)) for route, ref in naming]
    earlier = {entry["name"]: entry.get("conditions") or [] for entry in old.get("listeners") or []}
    listeners = [
        {
            "name": listener.name,
            "attachedRoutes": len({r.owner for r, to in attached if listener in to.listeners}),
            "supportedKinds": [
                {"group": names.GATEWAY_GROUP, "kind": kind} for kind in supported_kinds(listener)
            ],
            "conditions": with_conditions(
                earlier.get(listener.name, []),
                _listener_conditions(listener, programmed),
                generation,
            ),
        }
        for listener in gateway.spec.listeners
    ]
    run.ctx.set_status(
        conditions=with_conditions(
            old.get("conditions") or [], [_ACCEPTED, programmed], generation
        ),
        listeners=listeners,
        addresses=_addresses([route for route, to in attached if to.accepted.status], old),
    )


def _addresses(routes: Sequence[Route], old: Json) -> list[Json] | None:
    """One route's domain, and the same one for as long as that route stays."""
    domains = [
        d for route in routes if (d := route.metadata.annotations.get(names.ASSIGNED_DOMAIN))
    ]
    kept = [entry["value"] for entry in old.get("addresses") or [] if entry["value"] in domains]
    return [{"type": "Hostname", "value": (kept or domains)[0]}] if domains else None


def _listener_conditions(listener: GatewayListener, programmed: Condition) -> list[Condition]:
    accepted, resolved = (
        Condition(ACCEPTED, True, "Accepted"),
        Condition(RESOLVED_REFS, True, "ResolvedRefs"),
    )
    if not possible_kinds(listener):
        problem = "Lattice has HTTP, HTTPS that terminates, and TLS that passes through. Use one."
        accepted = Condition(ACCEPTED, False, "UnsupportedProtocol", problem)
        programmed = Condition(PROGRAMMED, False, "Invalid", problem)
    elif len(listener.allowed_routes.kinds) > len(supported_kinds(listener)):
        problem = f"This protocol serves only {' and '.join(possible_kinds(listener))}."
        resolved = Condition(
            RESOLVED_REFS, False, "InvalidRouteKinds", f"{problem} Correct allowedRoutes.kinds."
        )
    return [accepted, resolved, programmed]
