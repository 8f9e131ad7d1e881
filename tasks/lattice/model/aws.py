"""TargetGroupPolicy, ServiceExport and ServiceImport. Their CRDs are generated from here."""

from typing import Literal

from pydantic import Field

from tasks.lattice.model.base import KubeModel, KubeObject


class TargetRef(KubeModel):
    """The object that a policy applies to. It must be in the policy's namespace."""

    group: str
    kind: str
    name: str
    namespace: str | None = None


class HealthCheck(KubeModel):
    """How Lattice probes the targets. What is left out keeps its default."""

    enabled: bool | None = None
    interval_seconds: int | None = Field(None, ge=5, le=300)
    timeout_seconds: int | None = Field(None, ge=1, le=120)
    healthy_threshold_count: int | None = Field(None, ge=2, le=10)
    unhealthy_threshold_count: int | None = Field(None, ge=2, le=10)
    status_match: str | None = None
    path: str | None = None
    port: int | None = Field(None, ge=1, le=65535)
    protocol: Literal["HTTP", "HTTPS", "TCP"] | None = None
    protocol_version: Literal["HTTP1", "HTTP2"] | None = None


class TargetGroupPolicySpec(KubeModel):
    """Sets the protocol and health check of the target groups of a Service or ServiceExport."""

    target_ref: TargetRef
    protocol: str | None = Field(None, description="HTTP, HTTPS or TCP.")
    protocol_version: str | None = Field(None, description="HTTP1, HTTP2 or GRPC. Not with TCP.")
    health_check: HealthCheck | None = None


class TargetGroupPolicy(KubeObject):
    spec: TargetGroupPolicySpec


class ExportedPort(KubeModel):
    port: int = Field(ge=1, le=65535)
    route_type: Literal["HTTP", "GRPC", "TLS"]


class ServiceExportSpec(KubeModel):
    """Offers a Service to routes in other clusters, as one target group per port."""

    exported_ports: list[ExportedPort] = Field(default_factory=list)


class ServiceExport(KubeObject):
    spec: ServiceExportSpec = Field(default_factory=ServiceExportSpec)


class ImportedPort(KubeModel):
    port: int
    name: str | None = None
    protocol: str | None = None
    app_protocol: str | None = None


class ServiceImportSpec(KubeModel):
    """Lets a route send to a Service that some cluster has exported."""

    type: Literal["ClusterSetIP", "Headless"]
    ports: list[ImportedPort]
