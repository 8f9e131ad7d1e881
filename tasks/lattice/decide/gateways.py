"""Decide what Lattice can do of a Gateway and of each of its listeners, whatever routes it has."""

from collections.abc import Iterator

from app.api import Condition
from tasks.lattice.model import annotations, names
from tasks.lattice.model.conditions import ACCEPTED
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.gateway import Gateway, GatewayListener

FEATURES = (
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "Gateway",
    "GatewayHTTPListenerIsolation",
    "GatewayPort8080",
    "HTTPRoute",
    "HTTPRouteMethodMatching",
    "HTTPRouteNamedRouteRule",
    "HTTPRouteParentRefPort",
    "ReferenceGrant",
    "TLSRoute",
)
"""A GatewayClass's `supportedFeatures`, which the specification wants sorted."""

CONFLICTS = ("ProtocolConflict", "HostnameConflict")
NO_PARAMETERS = "This controller takes no parameters. Remove parametersRef"

_KINDS = {
    ("HTTP", "Terminate"): ["HTTPRoute"],
    ("HTTPS", "Terminate"): ["HTTPRoute", "GRPCRoute"],
    ("TLS", "Passthrough"): ["TLSRoute"],
}


def check_gateway(gateway: Gateway) -> None:
    """Raise Refusal if the Gateway as a whole asks for what cannot be done."""
    spec = gateway.spec
    if spec.addresses:
        raise Refusal(
            "UnsupportedAddress", "Lattice assigns each service's address. Remove spec.addresses."
        )
    if spec.infrastructure.parameters_ref is not None:
        raise Refusal("InvalidParameters", f"{NO_PARAMETERS} from spec.infrastructure.")
    if gateway.class_has_parameters:
        where = f"GatewayClass {spec.gateway_class_name}"
        raise Refusal("InvalidParameters", f"{NO_PARAMETERS} from {where}.")
    if spec.tls.backend.client_certificate_ref is not None:
        raise Refusal(
            "UnsupportedValue", "Lattice shows backends no certificate. Remove spec.tls.backend."
        )
    for key in annotations.ON_GATEWAYS:
        annotations.switch(gateway.metadata.annotations, key)


def gateway_warnings(gateway: Gateway) -> Iterator[str]:
    """Name what the Gateway asks for in vain, though its own listeners can be served."""
    if gateway.spec.allowed_listeners.namespaces.source != "None":
        yield "ListenerSets are not served. Move their listeners here, and remove allowedListeners."
    if gateway.spec.infrastructure.labels or gateway.spec.infrastructure.annotations:
        yield (
            "A Gateway creates nothing that could carry spec.infrastructure's labels and "
            f"annotations. Give its routes or its ServiceNetwork the annotation {names.USER_TAGS}."
        )
    written = gateway.metadata.annotations
    if misspelt := annotations.unknown(written, annotations.ON_GATEWAYS, "a Gateway"):
        yield misspelt


def listener_refusal(gateway: Gateway, listener: GatewayListener) -> Condition | None:
    """Say why no route is served on the listener, if none is."""

    def refused(reason: str, problem: str) -> Condition:
        return Condition(ACCEPTED, False, reason, f"Listener {listener.name} {problem}")

    if not possible_kinds(listener):
        return refused(
            "UnsupportedProtocol",
            "needs a protocol that Lattice has: HTTP, HTTPS, or TLS that passes through.",
        )
    for other in sharing_port(gateway, listener):
        # HTTPS and TLS can share a port, because each route is a service of its own.
        if (listener.protocol == "HTTP") != (other.protocol == "HTTP"):
            problem = f"shares port {other.port} with the {other.protocol} listener {other.name}"
            return refused("ProtocolConflict", f"{problem}. Give one of them another port.")
        if (listener.protocol, listener.hostname) == (other.protocol, other.hostname):
            problem = f"has the port, protocol and hostname of listener {other.name}"
            return refused("HostnameConflict", f"{problem}. Merge the two.")
    if listener.protocol == "HTTPS" and gateway.spec.tls.frontend.validates(listener.port):
        return refused(
            "UnsupportedValue",
            "is to check client certificates, which Lattice cannot do. Remove spec.tls.frontend "
            "and use an IAMAuthPolicy, or pass TLS through to a backend that checks them.",
        )
    return None


def unused_options(listener: GatewayListener) -> list[str]:
    used = [names.CERTIFICATE_ARN] if listener.protocol == "HTTPS" else []
    return sorted(listener.tls.options.keys() - used)


def sharing_port(gateway: Gateway, listener: GatewayListener) -> list[GatewayListener]:
    """The other listeners on its port, less those of a protocol that Lattice lacks."""
    return [
        other
        for other in gateway.spec.listeners
        if other is not listener and other.port == listener.port and possible_kinds(other)
    ]


def possible_kinds(listener: GatewayListener) -> list[str]:
    """The route kinds that Lattice can serve on the listener's protocol."""
    return _KINDS.get((listener.protocol, listener.tls.mode), [])


def supported_kinds(listener: GatewayListener) -> list[str]:
    """The possible kinds, narrowed by `allowedRoutes.kinds`."""
    asked = listener.allowed_routes.kinds
    named = {kind.kind for kind in asked if kind.group == names.GATEWAY_GROUP}
    return [kind for kind in possible_kinds(listener) if not asked or kind in named]
