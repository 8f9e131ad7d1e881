"""Decide which Gateway listeners a route attaches to.

A route is one Lattice service, with the same hostname and ports in all its networks. The first
Gateway that accepts the route sets them, and any other must allow them.

`legacy` judges as AWS's controller does, for a service whose change is yet to be approved.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from app.api import Condition
from tasks.lattice.decide.domains import overlaps, serves, shared_hostnames
from tasks.lattice.decide.gateways import listener_refusal, supported_kinds
from tasks.lattice.model.annotations import demands_auth, is_standalone
from tasks.lattice.model.conditions import ACCEPTED
from tasks.lattice.model.gateway import Gateway, GatewayListener, ParentRef, Route
from tasks.lattice.model.names import CERTIFICATE_ARN, CONTROLLER_NAME
from tasks.lattice.model.snapshots import ParentsSnapshot
from tasks.lattice.settings import LatticeSettings

OTHER_CONTROLLER = "OtherController"


@dataclass(frozen=True)
class Parent:
    """A parentRef that names one of our Gateways, with the listeners that admit the route."""

    ref: ParentRef
    gateway: Gateway
    accepted: Condition
    listeners: tuple[GatewayListener, ...] = ()

    def refused(self, reason: str, problem: str) -> "Parent":
        message = f"Gateway {self.ref.name} {problem}"
        return replace(self, accepted=Condition(ACCEPTED, False, reason, message), listeners=())


@dataclass(frozen=True)
class Frontend:
    """The hostname of a route's service, and the listeners that it is served on."""

    hostname: str | None
    listeners: Sequence[GatewayListener]


def our_parents(route: Route, snapshot: ParentsSnapshot, legacy: bool = False) -> list[Parent]:
    found = ((ref, snapshot.gateways[route.gateway_path(ref)].ours) for ref in route.gateway_refs)
    labels = snapshot.namespace_labels
    parents = [attach(route, ref, gateway, labels, legacy) for ref, gateway in found if gateway]
    accepted = [parent for parent in parents if parent.accepted.status]
    if legacy or len(accepted) < 2:
        return parents
    return [_sharing(route, one, accepted) if one.accepted.status else one for one in parents]


def frontend_of(route: Route, accepted: Sequence[Parent], legacy: bool = False) -> Frontend:
    gateway = accepted[0].gateway
    listeners = _listeners_of(gateway, accepted)
    if legacy:
        return Frontend(next(iter(route.spec.hostnames), None), listeners)
    hostname = shared_hostnames(route, gateway, listeners)[0]
    return Frontend(hostname, [each for each in listeners if serves(gateway, each, hostname)])


def _listeners_of(gateway: Gateway, parents: Sequence[Parent]) -> list[GatewayListener]:
    return [each for parent in parents if parent.gateway == gateway for each in parent.listeners]


def _sharing(route: Route, parent: Parent, accepted: Sequence[Parent]) -> Parent:
    """Refuse a parent whose network would get what its listeners do not allow."""
    shared, gateway = frontend_of(route, accepted), parent.gateway
    why = f"A route is one Lattice service, and Gateway {accepted[0].ref.name} gives this one"
    remedy = "Make the listeners agree, or use a route for each."
    if not any(serves(gateway, listener, shared.hostname) for listener in parent.listeners):
        name = f"hostname {shared.hostname}" if shared.hostname else "no hostname"
        problem = f"has no listener for the service's hostname. {why} {name}. {remedy}"
        return parent.refused("NoMatchingListenerHostname", problem)
    own = [one for one in _listeners_of(gateway, accepted) if serves(gateway, one, shared.hostname)]
    if extra := ports_of(shared.listeners) - ports_of(own):
        ports = " and ".join(sorted(extra))
        return parent.refused("UnsupportedValue", f"does not allow {ports}. {why} that. {remedy}")
    if not set(certificates_of(own)) <= set(certificates_of(shared.listeners)):
        return parent.refused("UnsupportedValue", f"names a certificate. {why} another. {remedy}")
    return parent


def ports_of(listeners: Iterable[GatewayListener]) -> set[str]:
    return {f"{listener.protocol} on port {listener.port}" for listener in listeners}


def certificates_of(listeners: Iterable[GatewayListener]) -> list[str]:
    arns = (one.tls.options.get(CERTIFICATE_ARN) for one in listeners if one.protocol == "HTTPS")
    return list(dict.fromkeys(filter(None, arns)))


def permitted_networks(
    route: Route, parents: Iterable[Parent], settings: LatticeSettings
) -> tuple[str, ...]:
    """The networks that the route's service may be in, whatever else is wrong with the route."""
    gateways = (parent.gateway.metadata for parent in parents if parent.accepted.status)
    return tuple(
        dict.fromkeys(
            settings.network_of(gateway.name)
            for gateway in gateways
            if not is_standalone(gateway.annotations | route.metadata.annotations)
        )
    )


def guarded_networks(
    route: Route, parents: Iterable[Parent], settings: LatticeSettings
) -> tuple[str, ...]:
    """Those of the permitted networks whose Gateway requires auth."""
    guarded = (parent for parent in parents if demands_auth(parent.gateway.metadata.annotations))
    return permitted_networks(route, guarded, settings)


def lost_parents(route: Route, snapshot: ParentsSnapshot) -> dict[ParentRef, Condition]:
    """Return the parentRefs whose Gateway was or may have been ours, and is not, each with why.

    Our entries in the status say which were ours. A restored route has none, so any may have been.
    So may any Gateway whose class is missing. A served route that now names none of ours may have
    mistyped a name, or be ahead of its new Gateway, so a missing Gateway counts for it too.
    """
    reported = {route.gateway_path(entry.parent_ref) for entry in route.our_status}
    is_stranded = route.has_finalizer and not any(one.ours for one in snapshot.gateways.values())
    lost = {}
    for ref in route.gateway_refs:
        gateway = snapshot.gateways[path := route.gateway_path(ref)]
        class_, controller = gateway.class_name, gateway.controller
        in_doubt = not reported and (route.has_finalizer or controller is None)
        may_come = controller is None and (class_ is not None or is_stranded)
        if controller != CONTROLLER_NAME and (path in reported or in_doubt or may_come):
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
    route: Route,
    ref: ParentRef,
    gateway: Gateway,
    namespace_labels: Mapping[str, str],
    legacy: bool = False,
) -> Parent:
    """Judge one parentRef, apart from the route's others."""
    parent = Parent(ref, gateway, Condition(ACCEPTED, True, "Accepted"))
    if not (named := _named_listeners(ref, gateway)):
        return parent.refused(
            "NoMatchingParent", "has no such listener. Correct the sectionName or the port."
        )
    if not (allowed := [one for one in named if _admits(one, gateway, route, namespace_labels)]):
        return parent.refused(
            "NotAllowedByListeners",
            f"has no listener that admits a {route.kind} from namespace "
            f"{route.metadata.namespace}. Check the listener's protocol and allowedRoutes.",
        )
    if not (hosted := [one for one in allowed if _hosts(one, gateway, route, legacy)]):
        return parent.refused(
            "NoMatchingListenerHostname",
            "has no listener for the route's hostnames, or a more specific listener takes them. "
            "Make one of the hostnames agree.",
        )
    refusals = [None if legacy else listener_refusal(gateway, listener) for listener in hosted]
    if all(refusals):
        why = " ".join(refusal.message for refusal in refusals if refusal)
        return parent.refused("NotAllowedByListeners", f"cannot serve the route. {why}")
    usable = (listener for listener, refusal in zip(hosted, refusals, strict=True) if not refusal)
    return replace(parent, listeners=tuple(usable))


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


def _hosts(listener: GatewayListener, gateway: Gateway, route: Route, legacy: bool) -> bool:
    if not legacy:
        return bool(shared_hostnames(route, gateway, [listener]))
    hostnames = route.spec.hostnames
    return not hostnames or any(overlaps(listener, name) for name in hostnames)
