"""Write a Gateway's status: its conditions, its listeners and an address."""

from collections.abc import Sequence

from app.api import Condition, Context, with_conditions
from tasks.lattice.decide.parents import Parent, possible_kinds, supported_kinds
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway, GatewayListener, Route

GATEWAY_ACCEPTED = Condition(ACCEPTED, True, "Accepted", names.CONTROLLER_NAME)


def write_gateway_status(
    ctx: Context, gateway: Gateway, attached: Sequence[tuple[Route, Parent]], programmed: Condition
) -> None:
    old, generation = ctx.latest.status, gateway.metadata.generation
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
    ctx.set_status(
        conditions=with_conditions(
            old.get("conditions") or [], [GATEWAY_ACCEPTED, programmed], generation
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
    accepted = Condition(ACCEPTED, True, "Accepted")
    resolved = Condition(RESOLVED_REFS, True, "ResolvedRefs")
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
