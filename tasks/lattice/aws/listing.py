"""List an account's services, target groups, networks and certificates, with their tags."""

from collections.abc import Callable, Sequence

from tasks.lattice import names
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.sdk import TAGGING
from tasks.lattice.desired.shapes import Json

SERVICES = "services"
GROUPS = "groups"
NETWORKS = "networks"
CERTIFICATES = "certificates"
TAGGED = (SERVICES, GROUPS)

_KEY_TYPES = ["RSA_2048", "RSA_3072", "RSA_4096", "EC_prime256v1", "EC_secp384r1"]
_GROUP_FIELDS = ("port", "protocol", "ipAddressType", "vpcIdentifier")


def named(name: str) -> str:
    return f"name:{name}"


def owned(cluster: str, owner: names.Owner) -> str:
    """`cluster` is a service's ManagedBy tag, or a target group's ClusterName."""
    return f"owner:{cluster}:{owner}"


def exported(namespace: str, name: str) -> str:
    return f"export:{namespace}/{name}"


def index_keys(kind: str, entry: Json) -> list[str]:
    """The keys under which an entry can be looked up."""
    if kind == CERTIFICATES:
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
    return {key: service.get(key) for key in ("id", "arn", "name", "status", "createdAt")} | {
        "customDomainName": service.get("customDomainName"),
        "domainName": service.get("dnsEntry", {}).get("domainName"),
    }


def group_entry(group: Json) -> Json:
    config = group.get("config", group)
    return (
        {key: group.get(key) for key in ("id", "arn", "name", "status", "createdAt")}
        | {key: config.get(key) for key in _GROUP_FIELDS}
        | {"serviceArns": group.get("serviceArns", [])}
    )


def _services(aws: Aws) -> list[Json]:
    return [service_entry(item) for item in aws.items("ListServices")]


def _groups(aws: Aws) -> list[Json]:
    # Every VPC's groups, because an import may name an export from any of them.
    return [group_entry(item) for item in aws.items("ListTargetGroups", targetGroupType="IP")]


def _networks(aws: Aws) -> list[Json]:
    """The account's networks, and those shared with it that the cluster's VPC has joined."""
    found = {
        item["arn"]: {key: item[key] for key in ("id", "arn", "name")}
        for item in aws.items("ListServiceNetworks")
    }
    vpc = aws.settings.cluster_vpc_id
    for item in aws.items("ListServiceNetworkVpcAssociations", vpcIdentifier=vpc):
        if item["status"] == "ACTIVE":
            shared = {key: item[f"serviceNetwork{key.title()}"] for key in ("id", "arn", "name")}
            found.setdefault(shared["arn"], shared)
    return list(found.values())


def _certificates(aws: Aws) -> list[Json]:
    query = {"CertificateStatuses": ["ISSUED"], "Includes": {"keyTypes": _KEY_TYPES}}
    found: list[Json] = []
    more: Json = {}
    while True:
        page = aws.call("ListCertificates", api="acm", MaxItems=1000, **query, **more)
        for item in page.get("CertificateSummaryList", []):
            domains = {item["DomainName"], *item.get("SubjectAlternativeNameSummaries", [])}
            issued = item.get("IssuedAt") or item.get("ImportedAt") or item.get("CreatedAt") or 0
            domains = {domain.lower() for domain in domains}
            found.append({"arn": item["CertificateArn"], "domains": [*domains], "issued": issued})
        if not page.get("NextToken"):
            return found
        more = {"NextToken": page["NextToken"]}


LISTERS: dict[str, Callable[[Aws], list[Json]]] = {
    SERVICES: _services,
    GROUPS: _groups,
    NETWORKS: _networks,
    CERTIFICATES: _certificates,
}


def read_tags(aws: Aws, arn: str) -> dict[str, str]:
    """A resource's tags as they are now."""
    return dict(aws.call("ListTagsForResource", resourceArn=arn).get("tags", {}))


def read_many_tags(aws: Aws, arns: Sequence[str]) -> dict[str, dict[str, str]]:
    """The tags of up to 100 resources. One that has gone is left out.

    The Tagging API lags and omits what was never tagged, so Lattice is asked about the rest.
    """
    found = _search_tags(aws, arns) if len(arns) > 1 else {}
    for arn in arns:
        if arn not in found:
            try:
                found[arn] = read_tags(aws, arn)
            except AwsError as error:
                if error.code not in (NOT_FOUND, DENIED):
                    raise
                if arn.split(":")[4] != aws.account:
                    found[arn] = {}  # Another account's resource, shared with this one.
                elif error.code == DENIED:
                    raise  # Taking our own for untagged would let cleanup pass it by.
    return found


def _search_tags(aws: Aws, arns: Sequence[str]) -> dict[str, dict[str, str]]:
    if not aws.settings.disable_tagging_service_api:
        with tolerating(DENIED):
            page = aws.call("GetResources", api=TAGGING, ResourceARNList=arns)
            return {
                item["ResourceARN"]: {tag["Key"]: tag["Value"] for tag in item["Tags"]}
                for item in page.get("ResourceTagMappingList", [])
                if any(tag["Key"] == names.MANAGED_BY for tag in item.get("Tags", []))
            }
    return {}
