"""What `read` finds in Kubernetes, as the plain data that `decide` takes.

None means that the server said an object is absent. A read that fails makes no snapshot.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tasks.lattice.model.aws import TargetGroupPolicySpec
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Gateway, ParentRef, Route

Path = tuple[str, str]
"""An object's namespace and name."""


@dataclass(frozen=True)
class GatewaySnapshot:
    """A Gateway that a route names."""

    class_name: str | None
    """None if the Gateway does not exist."""
    controller: str | None
    """The controller that its class names. None if the class does not exist either."""
    ours: Gateway | None
    """The Gateway itself, if that controller is this one."""


@dataclass(frozen=True)
class ParentsSnapshot:
    """What decides which Gateways accept a route."""

    gateways: Mapping[Path, GatewaySnapshot]
    namespace_labels: Mapping[str, str]
    """Those of the route's namespace. They are read only if a listener selects by them."""


@dataclass(frozen=True)
class BackendsSnapshot:
    """What a route's backendRefs point at. What was not needed, and so not read, has no key."""

    grants: Mapping[str, Sequence[Json]]
    """The ReferenceGrants of each namespace."""
    objects: Mapping[tuple[str, Path], Json | None]
    """Services and ServiceImports, by kind and path."""
    policies: Mapping[Path, TargetGroupPolicySpec | None]
    """The TargetGroupPolicy in force for each Service."""
    slices: Mapping[Path, Sequence[Json]]
    """The EndpointSlices of each Service."""
    tls_policies: Mapping[str, Sequence[Json]]
    """The BackendTLSPolicies of each namespace."""


@dataclass(frozen=True)
class ExportSnapshot:
    """The Service that a ServiceExport offers, with its policies and EndpointSlices."""

    service: Json | None
    policy: TargetGroupPolicySpec | None = None
    """The export's own TargetGroupPolicy."""
    health_policy: TargetGroupPolicySpec | None = None
    """The one that gives the health check: the export's, or else the Service's."""
    slices: Sequence[Json] = ()


@dataclass(frozen=True)
class EndpointsSnapshot:
    """A Service and its EndpointSlices."""

    service: Json
    slices: Sequence[Json]


@dataclass(frozen=True)
class ChildrenSnapshot:
    """The routes that name a Gateway."""

    references: Sequence[tuple[Route, ParentRef]]
    routes_in_cluster: int
