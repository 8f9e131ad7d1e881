"""Intersect a route's hostnames with its listeners'. A Lattice service has one of the results.

None stands for no hostname: clients then use the domain that Lattice assigns.
"""

from collections.abc import Sequence

from tasks.lattice.decide.gateways import sharing_port
from tasks.lattice.model.gateway import Gateway, GatewayListener, Route


def shared_hostnames(
    route: Route, gateway: Gateway, listeners: Sequence[GatewayListener]
) -> list[str | None]:
    """The hostnames that these listeners serve for the route, in the route's order."""
    theirs = [listener.hostname for listener in listeners if listener.hostname]
    asked: list[str | None] = [
        found
        for name in route.spec.hostnames
        for found in (name, *(narrower for narrower in theirs if covers(name, narrower)))
    ]
    if not asked:
        asked = [*(name for name in theirs if not name.startswith("*.")), None]
    return [
        name
        for name in dict.fromkeys(asked)
        if any(serves(gateway, listener, name) for listener in listeners)
    ]


def serves(gateway: Gateway, listener: GatewayListener, hostname: str | None) -> bool:
    """Whether requests for the hostname go to this listener, and to no more specific one."""
    if hostname is None:
        return listener.hostname is None or listener.hostname.startswith("*.")
    return covers(listener.hostname, hostname) and not any(
        covers(other.hostname, hostname) and not covers(other.hostname, listener.hostname)
        for other in sharing_port(gateway, listener)
        if other.protocol == listener.protocol
    )


def overlapping_tls(gateway: Gateway, listener: GatewayListener) -> list[str]:
    """Name the other listeners on the port for which a TLS client may reuse its connection."""
    return [
        other.name
        for other in sharing_port(gateway, listener)
        if "HTTP" not in (listener.protocol, other.protocol) and overlaps(listener, other.hostname)
    ]


def overlaps(listener: GatewayListener, hostname: str | None) -> bool:
    return covers(listener.hostname, hostname) or covers(hostname, listener.hostname)


def covers(pattern: str | None, hostname: str | None) -> bool:
    if pattern is None or hostname is None:
        return pattern is None
    return pattern == hostname or (pattern.startswith("*.") and hostname.endswith(pattern[1:]))
