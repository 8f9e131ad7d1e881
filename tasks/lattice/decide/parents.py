"""Decide which Gateway listeners a route attaches to. Each parent is judged on its own."""

from collections.abc import Mapping
from dataclasses import dataclass

from app.api import Condition
from tasks.lattice.model.conditions import ACCEPTED
from tasks.lattice.model.gateway import Gateway, GatewayListener, ParentRef, Route
from tasks.lattice.model.names import CONTROLLER_NAME, GATEWAY_GROUP, finalizer
from tasks.lattice.model.snapshots import ParentsSnapshot

OTHER_CONTROLLER = "OtherController"
_KINDS = {
    ("HTTP", "Terminate"): ["HTTPRoute"],
    ("HTTPS", "Terminate"): ["HTTPRoute", "GRPCRoute"],
    ("TLS", "Passthrough"): ["TLSRoute"],
}


@dataclass(frozen=True)
class Parent:
    """A parentRef that names one of our Gateways, with the listeners that admit the route."""

    ref: ParentRef
    gateway: Gateway
    accepted: Condition
    listeners: tuple[GatewayListener, ...] = ()


def our_parents(route: Route, snapshot: ParentsSnapshot) -> list[Parent]:
    found = ((ref, snapshot.gateways[route.gateway_path(ref)].ours) for ref in route.gateway_refs)
    return [
        attach(route, ref, gateway, snapshot.namespace_labels) for ref, gateway in found if gateway
    ]


def lost_parents(route: Route, snapshot: ParentsSnapshot) -> dict[ParentRef, Condition]:
    """Return the parentRefs whose Gateway was or may have been ours, and is not, each with why.

    Our entries in the status say which were ours. A restored route has none, so any may have been.
    So may any Gateway whose class is missing.
    """
    reported = {route.gateway_path(entry.parent_ref) for entry in route.our_status}
    has_finalizer = finalizer(route.kind) in route.metadata.finalizers
    lost = {}
    for ref in route.gateway_refs:
        gateway = snapshot.gateways[path := route.gateway_path(ref)]
        class_, controller = gateway.class_name, gateway.controller
        in_doubt = not reported and (has_finalizer or controller is None)
        lacks_class = class_ is not None and controller is None
        if controller != CONTROLLER_NAME and (path in reported or in_doubt or lacks_class):
            lost[ref] = _why_lost("/".join(path), class_, controller)
    return lost


def _why_lost(gateway: str, class_: str | None, controller: str | None) -> Condition:
    if class_ is None:
        return Condition(
            ACCEPTED, False, "GatewayNotFound", f"Gateway {gateway} does not exist. Create it."
        )
    if controller is None:
        return Condition(
            ACCEPTED,
            False,
            "GatewayClassNotFound",
            f"GatewayClass {class_} of Gateway {gateway} does not exist. Create it, or correct "
            "the Gateway's gatewayClassName.",
        )
    return Condition(
        ACCEPTED,
        False,
        OTHER_CONTROLLER,
        f"GatewayClass {class_} of Gateway {gateway} names the controller {controller}, not "
        f"{CONTROLLER_NAME}. Correct the class, or remove this parentRef.",
    )


def attach(
    route: Route, ref: ParentRef, gateway: Gateway, namespace_labels: Mapping[str, str]
) -> Parent:
    def refused(reason: str, message: str) -> Parent:
        return Parent(
            ref, gateway, Condition(ACCEPTED, False, reason, f"Gateway {ref.name} {message}")
        )

    named = _named_listeners(ref, gateway)
    if not named:
        return refused(
            "NoMatchingParent", "has no such listener. Correct the sectionName or the port."
        )
    allowed = [
        listener for listener in named if _admits(listener, gateway, route, namespace_labels)
    ]
    if not allowed:
        return refused(
            "NotAllowedByListeners",
            f"has no listener that admits a {route.kind} from namespace "
            f"{route.metadata.namespace}. Check the listener's protocol and allowedRoutes.",
        )
    hosted = tuple(listener for listener in allowed if _hosts(listener, route))
    if not hosted:
        return refused(
            "NoMatchingListenerHostname",
            "has no listener for the route's hostnames. Make one of the hostnames agree.",
        )
    return Parent(ref, gateway, Condition(ACCEPTED, True, "Accepted"), hosted)


def needs_namespace_labels(route: Route, ref: ParentRef, gateway: Gateway) -> bool:
    """Whether a listener that the parentRef names admits such routes by a label selector."""
    return any(
        route.kind in supported_kinds(listener)
        and (allowed := listener.allowed_routes.namespaces).source == "Selector"
        and allowed.selector is not None
        for listener in _named_listeners(ref, gateway)
    )


def _named_listeners(ref: ParentRef, gateway: Gateway) -> list[GatewayListener]:
    return [
        listener
        for listener in gateway.spec.listeners
        if ref.section_name in (None, listener.name) and ref.port in (None, listener.port)
    ]


def possible_kinds(listener: GatewayListener) -> list[str]:
    """The route kinds that Lattice can serve on the listener's protocol."""
    return _KINDS.get((listener.protocol, listener.tls.mode), [])


def supported_kinds(listener: GatewayListener) -> list[str]:
    """The possible kinds, narrowed by `allowedRoutes.kinds`."""
    asked = listener.allowed_routes.kinds
    names = {kind.kind for kind in asked if kind.group == GATEWAY_GROUP}
    return [kind for kind in possible_kinds(listener) if not asked or kind in names]


def _admits(
    listener: GatewayListener, gateway: Gateway, route: Route, namespace_labels: Mapping[str, str]
) -> bool:
    if route.kind not in supported_kinds(listener):
        return False
    allowed, namespace = listener.allowed_routes.namespaces, route.metadata.namespace
    if allowed.source == "Selector":
        selector = allowed.selector
        return selector is not None and selector.matches(namespace_labels)
    return allowed.source == "All" or namespace == gateway.metadata.namespace


def _hosts(listener: GatewayListener, route: Route) -> bool:
    host = listener.hostname
    if not host or not route.spec.hostnames:
        return True
    return any(_covers(host, name) or _covers(name, host) for name in route.spec.hostnames)


def _covers(pattern: str, hostname: str) -> bool:
    return pattern == hostname or (pattern.startswith("*.") and hostname.endswith(pattern[1:]))
