"""What a worker may do in Kubernetes, as (API group, resource, verbs)."""

from app.api import Permission
from tasks.lattice.model.names import AWS_GROUP, GATEWAY_GROUP, REMOVALS_CONFIG_MAP, ROUTE_KINDS

_ROUTES = [f"{kind.lower()}s" for kind in ROUTE_KINDS]
_WITH_FINALIZERS = ("iamauthpolicies", "accesslogpolicies", "vpcassociationpolicies")

_RULES: list[tuple[str, str, list[str]]] = [
    ("", "events", ["get", "create", "patch"]),
    ("", "namespaces", ["get"]),
    ("", "services", ["get", "list", "patch"]),
    ("discovery.k8s.io", "endpointslices", ["list"]),
    (GATEWAY_GROUP, "gatewayclasses", ["get"]),
    (GATEWAY_GROUP, "gatewayclasses/status", ["patch"]),
    (GATEWAY_GROUP, "gateways", ["get", "patch"]),
    (GATEWAY_GROUP, "gateways/status", ["patch"]),
    (GATEWAY_GROUP, "referencegrants", ["list"]),
    (GATEWAY_GROUP, "backendtlspolicies", ["list"]),
    *((GATEWAY_GROUP, plural, ["get", "list", "patch"]) for plural in _ROUTES),
    *((GATEWAY_GROUP, f"{plural}/status", ["patch"]) for plural in _ROUTES),
    (AWS_GROUP, "serviceexports", ["get", "patch"]),
    (AWS_GROUP, "serviceimports", ["get", "patch"]),
    (AWS_GROUP, "targetgrouppolicies", ["list"]),
    # Policies, networks, DNS records and readiness gates
    ("", "pods", ["get", "list"]),
    ("", "pods/status", ["patch"]),
    ("discovery.k8s.io", "endpointslices", ["get"]),
    ("externaldns.k8s.io", "dnsendpoints", ["get", "create", "patch", "delete"]),
    (GATEWAY_GROUP, "gateways", ["list"]),
    *((AWS_GROUP, plural, ["get", "list", "patch"]) for plural in _WITH_FINALIZERS),
    *((AWS_GROUP, f"{plural}/status", ["patch"]) for plural in _WITH_FINALIZERS),
    (AWS_GROUP, "servicenetworks", ["get", "patch"]),
    (AWS_GROUP, "servicenetworks/status", ["patch"]),
    (AWS_GROUP, "targetgrouppolicies", ["get"]),
    (AWS_GROUP, "targetgrouppolicies/status", ["patch"]),
]


WEBHOOK_RULES: list[tuple[str, str, list[str]]] = [
    ("", "namespaces", ["get"]),
    ("", "services", ["list"]),
    (GATEWAY_GROUP, "gatewayclasses", ["get"]),
    (GATEWAY_GROUP, "gateways", ["get"]),
    (GATEWAY_GROUP, "grpcroutes", ["list"]),
    (GATEWAY_GROUP, "httproutes", ["list"]),
    (GATEWAY_GROUP, "referencegrants", ["list"]),
    (AWS_GROUP, "serviceexports", ["list"]),
]

PERMISSIONS = [Permission(*rule) for rule in _RULES]
PERMISSIONS.append(Permission("", "configmaps", ["patch"], REMOVALS_CONFIG_MAP))
