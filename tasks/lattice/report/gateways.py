"""Write a Gateway's status: its conditions, its listeners and an address."""

from collections.abc import Sequence

from app.api import Condition, Context, with_conditions
from tasks.lattice.decide.parents import Parent, possible_kinds, supported_kinds
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway, GatewayListener, Route

GATEWAY_ACCEPTED = Condition(ACCEPTED, True, "Accepted", names.CONTROLLER_NAME)


Attached = Sequence[tuple[Route, Parent]]


def write_gateway_status(
    ctx: Context, gateway: Gateway, attached: Attached, programmed: Condition
) -> None:
    conditions, generation = [GATEWAY_ACCEPTED, programmed], gateway.metadata.generation
    accepted = [route for route, parent in attached if parent.accepted.status]

    def change(old: Json) -> Json:
        return {
            "conditions": with_conditions(old.get("conditions"), conditions, generation),
            "listeners": _listeners(gateway, attached, programmed, old),
            "addresses": _addresses(accepted, old),
        }

    ctx.edit_status(change)


def _listeners(
    gateway: Gateway, attached: Attached, programmed: Condition, old: Json
) -> list[Json]:
    earlier = {entry["name"]: entry.get("conditions") for entry in old.get("listeners") or []}
    return [
        {
            "name": listener.name,
            "attachedRoutes": len({r.owner for r, to in attached if listener in to.listeners}),
            "supportedKinds": [
                {"group": names.GATEWAY_GROUP, "kind": kind} for kind in supported_kinds(listener)
            ],
            "conditions": with_conditions(
                earlier.get(listener.name),
                _listener_conditions(listener, programmed),
                gateway.metadata.generation,
            ),
        }
        for listener in gateway.spec.listeners
    ]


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
