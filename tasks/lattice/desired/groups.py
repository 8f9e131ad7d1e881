"""Derive target groups from a Service, its EndpointSlices and its TargetGroupPolicy."""

from collections.abc import Collection, Iterable

from tasks.lattice import names
from tasks.lattice.cluster import Cluster
from tasks.lattice.desired.shapes import Group, Json, Refusal, Target, unsupported
from tasks.lattice.models.aws import HealthCheck, ServiceExport, TargetGroupPolicySpec

_FORCED = {"HTTP": ("HTTP", "HTTP1"), "GRPC": ("HTTP", "GRPC"), "TLS": ("TCP", "")}
_HEALTH_FIELDS = {
    "intervalSeconds": "healthCheckIntervalSeconds",
    "timeoutSeconds": "healthCheckTimeoutSeconds",
}


def route_group(owner: names.Owner, service: Json, port: int | None, cluster: Cluster) -> Group:
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    policy = cluster.group_policy("Service", namespace, name)
    protocol, version = _protocols(policy)
    if owner.kind == "TLSRoute":
        protocol, version = "TCP", ""
    elif protocol == "TCP":
        raise unsupported(
            f"The TargetGroupPolicy of Service {namespace}/{name} asks for TCP, which only a "
            "TLSRoute can use. Set its protocol to HTTP or HTTPS."
        )
    elif owner.kind == "GRPCRoute":
        version = "GRPC"
    family = ip_type(service)
    found = targets(service, cluster.slices(namespace, name), [port] if port else [], family)
    check = health_check(version, policy.health_check if policy else None)
    return Group(owner, namespace, name, port, 80, protocol, version, family, check, found)


def export_groups(export: ServiceExport, cluster: Cluster) -> list[Group]:
    """One group per exported port, or a single one on port 80 when none is listed."""
    meta = export.metadata
    name = exported_service(meta.name, meta.annotations)
    service = cluster.service(meta.namespace, name)
    if service is None:
        raise Refusal(
            "ServiceNotFound", f"Service {meta.namespace}/{name} does not exist. Create it."
        )
    policy = cluster.group_policy(names.EXPORT, meta.namespace, meta.name)
    probing = policy or cluster.group_policy("Service", meta.namespace, name)
    owner, family = names.Owner(names.EXPORT, meta.namespace, meta.name), ip_type(service)

    def group(port: int, protocol: str, version: str, served: Collection[int]) -> Group:
        check = health_check(version, probing.health_check if probing else None)
        found = targets(service, cluster.slices(meta.namespace, name), served, family)
        return Group(
            owner, meta.namespace, meta.name, None, port, protocol, version, family, check, found
        )

    listed = [group(p.port, *_FORCED[p.route_type], [p.port]) for p in export.spec.exported_ports]
    return list(dict.fromkeys(listed)) or [
        group(80, *_protocols(policy), annotated_ports(meta.annotations))
    ]


def exported_service(export_name: str, annotations: dict[str, str]) -> str:
    return annotations.get(names.EXPORTED_SERVICE) or export_name


def annotated_ports(annotations: dict[str, str]) -> list[int]:
    text = annotations.get(names.EXPORTED_PORTS, "")
    try:
        return [int(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise unsupported(
            f"Annotation {names.EXPORTED_PORTS} is {text[:50]!r}. List port numbers, as in 80,443."
        ) from None


def _protocols(policy: TargetGroupPolicySpec | None) -> tuple[str, str]:
    if policy is None:
        return "HTTP", "HTTP1"
    if problem := policy_problem(policy):
        target = policy.target_ref
        raise unsupported(f"The TargetGroupPolicy of {target.kind} {target.name}: {problem}")
    if policy.protocol == "TCP":
        return "TCP", ""
    return policy.protocol or "HTTP", policy.protocol_version or "HTTP1"


def policy_problem(policy: TargetGroupPolicySpec) -> str | None:
    if policy.protocol not in (None, "HTTP", "HTTPS", "TCP"):
        return f"protocol is {policy.protocol!r}. Use HTTP, HTTPS or TCP."
    if policy.protocol_version not in (None, "HTTP1", "HTTP2", "GRPC"):
        return f"protocolVersion is {policy.protocol_version!r}. Use HTTP1, HTTP2 or GRPC."
    if policy.protocol == "TCP" and policy.protocol_version:
        return "TCP has no protocolVersion. Remove it."
    return None


def health_check(version: str, custom: HealthCheck | None) -> Json:
    """A complete health check in Lattice's spelling. Port 0 means the target's own port."""
    check: Json = {
        "enabled": version == "HTTP1",
        "protocol": "HTTP",
        "protocolVersion": "HTTP2" if version == "HTTP2" else "HTTP1",
        "port": 0,
        "path": "/",
        "matcher": {"httpCode": "200"},
        "healthCheckIntervalSeconds": 30,
        "healthCheckTimeoutSeconds": 5,
        "healthyThresholdCount": 5,
        "unhealthyThresholdCount": 2,
    }
    given = custom.model_dump(by_alias=True, exclude_none=True) if custom else {}
    if "statusMatch" in given:
        given["matcher"] = {"httpCode": given.pop("statusMatch")}
    return check | {_HEALTH_FIELDS.get(key, key): value for key, value in given.items()}


def ip_type(service: Json) -> str:
    families = service["spec"].get("ipFamilies") or ["IPv4"]
    if len(families) > 1:
        meta = service["metadata"]
        raise unsupported(
            f"Service {meta['namespace']}/{meta['name']} is dual-stack, and a target group has "
            "one address family. Set its ipFamilyPolicy to SingleStack."
        )
    return str(families[0]).upper()


def sole_port(service: Json) -> int | None:
    """The number of a Service's single unnamed port, which answers to any number."""
    ports = service["spec"].get("ports") or []
    return int(ports[0]["port"]) if len(ports) == 1 and not ports[0].get("name") else None


def targets(
    service: Json, slices: Iterable[Json], ports: Collection[int], family: str
) -> frozenset[Target]:
    """The addresses behind the given Service ports, or behind all of them if none is given.

    Pods that are not ready count, because a readiness gate waits for Lattice to probe them.
    """
    chosen = {p.get("name") or "" for p in service["spec"].get("ports") or [] if p["port"] in ports}
    every = not ports or sole_port(service) is not None
    return frozenset(
        (address, port["port"])
        for piece in slices
        if piece["addressType"].upper() == family
        for port in piece.get("ports") or []
        if port.get("port") and (every or (port.get("name") or "") in chosen)
        for endpoint in piece.get("endpoints") or []
        if not (endpoint.get("conditions") or {}).get("terminating")
        for address in endpoint["addresses"]
    )
