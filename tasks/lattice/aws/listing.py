"""List an account's services, target groups, networks and certificates, with their tags.

AWS's models leave every member of these summaries optional, so none is taken for granted.
"""

from collections.abc import Callable, Sequence
from functools import partial

from app.api import Key
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, tolerating
from tasks.lattice.aws.sdk import TAGGING
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Target

SERVICES = "services"
GROUPS = "groups"
NETWORKS = "networks"
CERTIFICATES = "certificates"
UNUSABLE_CERTIFICATES = "unusable-certificates"
TAGGED = (SERVICES, GROUPS)

_OTHER_KEY_TYPES = [
    "RSA_1024",
    "RSA_3072",
    "RSA_4096",
    "EC_prime256v1",
    "EC_secp384r1",
    "EC_secp521r1",
]
_EVERY_KEY_TYPE: Json = {"Includes": {"keyTypes": ["RSA_2048", *_OTHER_KEY_TYPES]}}
# ACM lists each of these kinds only when asked. It has no key for an ACME certificate, and Lattice
# is not documented to take one from an N2 root.
_UNUSABLE: list[Json] = [
    {"Includes": {"keyTypes": _OTHER_KEY_TYPES}},
    _EVERY_KEY_TYPE | {"CertificateKeyPairOrigins": ["ACME"]},
    _EVERY_KEY_TYPE | {"RootHierarchyTypes": ["N2_AMAZON_MANAGED", "N2_SFG2_AMAZON_MANAGED"]},
]
UNKNOWN = "UNKNOWN"
"""The status of a resource for which AWS gave none."""

_DEFAULT_PORT = 80
_GROUP_FIELDS = ("port", "protocol", "ipAddressType", "vpcIdentifier")


def named(name: str) -> str:
    return f"name:{name}"


def owned(cluster: str, owner: Key) -> str:
    """`cluster` is a service's ManagedBy tag, or a target group's ClusterName."""
    return f"owner:{cluster}:{owner.label}"


def exported(namespace: str, name: str) -> str:
    return f"export:{namespace}/{name}"


def index_keys(kind: str, entry: Json) -> list[str]:
    """The keys under which an entry can be looked up."""
    if kind in (CERTIFICATES, UNUSABLE_CERTIFICATES):
        return [named(domain) for domain in entry["domains"]]
    keys = [named(entry["name"])]
    tags = entry.get("tags", {})
    if kind == NETWORKS:
        keys.append(named(entry["id"]))
    elif kind == SERVICES and (owner := names.service_owner(tags)):
        keys.append(owned(tags.get(names.MANAGED_BY, ""), owner))
    elif kind == GROUPS and (owner := names.group_owner(tags)):
        keys.append(owned(tags.get(names.CLUSTER_NAME, ""), owner))
        if owner.kind == names.EXPORT:
            keys.append(exported(owner.namespace, owner.name))
    return keys


def service_entry(service: Json) -> Json:
    return _common(service) | {
        "customDomainName": service.get("customDomainName"),
        "domainName": service.get("dnsEntry", {}).get("domainName"),
    }


def group_entry(group: Json) -> Json:
    config = group.get("config", group)
    return (
        _common(group)
        | {key: config.get(key) for key in _GROUP_FIELDS}
        | {"serviceArns": group.get("serviceArns", [])}
    )


def _common(item: Json) -> Json:
    """A status other than ACTIVE has the resource read again before anything relies on it."""
    known = {"status": item.get("status", UNKNOWN), "createdAt": item.get("createdAt", 0)}
    return _identity(item.get("arn", ""), item.get("id"), item.get("name")) | known


def _identity(arn: str, id_: str | None, name: str | None) -> Json:
    id_ = id_ or arn.rpartition("/")[2]
    return {"id": id_, "arn": arn, "name": name or id_}


def _addressable(aws: Aws, operation: str, **params: str) -> list[Json]:
    """A listing, less the items with no ARN, whose owner cannot be told."""
    return [item for item in aws.items(operation, **params) if "arn" in item]


def _services(aws: Aws) -> list[Json]:
    return [service_entry(item) for item in _addressable(aws, "ListServices")]


def _groups(aws: Aws) -> list[Json]:
    # Every VPC's groups, because an import may name an export from any of them.
    items = _addressable(aws, "ListTargetGroups", targetGroupType="IP")
    return [group_entry(item) for item in items]


def _networks(aws: Aws) -> list[Json]:
    """The account's networks, and those shared with it that the cluster's VPC has joined."""
    found = {
        item["arn"]: _identity(item["arn"], item.get("id"), item.get("name"))
        for item in _addressable(aws, "ListServiceNetworks")
    }
    vpc = aws.settings.cluster_vpc_id
    for item in aws.items("ListServiceNetworkVpcAssociations", vpcIdentifier=vpc):
        if item.get("status") == "ACTIVE" and (arn := item.get("serviceNetworkArn")):
            shared = _identity(arn, item.get("serviceNetworkId"), item.get("serviceNetworkName"))
            found.setdefault(arn, shared)
    return list(found.values())


def _certificates(aws: Aws, filters: Json) -> list[Json]:
    """ACM filters by key type, because a summary need not state its own."""
    query = {"CertificateStatuses": ["ISSUED"], **filters}
    found: list[Json] = []
    more: Json = {}
    while True:
        page = aws.call("ListCertificates", api="acm", MaxItems=1000, **query, **more)
        items = page.get("CertificateSummaryList", [])
        found += [_certificate_entry(item) for item in items if "CertificateArn" in item]
        if not page.get("NextToken"):
            return found
        more = {"NextToken": page["NextToken"]}


def _certificate_entry(item: Json) -> Json:
    domains = (item.get("DomainName"), *item.get("SubjectAlternativeNameSummaries", []))
    return {
        "arn": item["CertificateArn"],
        "domains": sorted({domain.lower() for domain in domains if domain}),
        "issued": item.get("IssuedAt") or item.get("ImportedAt") or item.get("CreatedAt") or 0,
    }


LISTERS: dict[str, Callable[[Aws], list[Json]]] = {
    SERVICES: _services,
    GROUPS: _groups,
    NETWORKS: _networks,
    CERTIFICATES: partial(_certificates, filters={"Includes": {"keyTypes": ["RSA_2048"]}}),
    UNUSABLE_CERTIFICATES: lambda aws: [c for kind in _UNUSABLE for c in _certificates(aws, kind)],
}


def list_targets(aws: Aws, group: Json) -> list[Json]:
    """Return the id, port and status of each target. One with no port is on its group's."""
    return [
        {
            "id": item["id"],
            "port": item.get("port") or group["port"] or _DEFAULT_PORT,
            "status": item.get("status", UNKNOWN),
        }
        for item in aws.items("ListTargets", targetGroupIdentifier=group["id"])
        if "id" in item
    ]


def registered(listed: Sequence[Json]) -> frozenset[Target]:
    """The listed targets, less those that are draining."""
    return frozenset((t["id"], t["port"]) for t in listed if t["status"] != "DRAINING")


def association_entry(item: Json) -> Json:
    """Describe a network's association with a service or a VPC. An unknown id or ARN is None."""
    network_id = item.get("serviceNetworkId") or _id_in(item.get("serviceNetworkArn"))
    return {
        "id": item.get("id") or _id_in(item.get("arn")),
        "arn": item.get("arn"),
        "status": item.get("status", UNKNOWN),
        "serviceNetworkId": network_id,
        "serviceNetworkName": item.get("serviceNetworkName") or network_id,
    }


def _id_in(arn: str | None) -> str | None:
    return arn.rpartition("/")[2] if arn else None


def read_tags(aws: Aws, arn: str) -> dict[str, str]:
    """A resource's tags as they are now."""
    return dict(aws.call("ListTagsForResource", resourceArn=arn).get("tags", {}))


def read_many_tags(aws: Aws, arns: Sequence[str]) -> dict[str, dict[str, str]]:
    """The tags of up to 100 resources. One that has gone is left out.

    The Tagging API lags and omits what was never tagged, so Lattice is asked about the rest.
    """
    found = _search_tags(aws, arns) if len(arns) > 1 else {}
    for arn in arns:
        if arn in found:
            continue
        if arn.split(":")[4] != aws.account:
            found[arn] = {}  # Shared by another account, whose tags AWS does not show us.
            continue
        # A denial is raised: taking our own for untagged would let cleanup pass it by.
        with tolerating(NOT_FOUND):
            found[arn] = read_tags(aws, arn)
    return found


def _search_tags(aws: Aws, arns: Sequence[str]) -> dict[str, dict[str, str]]:
    if not aws.settings.disable_tagging_service_api:
        with tolerating(DENIED):
            page = aws.call("GetResources", api=TAGGING, ResourceARNList=arns)
            return {
                item["ResourceARN"]: {tag["Key"]: tag["Value"] for tag in item["Tags"]}
                for item in page.get("ResourceTagMappingList", [])
                if "ResourceARN" in item
                and any(tag["Key"] == names.MANAGED_BY for tag in item.get("Tags", []))
            }
    return {}
