"""Derive target groups from a Service, its EndpointSlices and its TargetGroupPolicy."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from app.api import Key
from tasks.lattice.decide.bounds import check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.aws import HealthCheck, ServiceExport, TargetGroupPolicySpec
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.desired import Group, Json, Refusal, Target, unsupported
from tasks.lattice.model.snapshots import EndpointsSnapshot, ExportSnapshot, Path

_BY_ROUTE_TYPE = {"HTTP": ("HTTP", "HTTP1"), "GRPC": ("HTTP", "GRPC"), "TLS": ("TCP", "")}
_HEALTH_FIELDS = {
    "intervalSeconds": "healthCheckIntervalSeconds",
    "timeoutSeconds": "healthCheckTimeoutSeconds",
}


def route_group(
    owner: Key, endpoints: EndpointsSnapshot, port: int | None, policy: TargetGroupPolicySpec | None
) -> Group:
    """Return the target group for one port of a route's Service."""
    meta = endpoints.service["metadata"]
    namespace, name = meta["namespace"], meta["name"]
    protocol, version, check = route_group_config(owner.kind, (namespace, name), policy)
    empty = Group(owner, namespace, name, port, 80, protocol, version, "", check, frozenset())
    return _filled(empty, endpoints.service, endpoints.slices, [port] if port else [])


def route_group_config(
    kind: str, service: Path, policy: TargetGroupPolicySpec | None
) -> tuple[str, str, Json]:
    """Return the protocol, its version and the health check. Raises Refusal for a bad policy."""
    namespace, name = service
    protocol, version = _protocols(policy)
    if kind == "TLSRoute":
        protocol, version = "TCP", ""
    elif protocol == "TCP":
        raise unsupported(
            f"The TargetGroupPolicy of Service {namespace}/{name} asks for TCP, which only a "
            "TLSRoute can use. Set its protocol to HTTP or HTTPS."
        )
    elif kind == "GRPCRoute":
        version = "GRPC"
    return protocol, version, _checked_health(version, policy)


def export_groups(export: ServiceExport, snapshot: ExportSnapshot) -> list[Group]:
    """Return one group per exported port, or a single one on port 80 when none is listed."""
    meta = export.metadata
    if (service := snapshot.service) is None:
        name = exported_service(meta.name, meta.annotations)
        raise Refusal(
            "ServiceNotFound", f"Service {meta.namespace}/{name} does not exist. Create it."
        )
    owner = names.owner_key(names.EXPORT, meta.namespace, meta.name)

    def group(port: int, route_type: str, served: Collection[int]) -> Group:
        protocol, version, check = export_group_config(route_type, snapshot)
        empty = Group(
            owner, meta.namespace, meta.name, None, port, protocol, version, "", check, frozenset()
        )
        empty = replace(empty, is_listed=bool(export.spec.exported_ports))
        return _filled(empty, service, snapshot.slices, served)

    groups = list(dict.fromkeys(group(*port) for port in export_ports(export)))
    check_group_tags(names.user_tags(meta.annotations), groups[0])
    return groups


def export_ports(export: ServiceExport) -> list[tuple[int, str, list[int]]]:
    """Return each group's port and route type, and the Service ports that it serves."""
    listed = [(p.port, str(p.route_type), [p.port]) for p in export.spec.exported_ports]
    return listed or [(80, "HTTP", annotated_ports(export.metadata.annotations))]


def export_group_config(route_type: str, snapshot: ExportSnapshot) -> tuple[str, str, Json]:
    """Return the protocol, its version and the health check. Raises Refusal for a bad policy."""
    protocol, version = _protocols(snapshot.policy, route_type)
    return protocol, version, _checked_health(version, snapshot.health_policy)


def is_federated(annotations: dict[str, str]) -> bool:
    return annotations.get(names.FEDERATION) == "amazon-vpc-lattice"


def is_offered(export: Metadata) -> bool:
    """Whether an export is to have groups. A mistyped annotation is no order to withdraw them."""
    is_held = names.finalizer(names.EXPORT) in export.finalizers
    is_mistyped = is_held and names.FEDERATION in export.annotations
    return (is_federated(export.annotations) or is_mistyped) and not export.deletion_timestamp


def check_group_tags(user_tags: dict[str, str], group: Group) -> None:
    # Every group also gets ManagedBy. A route's gets ServicePort, and an export's Superseded.
    check_tags(user_tags, len(group.tags(cluster="")) + 2, "a target group")


def _filled(group: Group, service: Json, slices: Sequence[Json], ports: Collection[int]) -> Group:
    """Give the group the first of the Service's families that has endpoints, and its targets."""
    families = [family.upper() for family in service["spec"].get("ipFamilies") or ["IPv4"]]
    each = [replace(group, ip_type=f, targets=targets(service, slices, ports, f)) for f in families]
    first, *others = [found for found in each if found.targets] or each
    chosen = _only_ready(first, slices)
    return replace(chosen, alternative=_only_ready(others[0], slices)) if others else chosen


def _only_ready(group: Group, slices: Sequence[Json]) -> Group:
    """Without probes, Lattice would send a pod that is not ready its share."""
    if group.health_check["enabled"] or not (waiting := unready(group.targets, slices)):
        return group
    ready = group.targets.difference(waiting)
    return replace(group, targets=ready, unready=tuple(waiting.items()))


def unready(found: Iterable[Target], slices: Sequence[Json]) -> dict[Target, str]:
    """Return those of the targets that are not ready, each with its pod's name if it has one."""
    pods = {
        address: (endpoint.get("targetRef") or {}).get("name", "")
        for endpoint_slice in slices
        for endpoint in endpoint_slice.get("endpoints") or []
        if (state := endpoint.get("conditions") or {}).get("ready") is False
        and not state.get("terminating")
        for address in endpoint["addresses"]
    }
    return {target: pods[target[0]] for target in found if target[0] in pods}


def unnamed_ports(export: ServiceExport, snapshot: ExportSnapshot) -> Refusal | None:
    """Refuse an export whose one group would mix several ports that it does not name."""
    ports = {port["port"] for port in (snapshot.service or {}).get("spec", {}).get("ports") or []}
    if len(ports) < 2 or export.spec.exported_ports or annotated_ports(export.metadata.annotations):
        return None
    return unsupported(
        f"The Service has ports {', '.join(map(str, sorted(ports)))}, and an import of one would "
        "reach them all. List those to offer in spec.exportedPorts."
    )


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


def _protocols(policy: TargetGroupPolicySpec | None, route_type: str = "HTTP") -> tuple[str, str]:
    """What the policy sets wins, except that TLS can be passed through only to a TCP group."""
    protocol, version = _BY_ROUTE_TYPE[route_type]
    if policy is None:
        return protocol, version
    if problem := policy_problem(policy):
        target = policy.target_ref
        raise unsupported(f"The TargetGroupPolicy of {target.kind} {target.name}: {problem}")
    if "TCP" in (protocol, policy.protocol):
        return "TCP", ""
    return policy.protocol or protocol, policy.protocol_version or version


def policy_problem(policy: TargetGroupPolicySpec) -> str | None:
    if policy.protocol not in (None, "HTTP", "HTTPS", "TCP"):
        return f"protocol is {policy.protocol!r}. Use HTTP, HTTPS or TCP."
    if policy.protocol_version not in (None, "HTTP1", "HTTP2", "GRPC"):
        return f"protocolVersion is {policy.protocol_version!r}. Use HTTP1, HTTP2 or GRPC."
    if policy.protocol == "TCP" and policy.protocol_version:
        return "TCP has no protocolVersion. Remove it."
    return None


def check_probe(policy: TargetGroupPolicySpec, reason: str = "UnsupportedValue") -> None:
    """Refuse a health check that Lattice would. One that is turned off is never sent."""
    probe, target = policy.health_check, policy.target_ref
    if probe and probe.enabled is not False:
        where = f"In the TargetGroupPolicy of {target.kind} {target.name}, healthCheck"
        check_text("HealthCheckPath", probe.path or "", f"{where}.path", reason)
        check_text("HttpCodeMatcher", probe.status_match or "", f"{where}.statusMatch", reason)


def _checked_health(version: str, policy: TargetGroupPolicySpec | None) -> Json:
    check = health_check(version, policy.health_check if policy else None)
    if policy and check["enabled"]:
        check_probe(policy)
    return check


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
    check |= {_HEALTH_FIELDS.get(key, key): value for key, value in given.items()}
    unused = ("path", "matcher", "protocolVersion") if check["protocol"] == "TCP" else ()
    return {key: value for key, value in check.items() if key not in unused}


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
        for endpoint_slice in slices
        if endpoint_slice["addressType"].upper() == family
        for port in endpoint_slice.get("ports") or []
        if port.get("port") and (every or (port.get("name") or "") in chosen)
        for endpoint in endpoint_slice.get("endpoints") or []
        if not (endpoint.get("conditions") or {}).get("terminating")
        for address in endpoint["addresses"]
    )
