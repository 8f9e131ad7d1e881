"""Write a Gateway's status: its conditions, its listeners and an address."""

from collections.abc import Sequence

from app.api import Condition, Context, with_conditions
from tasks.lattice.decide.domains import overlapping_tls
from tasks.lattice.decide.gateways import (
    CONFLICTS,
    FEATURES,
    NO_PARAMETERS,
    check_gateway,
    gateway_warnings,
    listener_refusal,
    possible_kinds,
    supported_kinds,
    unused_options,
)
from tasks.lattice.decide.parents import Parent
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED, RESOLVED_REFS
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.gateway import Gateway, GatewayListener, Route

Attached = Sequence[tuple[Route, Parent]]

_OVERLAPPING = "OverlappingTLSConfig"


def write_class_status(ctx: Context) -> None:
    accepted, generation = _accepted(), ctx.latest.metadata["generation"]
    if "parametersRef" in ctx.latest.spec:
        accepted = _accepted(False, "InvalidParameters", f"{NO_PARAMETERS}.")
    ctx.edit_status(
        lambda old: {
            "conditions": with_conditions(old.get("conditions"), [accepted], generation),
            "supportedFeatures": [{"name": name} for name in FEATURES],
        }
    )


def withdraw_gateway_status(ctx: Context) -> None:
    """Take back what we said of a Gateway that is no longer ours. Another's words stay."""
    class_ = ctx.latest.spec.get("gatewayClassName")
    why = f"GatewayClass {class_} is missing, or names another controller. Create or correct it."
    waiting = [Condition(type_, None, "Pending", why) for type_ in (ACCEPTED, PROGRAMMED)]

    def change(old: Json) -> Json:
        said = old.get("conditions") or []
        if not any(found["message"].startswith(names.CONTROLLER_NAME) for found in said):
            return {}
        conditions = with_conditions(said, waiting, ctx.latest.metadata["generation"])
        return {"conditions": conditions, "listeners": None, "addresses": None}

    ctx.edit_status(change)


def write_gateway_status(
    ctx: Context, gateway: Gateway, attached: Attached, programmed: Condition
) -> None:
    verdict = _gateway_accepted(gateway)
    if not verdict.status:
        programmed = Condition(PROGRAMMED, False, "Invalid", "The Gateway is not accepted.")
    conditions, generation = [verdict, programmed], gateway.metadata.generation
    accepted = [route for route, parent in attached if parent.accepted.status]

    def change(old: Json) -> Json:
        return {
            "conditions": with_conditions(old.get("conditions"), conditions, generation),
            "listeners": _listeners(gateway, attached, programmed, old),
            "addresses": _addresses(accepted, old),
        }

    ctx.edit_status(change)


def _accepted(status: bool = True, reason: str = "Accepted", problem: str = "") -> Condition:
    """The message starts with the controller's name, by which we know our own status again."""
    message = ": ".join(filter(None, [names.CONTROLLER_NAME, problem]))
    return Condition(ACCEPTED, status, reason, message)


def _gateway_accepted(gateway: Gateway) -> Condition:
    try:
        check_gateway(gateway)
    except Refusal as refusal:
        return _accepted(False, refusal.reason, str(refusal))
    refusals = [listener_refusal(gateway, listener) for listener in gateway.spec.listeners]
    problems = [*(found.message for found in refusals if found), *gateway_warnings(gateway)]
    reason = "ListenersNotValid" if any(refusals) else "Accepted"
    return _accepted(not all(refusals), reason, " ".join(problems))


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
            "conditions": _listener_conditions(
                gateway, listener, programmed, earlier.get(listener.name) or []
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


def _listener_conditions(
    gateway: Gateway, listener: GatewayListener, programmed: Condition, old: list[Json]
) -> list[Json]:
    accepted = Condition(ACCEPTED, True, "Accepted")
    conflicted = Condition("Conflicted", False, "NoConflicts")
    if refusal := listener_refusal(gateway, listener):
        accepted, programmed = refusal, Condition(PROGRAMMED, False, "Invalid", refusal.message)
        if refusal.reason in CONFLICTS:
            conflicted = Condition("Conflicted", True, refusal.reason, refusal.message)
    elif options := unused_options(listener):
        message = f"These tls.options mean nothing here: {', '.join(options)}. Correct them."
        accepted = Condition(ACCEPTED, True, "Accepted", message)
    conditions = [accepted, conflicted, _resolved_refs(listener), programmed]
    if others := overlapping_tls(gateway, listener):
        message = f"Its hostnames overlap those of listener {', '.join(others)}."
        conditions.append(Condition(_OVERLAPPING, True, "OverlappingHostnames", message))
    else:  # The specification forbids this condition while it is false.
        old = [found for found in old if found["type"] != _OVERLAPPING]
    return with_conditions(old, conditions, gateway.metadata.generation)


def _resolved_refs(listener: GatewayListener) -> Condition:
    possible = possible_kinds(listener)
    if possible and len(listener.allowed_routes.kinds) > len(supported_kinds(listener)):
        problem = (
            f"This protocol serves only {' and '.join(possible)}. Correct allowedRoutes.kinds."
        )
        return Condition(RESOLVED_REFS, False, "InvalidRouteKinds", problem)
    # AWS's own examples give a Secret that does not exist, to satisfy the CRD, so it is no fault.
    unread = (
        "certificateRefs is not read, because Lattice takes certificates only from ACM: the one "
        f"in the option {names.CERTIFICATE_ARN}, or else one for the route's hostname."
    )
    message = unread if listener.tls.certificate_refs else ""
    return Condition(RESOLVED_REFS, True, "ResolvedRefs", message)
