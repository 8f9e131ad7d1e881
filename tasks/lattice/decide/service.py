"""Assemble a route's Lattice service, or refuse the route before anything is changed."""

from collections.abc import Iterator, Sequence

from app.api import Condition
from tasks.lattice.decide.backends import Backends
from tasks.lattice.decide.bounds import check_count, check_number, check_tags, check_text
from tasks.lattice.decide.domains import covers, shared_hostnames
from tasks.lattice.decide.gateways import check_gateway
from tasks.lattice.decide.groups import check_group_tags
from tasks.lattice.decide.parents import (
    Frontend,
    Parent,
    certificates_of,
    frontend_of,
    guarded_networks,
    permitted_networks,
    ports_of,
)
from tasks.lattice.decide.rules import by_specificity, in_list_order, priority_keys, refuse_extras
from tasks.lattice.decide.timeouts import idle_seconds, max_request_seconds
from tasks.lattice.model import annotations, names
from tasks.lattice.model.conditions import WARNING
from tasks.lattice.model.desired import DesiredService, Port, Refusal, Shares, unsupported
from tasks.lattice.model.gateway import GatewayListener, Route
from tasks.lattice.settings import LatticeSettings


def desired_service(
    route: Route,
    parents: Sequence[Parent],
    backends: Backends,
    settings: LatticeSettings,
    legacy: bool = False,
) -> DesiredService:
    """Return the service that a route asks for, or raise Refusal.

    `parents` are those that accepted the route. `legacy` judges as AWS's controller does, for a
    service whose change is yet to be approved.
    """
    written, frontend = route.metadata.annotations, frontend_of(route, parents, legacy)
    if not legacy:
        _check_terms(route, parents, frontend)
    passes_through, is_specific = route.kind == "TLSRoute", _is_specific(route, settings, legacy)
    arrange = by_specificity if is_specific else in_list_order
    rules, warnings = ([], []) if passes_through else arrange(route, backends.by_rule)
    warnings += [*backends.warnings, *_unserved(route, parents, frontend), *_misspelt(route)]
    shared = _shared_hostnames(route, parents)
    refused = tuple(name for name in route.spec.hostnames if name not in shared)
    service = DesiredService(
        owner=route.owner,
        name=_name(route),
        custom_domain=frontend.hostname,
        certificate_arn=next(iter(certificates_of(frontend.listeners)), None),
        networks=permitted_networks(route, parents, settings),
        ports=_ports(frontend.listeners),
        rules=tuple(rules),
        passthrough=_passthrough(route, frontend, backends) if passes_through else (),
        tags=names.user_tags(written),
        takeover_from=written.get(names.TAKEOVER) or None,
        warnings=tuple(warnings),
        requires_auth=annotations.demands_auth(written),
        auth_networks=guarded_networks(route, parents, settings),
        max_request_seconds=max_request_seconds(route),
        idle_seconds=idle_seconds(route),
        refused_hostnames=() if legacy else refused,
    )
    _check_bounds(service)
    _check_quotas(service, settings, is_specific)
    return service


def _is_specific(route: Route, settings: LatticeSettings, legacy: bool) -> bool:
    """Whether the most specific match wins, and not the first in the list."""
    if settings.route_matching:
        return settings.route_matching == "gateway-api"
    return not (legacy or priority_keys(route))


def _check_terms(route: Route, parents: Sequence[Parent], frontend: Frontend) -> None:
    annotations.check_route(route.metadata.annotations)
    for parent in parents:
        try:
            check_gateway(parent.gateway)
        except Refusal as refusal:
            raise Refusal("Invalid", f"Gateway {parent.ref.name} is refused. {refusal}") from None
    if len(certificates_of(frontend.listeners)) > 1:
        raise unsupported(
            "The route's listeners name different certificates, and a Lattice service has one. "
            "Choose a listener with sectionName."
        )


def _shared_hostnames(route: Route, parents: Sequence[Parent]) -> list[str | None]:
    return [name for p in parents for name in shared_hostnames(route, p.gateway, p.listeners)]


def _unserved(route: Route, parents: Sequence[Parent], frontend: Frontend) -> Iterator[Condition]:
    """Warn of the hostnames and ports that are asked for, and that the one service lacks."""
    listeners = [listener for parent in parents for listener in parent.listeners]
    asked = route.spec.hostnames or [listener.hostname or "" for listener in listeners]
    others = {name for name in asked if name and not covers(name, frontend.hostname)}
    others |= {name for name in _shared_hostnames(route, parents) if name}
    if unserved := sorted(name for name in others if not covers(frontend.hostname or "", name)):
        message = (
            f"Not served: {', '.join(unserved)}. A Lattice service has one hostname, which a "
            f"listener must admit, and this one has {frontend.hostname or 'none'}. "
            "Give each hostname a route of its own."
        )
        yield Condition(WARNING, False, "HostnameNotServed", message)
    if ports := sorted(ports_of(listeners) - ports_of(frontend.listeners)):
        message = (
            f"Not served: {', '.join(ports)}. The service has only the ports that Gateway "
            f"{parents[0].ref.name} has for its hostname. Make the listeners agree."
        )
        yield Condition(WARNING, False, "PortNotServed", message)


def _misspelt(route: Route) -> Iterator[Condition]:
    known = *annotations.ON_ROUTES, *(() if route.kind == "TLSRoute" else priority_keys(route))
    if message := annotations.unknown(route.metadata.annotations, known, "this route"):
        yield Condition(WARNING, False, "UnknownAnnotation", message)


def listener_problem(ports: Sequence[Port], protocol: str | None, version: str) -> str | None:
    """Say why a target group cannot be put behind all these listeners, if it cannot."""
    for port in ports:
        if protocol == "TCP" and port.protocol != "TLS_PASSTHROUGH":
            return "uses TCP, which only a TLSRoute can send to. Offer it over HTTP or HTTPS."
        if protocol != "TCP" and port.protocol == "TLS_PASSTHROUGH":
            return "does not use TCP, which a TLSRoute needs. Export it with routeType TLS."
        if version in ("HTTP2", "GRPC") and port.protocol == "HTTP":
            return (
                f"uses {version}, which Lattice does not allow behind the HTTP listener on port "
                f"{port.number}. Set sectionName in parentRefs to an HTTPS listener, or use HTTP1."
            )
    return None


def _check_bounds(service: DesiredService) -> None:
    if service.custom_domain is not None:
        check_text("ServiceCustomDomainName", service.custom_domain, "The hostname")
    if service.certificate_arn:
        what = f"The Gateway's option {names.CERTIFICATE_ARN}"
        check_text("CertificateArn", service.certificate_arn, what)
    for port in service.ports:
        check_number("Port", port.number, "The port of a listener")
    for group in service.groups:
        if problem := listener_problem(service.ports, group.protocol, group.protocol_version):
            raise unsupported(f"Service {group.namespace}/{group.service} {problem}")
        check_group_tags(service.tags, group)
    # Of the other resources, the service has the most tags of ours: these, and ManagedBy.
    check_tags(service.tags, len(names.route_tags(service.owner)) + 1, "a service")


def _name(route: Route) -> str:
    name = names.asked_name(route.owner, route.metadata.annotations)
    if not names.is_service_name(name):
        raise unsupported(
            f"{name[:100]!r} cannot name a Lattice service. Set annotation {names.NAME_OVERRIDE} "
            "to 3-40 lower-case letters, digits and single hyphens, not starting with svc-."
        )
    return name


def _ports(listeners: Sequence[GatewayListener]) -> tuple[Port, ...]:
    ports: dict[int, Port] = {}
    for listener in listeners:
        ports.setdefault(listener.port, Port.of(listener.port, listener.protocol))
    return tuple(ports.values())


def _passthrough(route: Route, frontend: Frontend, backends: Backends) -> Shares:
    if not frontend.hostname:
        raise unsupported("Lattice picks a TLSRoute by its hostname. Add one to spec.hostnames.")
    if len(route.spec.rules) != 1:
        raise unsupported(f"The route has {len(route.spec.rules)} rules. Give a TLSRoute one.")
    refuse_extras(route.spec.rules[0], "rules[0]")
    check_count("WeightedTargetGroupList", backends.by_rule[0], "rules[0]", "backends")
    if not backends.by_rule[0]:
        raise unsupported("A TLS listener must forward somewhere. Give the rule a valid backend.")
    return backends.by_rule[0]


def _check_quotas(service: DesiredService, settings: LatticeSettings, is_specific: bool) -> None:
    groups = service.groups
    rules = "rules, one per match"
    if is_specific:
        rules = "rules, as a path prefix takes two unless ROUTE_MATCHING is list-order"
    needs = [
        (len(service.ports), "listeners", "listeners_per_service"),
        (len(service.rules), rules, "rules_per_listener"),
        (len(service.backends), "target groups", "target_groups_per_service"),
        *((len(g.targets), f"targets for {g.service}", "targets_per_group") for g in groups),
    ]
    for needed, what, quota in needs:
        if needed > (allowed := getattr(settings, f"lattice_{quota}")):
            raise Refusal(
                "QuotaExceeded",
                f"The route needs {needed} {what}, and the quota is {allowed}. Split the route, "
                f"or have AWS raise the quota and set LATTICE_{quota.upper()} to match.",
            )
