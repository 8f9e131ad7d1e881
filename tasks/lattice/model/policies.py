"""The policies that act on Lattice, ServiceNetwork and DNSEndpoint. Their CRDs come from here."""

from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import Field

from app.api import Key
from tasks.lattice.model.aws import TargetRef
from tasks.lattice.model.base import ConditionsStatus, KubeModel, KubeObject

DNS_API = "externaldns.k8s.io/v1alpha1"
DNS_KIND = "DNSEndpoint"

SecurityGroupId = Annotated[str, Field(pattern=r"^sg-[0-9a-z]+$", max_length=32)]


class PolicySpec(KubeModel):
    target_ref: TargetRef


class AttachedPolicy(KubeObject):
    spec: PolicySpec


P = TypeVar("P", bound=AttachedPolicy)


@dataclass(frozen=True)
class TargetResource:
    """The Lattice resource that a policy acts on: the service of `route`, or else a network.

    It has an id only if it is usable.
    """

    name: str
    route: Key | None = None
    id: str = ""
    arn: str = ""

    def __str__(self) -> str:
        return f"{'service' if self.route else 'service network'} {self.name}"


class IAMAuthPolicySpec(PolicySpec):
    """Requires IAM authentication on a route's service, or on a Gateway's network."""

    policy: str = Field(description="The auth policy, as a JSON document.")


class IAMAuthPolicy(AttachedPolicy):
    spec: IAMAuthPolicySpec


class AccessLogPolicySpec(PolicySpec):
    """Sends the access logs of a route's service, or of a Gateway's network, to one destination."""

    destination_arn: str = Field(
        pattern=r"^arn(:[^:]+){2}(:[^:]*){2}:",
        description="The ARN of an S3 bucket, a CloudWatch log group or a Firehose stream.",
    )


class AccessLogPolicy(AttachedPolicy):
    spec: AccessLogPolicySpec


class VpcAssociationPolicySpec(PolicySpec):
    """Joins the cluster's VPC to a Gateway's network, so that its pods can call the services."""

    associate_with_vpc: bool | None = Field(None, description="True unless set to false.")
    security_group_ids: list[SecurityGroupId] | None = Field(None, min_length=1)


class VpcAssociationPolicy(AttachedPolicy):
    spec: VpcAssociationPolicySpec


class ServiceNetworkSpec(KubeModel):
    """Keeps a service network with this object's name. There is nothing to set."""


class ServiceNetworkStatus(ConditionsStatus):
    arn: str | None = Field(None, alias="serviceNetworkARN")
    id: str | None = Field(None, alias="serviceNetworkID")


class ProviderSetting(KubeModel):
    name: str | None = None
    value: str | None = None


class DnsRecord(KubeModel):
    dns_name: str | None = None
    record_type: str | None = None
    ttl_seconds: int | None = Field(None, alias="recordTTL")
    targets: list[str] = Field(default_factory=list)
    set_identifier: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    provider_specific: list[ProviderSetting] = Field(default_factory=list)


class DNSEndpointSpec(KubeModel):
    """Records for external-dns to publish."""

    endpoints: list[DnsRecord] = Field(default_factory=list)


class DNSEndpointStatus(KubeModel):
    observed_generation: int | None = None
