"""Names, tags and annotations, spelled as the AWS Gateway API controller spells them.

Live resources are found by these, so none of them may ever change.
"""

import hashlib
import re
import string
from collections.abc import Mapping

from app.api import Key, Kind

AWS_GROUP = "application-networking.k8s.aws"
AWS_API = f"{AWS_GROUP}/v1alpha1"
GATEWAY_GROUP = "gateway.networking.k8s.io"
GATEWAY_API = f"{GATEWAY_GROUP}/v1"
PREFIX = f"{AWS_GROUP}/"

CONTROLLER_NAME = PREFIX + "gateway-api-controller"
OLD_CONTROLLER_LEASE = "amazon-vpc-lattice.io"
REMOVALS_CONFIG_MAP = "reconfleet-lattice-removals"

# Annotations
ASSIGNED_DOMAIN = PREFIX + "lattice-assigned-domain-name"
SERVICE_ARN = PREFIX + "lattice-service-arn"
NAME_OVERRIDE = PREFIX + "service-name-override"
TAKEOVER = PREFIX + "allow-takeover-from"
STANDALONE = PREFIX + "standalone"
USER_TAGS = PREFIX + "tags"
CERTIFICATE_ARN = PREFIX + "certificate-arn"
FEDERATION = PREFIX + "federation"
EXPORTED_PORTS = PREFIX + "port"
EXPORTED_SERVICE = PREFIX + "service-name"
IMPORT_NAME = PREFIX + "export-name"
IMPORT_VPC = PREFIX + "aws-vpc"
IMPORT_CLUSTER = PREFIX + "aws-eks-cluster-name"
IMPORT_ARN = PREFIX + "target-group-arn"
RENAMED_FROM = "reconfleet.io/renamed-from"
UPGRADED = "reconfleet.io/upgraded-service"
EXPORTED_BY = "reconfleet.io/exported-by"
WRITTEN_ON_ROUTES = (SERVICE_ARN, ASSIGNED_DOMAIN, UPGRADED)

# Tags
MANAGED_BY = PREFIX + "ManagedBy"
ROUTE_NAME = PREFIX + "RouteName"
ROUTE_NAMESPACE = PREFIX + "RouteNamespace"
ROUTE_TYPE = PREFIX + "RouteType"
CLUSTER_NAME = PREFIX + "ClusterName"
SERVICE_NAME = PREFIX + "ServiceName"
SERVICE_NAMESPACE = PREFIX + "ServiceNamespace"
SERVICE_PORT = PREFIX + "ServicePort"
LISTED_PORT = PREFIX + "ListedPort"
SUPERSEDED = PREFIX + "Superseded"
SOURCE_TYPE = PREFIX + "SourceTypeKey"
PROTOCOL_VERSION = PREFIX + "ProtocolVersion"
REVISION = PREFIX + "Revision"
TIMEOUTS = PREFIX + "Timeouts"
KEPT = PREFIX + "Kept"

ROUTE_TYPES = {"HTTPRoute": "http", "GRPCRoute": "grpc", "TLSRoute": "tls"}
ROUTE_KINDS = tuple(ROUTE_TYPES)
EXPORT = "ServiceExport"

_TAG_TEXT = re.compile(r"[\w .:/=+\-@]*")
_SERVICE_NAME = re.compile(r"(?!svc-)(?=.{3,40}\Z)[a-z0-9]+(-[a-z0-9]+)*")


def owner_key(kind: str, namespace: str, name: str) -> Key:
    """Return the key of the object that an AWS resource exists for.

    Record names and messages spell it as `Key.label`, which the first release stored.
    """
    return Kind.of(api_version_of(kind), kind).key(namespace, name)


def api_version_of(kind: str) -> str:
    """Return the API version of a route, or of one of the AWS controller's own kinds."""
    return GATEWAY_API if kind in ROUTE_KINDS else AWS_API


def finalizer(kind: str) -> str:
    return f"{kind.lower()}.k8s.aws/resources"


def cut(text: str, length: int) -> str:
    return text[:length].strip("-")


def service_name(route: Key) -> str:
    return f"{cut(route.name, 20)}-{cut(route.namespace, 18)}"


def asked_name(route: Key, annotations: Mapping[str, str]) -> str:
    return annotations.get(NAME_OVERRIDE) or service_name(route)


def is_service_name(name: str) -> bool:
    return _SERVICE_NAME.fullmatch(name) is not None


def listener_name(route: Key, port: int, protocol: str) -> str:
    scheme = "tls" if protocol == "TLS_PASSTHROUGH" else protocol.lower()
    name = _legal(f"{service_name(route)}-{port}-{scheme}")
    return f"k8s-{name}" if name.startswith("listener-") else name


def group_name(namespace: str, service: str, *identity: object) -> str:
    """Name a target group. Equal arguments give one name, so a repeat cannot make a twin."""
    digest = hashlib.sha256("\0".join(map(str, (namespace, service, *identity))).encode()).digest()
    letters = "".join(string.ascii_lowercase[byte % 26] for byte in digest[:10])
    return _legal(f"k8s-{cut(namespace, 55)}-{cut(service, 55)}-{letters}")


def dns_endpoint_name(route: str) -> str:
    return f"{route[:249].rstrip('.-')}-dns"


def _legal(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name)


def route_tags(route: Key) -> dict[str, str]:
    """The tags that tie a Lattice service to its route."""
    return {
        ROUTE_NAME: route.name,
        ROUTE_NAMESPACE: route.namespace,
        ROUTE_TYPE: ROUTE_TYPES[route.kind],
    }


def service_owner(tags: Mapping[str, str]) -> Key | None:
    """The route that a service's tags name, or None when they are incomplete."""
    kind = next((k for k, short in ROUTE_TYPES.items() if short == tags.get(ROUTE_TYPE)), None)
    return _owner(kind, tags.get(ROUTE_NAMESPACE), tags.get(ROUTE_NAME))


def group_owner(tags: Mapping[str, str]) -> Key | None:
    """The route or export that a target group's tags name, or None when they are incomplete."""
    kind, namespace, service = map(tags.get, (SOURCE_TYPE, SERVICE_NAMESPACE, SERVICE_NAME))
    if kind == EXPORT:
        return _owner(kind, namespace, service)
    if kind in ROUTE_TYPES and namespace and service:
        return _owner(kind, tags.get(ROUTE_NAMESPACE), tags.get(ROUTE_NAME))
    return None


def _owner(kind: str | None, namespace: str | None, name: str | None) -> Key | None:
    return owner_key(kind, namespace, name) if kind and namespace and name else None


def is_reserved(key: str) -> bool:
    return key.startswith(PREFIX) or key.lower().startswith("aws:")


def user_tags(annotations: Mapping[str, str]) -> dict[str, str]:
    """Read the `tags` annotation, leaving out pairs that AWS would refuse or that we reserve."""
    tags: dict[str, str] = {}
    for pair in annotations.get(USER_TAGS, "").split(","):
        key, equals, value = (part.strip() for part in pair.partition("="))
        legal = 0 < len(key) <= 128 and len(value) <= 256 and _TAG_TEXT.fullmatch(key + value)
        if equals and legal and not is_reserved(key):
            tags[key] = value
    return tags


def is_id(text: str) -> bool:
    """Whether the text is the id of a service or a service network."""
    return re.fullmatch(r"(sn|svc)-[0-9a-z]{17}", text) is not None
