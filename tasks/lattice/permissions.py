"""What a worker may do in Kubernetes, as (API group, resource, verbs)."""

from app.api import Permission
from tasks.lattice import policy_permissions as policies
from tasks.lattice.model.names import AWS_GROUP, GATEWAY_GROUP, REMOVALS_CONFIG_MAP, ROUTE_KINDS

_ROUTES = [f"{kind.lower()}s" for kind in ROUTE_KINDS]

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
    *((GATEWAY_GROUP, plural, ["get", "list", "patch"]) for plural in _ROUTES),
    *((GATEWAY_GROUP, f"{plural}/status", ["patch"]) for plural in _ROUTES),
    (AWS_GROUP, "serviceexports", ["get", "patch"]),
    (AWS_GROUP, "serviceimports", ["get", "patch"]),
    (AWS_GROUP, "targetgrouppolicies", ["list"]),
    *policies.RULES,
]

WEBHOOK_RULES = policies.WEBHOOK_RULES
PERMISSIONS = [Permission(*rule) for rule in _RULES]
PERMISSIONS.append(Permission("", "configmaps", ["patch"], REMOVALS_CONFIG_MAP))
