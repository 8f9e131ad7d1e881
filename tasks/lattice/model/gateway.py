"""The parts of the Gateway API that decide what Lattice should hold."""

from typing import Any, Self

from pydantic import Field, ValidationError

from app.api import Key
from tasks.lattice.model.base import KubeModel, KubeObject, LabelSelector, malformed
from tasks.lattice.model.names import CONTROLLER_NAME, GATEWAY_GROUP, finalizer, owner_key


class RouteKind(KubeModel):
    group: str = GATEWAY_GROUP
    kind: str


class AllowedNamespaces(KubeModel):
    source: str = Field("Same", alias="from")
    selector: LabelSelector | None = None


class AllowedRoutes(KubeModel):
    kinds: list[RouteKind] = Field(default_factory=list)
    namespaces: AllowedNamespaces = Field(default_factory=AllowedNamespaces)


class ListenerTls(KubeModel):
    mode: str = "Terminate"
    options: dict[str, str] = Field(default_factory=dict)
    certificate_refs: list[dict[str, Any]] = Field(default_factory=list)


class GatewayListener(KubeModel):
    name: str
    port: int
    protocol: str
    hostname: str | None = None
    tls: ListenerTls = Field(default_factory=ListenerTls)
    allowed_routes: AllowedRoutes = Field(default_factory=AllowedRoutes)


class ClientChecks(KubeModel):
    validation: dict[str, Any] | None = None


class PortChecks(KubeModel):
    port: int
    tls: ClientChecks = Field(default_factory=ClientChecks)


class FrontendTls(KubeModel):
    default: ClientChecks = Field(default_factory=ClientChecks)
    per_port: list[PortChecks] = Field(default_factory=list)

    def validates(self, port: int) -> bool:
        """Whether HTTPS listeners on the port are to ask clients for certificates."""
        checks = next((each.tls for each in self.per_port if each.port == port), self.default)
        return checks.validation is not None


class BackendTls(KubeModel):
    client_certificate_ref: dict[str, Any] | None = None


class GatewayTls(KubeModel):
    frontend: FrontendTls = Field(default_factory=FrontendTls)
    backend: BackendTls = Field(default_factory=BackendTls)


class Infrastructure(KubeModel):
    parameters_ref: dict[str, Any] | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class ListenerSetNamespaces(KubeModel):
    source: str = Field("None", alias="from")


class AllowedListeners(KubeModel):
    namespaces: ListenerSetNamespaces = Field(default_factory=ListenerSetNamespaces)


class GatewaySpec(KubeModel):
    gateway_class_name: str
    listeners: list[GatewayListener] = Field(default_factory=list)
    addresses: list[dict[str, Any]] = Field(default_factory=list)
    allowed_listeners: AllowedListeners = Field(default_factory=AllowedListeners)
    infrastructure: Infrastructure = Field(default_factory=Infrastructure)
    tls: GatewayTls = Field(default_factory=GatewayTls)


class Gateway(KubeObject):
    spec: GatewaySpec
    class_has_parameters: bool = False
    """Whether its GatewayClass has a parametersRef."""


class ParentRef(KubeModel):
    group: str = GATEWAY_GROUP
    kind: str = "Gateway"
    namespace: str | None = None
    name: str
    section_name: str | None = None
    port: int | None = None

    @property
    def is_gateway(self) -> bool:
        return (self.group, self.kind) == (GATEWAY_GROUP, "Gateway")


class BackendRef(KubeModel):
    group: str = ""
    kind: str = "Service"
    namespace: str | None = None
    name: str
    port: int | None = None
    weight: int = Field(1, ge=0)
    filters: list[dict[str, Any]] = Field(default_factory=list)


class PathMatch(KubeModel):
    type: str = "PathPrefix"
    value: str = "/"


class HeaderMatch(KubeModel):
    type: str = "Exact"
    name: str
    value: str


class GrpcMethod(KubeModel):
    type: str = "Exact"
    service: str | None = None
    method: str | None = None


class RouteMatch(KubeModel):
    path: PathMatch = Field(default_factory=PathMatch)
    method: str | GrpcMethod | None = None
    headers: list[HeaderMatch] = Field(default_factory=list)
    query_params: list[dict[str, Any]] = Field(default_factory=list)


class RouteRule(KubeModel):
    matches: list[RouteMatch] = Field(default_factory=list)
    backend_refs: list[BackendRef] = Field(default_factory=list)
    filters: list[dict[str, Any]] = Field(default_factory=list)
    timeouts: dict[str, Any] = Field(default_factory=dict)
    retry: dict[str, Any] | None = None
    session_persistence: dict[str, Any] | None = None


class RouteSpec(KubeModel):
    parent_refs: list[ParentRef] = Field(default_factory=list)
    hostnames: list[str] = Field(default_factory=list)
    rules: list[RouteRule] = Field(default_factory=list)


class ParentStatus(KubeModel):
    parent_ref: ParentRef
    controller_name: str = ""
    conditions: list[dict[str, Any]] = Field(default_factory=list)

    def reason(self, type_: str) -> str | None:
        """Return the reason of the condition of this type, if there is one."""
        return next((c.get("reason") for c in self.conditions if c.get("type") == type_), None)


class RouteStatus(KubeModel):
    parents: list[ParentStatus] = Field(default_factory=list)


class Route(KubeObject):
    """An HTTPRoute, GRPCRoute or TLSRoute."""

    spec: RouteSpec = Field(default_factory=RouteSpec)
    status: RouteStatus = Field(default_factory=RouteStatus)
    rules_error: str | None = None
    """Why the rules could not be read."""

    @classmethod
    def parse_leniently(cls, found: dict[str, Any]) -> Self:
        """Parse a route. If its rules are malformed, leave them out and set `rules_error`.

        A loose CRD can let such rules through, and the route must still get status and be
        deletable.
        """
        try:
            return cls.model_validate(found | {"rulesError": None})
        except ValidationError as error:
            return cls.without_rules(found | {"rulesError": malformed(error)})

    @classmethod
    def without_rules(cls, found: dict[str, Any]) -> Self:
        return cls.model_validate(found | {"spec": (found.get("spec") or {}) | {"rules": []}})

    @property
    def owner(self) -> Key:
        return owner_key(self.kind, self.metadata.namespace, self.metadata.name)

    @property
    def has_finalizer(self) -> bool:
        return finalizer(self.kind) in self.metadata.finalizers

    @property
    def gateway_refs(self) -> list[ParentRef]:
        return [ref for ref in dict.fromkeys(self.spec.parent_refs) if ref.is_gateway]

    def gateway_path(self, ref: ParentRef) -> tuple[str, str]:
        return ref.namespace or self.metadata.namespace, ref.name

    @property
    def our_status(self) -> list[ParentStatus]:
        return [found for found in self.status.parents if found.controller_name == CONTROLLER_NAME]

    @property
    def dropped_refs(self) -> list[ParentRef]:
        """The parentRefs that our status records, and that the spec no longer has."""
        return [e.parent_ref for e in self.our_status if e.parent_ref not in self.gateway_refs]

    @property
    def backend_refs(self) -> list[BackendRef]:
        return [ref for rule in self.spec.rules for ref in rule.backend_refs]


def is_our_entry(entry: dict[str, Any]) -> bool:
    """Whether this controller wrote an entry of a route's `status.parents`."""
    return entry.get("controllerName") == CONTROLLER_NAME
