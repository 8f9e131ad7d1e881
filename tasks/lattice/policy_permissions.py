"""What this package needs in Kubernetes, as (API group, resource, verbs)."""

from tasks.lattice.model.names import AWS_GROUP, GATEWAY_GROUP

_WITH_FINALIZERS = ("iamauthpolicies", "accesslogpolicies", "vpcassociationpolicies")

RULES: list[tuple[str, str, list[str]]] = [
    ("", "pods", ["get"]),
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
"""For a worker, beyond what routes need."""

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
