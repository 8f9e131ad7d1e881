"""Assemble a route's Lattice service, or refuse the route before anything is changed."""

from collections.abc import Sequence

from tasks.lattice.decide.backends import Backends
from tasks.lattice.decide.bounds import check_count, check_number, check_tags, check_text
from tasks.lattice.decide.groups import check_group_tags
from tasks.lattice.decide.parents import Parent
from tasks.lattice.decide.rules import by_specificity, in_list_order, refuse_extras
from tasks.lattice.model import names
from tasks.lattice.model.desired import DesiredService, Port, Refusal, Shares, unsupported
from tasks.lattice.model.gateway import GatewayListener, Route
from tasks.lattice.settings import LatticeSettings


def desired_service(
    route: Route, parents: Sequence[Parent], backends: Backends, settings: LatticeSettings
) -> DesiredService:
    """Return the service that a route asks for, or raise Refusal.

    `parents` are those that accepted the route. The first one's Gateway gives the listeners.
    """
    annotations = route.metadata.annotations
    listeners = [
        listener
        for parent in parents
        if parent.gateway == parents[0].gateway
        for listener in parent.listeners
    ]
    networks = (
        settings.network_of(parent.gateway.metadata.name)
        for parent in parents
        if not _is_standalone(route, parent)
    )
    passes_through = route.kind == "TLSRoute"
    arrange = by_specificity if settings.route_matching == "gateway-api" else in_list_order
    rules, warnings = ([], []) if passes_through else arrange(route, backends.by_rule)
    service = DesiredService(
        owner=route.owner,
        name=_name(route),
        custom_domain=next(iter(route.spec.hostnames), None),
        certificate_arn=_certificate(listeners),
        networks=tuple(dict.fromkeys(networks)),
        ports=_ports(listeners),
        rules=tuple(rules),
        passthrough=_passthrough(route, backends) if passes_through else (),
        tags=names.user_tags(annotations),
        takeover_from=annotations.get(names.TAKEOVER) or None,
        warnings=tuple(warnings),
    )
    _check_bounds(service)
    _check_quotas(service, settings)
    return service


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
        check_text("ServiceCustomDomainName", service.custom_domain, "The first hostname")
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
    name = route.metadata.annotations.get(names.NAME_OVERRIDE) or names.service_name(route.owner)
    if not names.is_service_name(name):
        raise unsupported(
            f"{name[:100]!r} cannot name a Lattice service. Set annotation {names.NAME_OVERRIDE} "
            "to 3-40 lower-case letters, digits and single hyphens, not starting with svc-."
        )
    return name


def _is_standalone(route: Route, parent: Parent) -> bool:
    inherited = parent.gateway.metadata.annotations.get(names.STANDALONE, "")
    return route.metadata.annotations.get(names.STANDALONE, inherited).strip().lower() == "true"


def _certificate(listeners: Sequence[GatewayListener]) -> str | None:
    terminating = (listener for listener in listeners if listener.protocol == "HTTPS")
    arns = (listener.tls.options.get(names.CERTIFICATE_ARN) for listener in terminating)
    return next(filter(None, arns), None)


def _ports(listeners: Sequence[GatewayListener]) -> tuple[Port, ...]:
    ports: dict[int, Port] = {}
    for listener in listeners:
        protocol = "TLS_PASSTHROUGH" if listener.protocol == "TLS" else listener.protocol
        ports.setdefault(listener.port, Port(listener.port, protocol))
    return tuple(ports.values())


def _passthrough(route: Route, backends: Backends) -> Shares:
    if not route.spec.hostnames:
        raise unsupported("Lattice picks a TLSRoute by its hostname. Add one to spec.hostnames.")
    if len(route.spec.rules) != 1:
        raise unsupported(f"The route has {len(route.spec.rules)} rules. Give a TLSRoute one.")
    refuse_extras(route.spec.rules[0], "rules[0]")
    check_count("WeightedTargetGroupList", backends.by_rule[0], "rules[0]", "backends")
    if not backends.by_rule[0]:
        raise unsupported("A TLS listener must forward somewhere. Give the rule a valid backend.")
    return backends.by_rule[0]


def _check_quotas(service: DesiredService, settings: LatticeSettings) -> None:
    groups = service.groups
    rules = "rules, one per match"
    if settings.route_matching == "gateway-api":
        rules = "rules, as a path prefix takes two with ROUTE_MATCHING=gateway-api"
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
