"""The CRDs of this package's kinds. `python -m tasks.lattice.schema` writes them."""

from pydantic import BaseModel

from app.api import crd_from_models
from tasks.lattice.model import policies as models
from tasks.lattice.model.aws import TargetGroupPolicySpec
from tasks.lattice.model.base import ConditionsStatus
from tasks.lattice.model.desired import Json
from tasks.lattice.model.names import AWS_API


def definitions() -> list[Json]:
    return [
        _policy("TargetGroupPolicy", "tgp", TargetGroupPolicySpec, ["Accepted"]),
        _policy("IAMAuthPolicy", "iap", models.IAMAuthPolicySpec),
        _policy("AccessLogPolicy", "alp", models.AccessLogPolicySpec),
        _policy("VpcAssociationPolicy", "vap", models.VpcAssociationPolicySpec),
        crd_from_models(
            AWS_API,
            "ServiceNetwork",
            "servicenetworks",
            spec=models.ServiceNetworkSpec,
            status=models.ServiceNetworkStatus,
            namespaced=False,
            short_names=["sn"],
            categories=["gateway-api"],
            columns=[_column("ARN", ".status.serviceNetworkARN"), _AGE],
        ),
        _dns_endpoint(),
    ]


_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


def _column(name: str, path: str) -> Json:
    return {"name": name, "type": "string", "jsonPath": path}


def _policy(
    kind: str, short_name: str, spec: type[BaseModel], conditions: list[str] | None = None
) -> Json:
    columns = [
        _column(name, f'.status.conditions[?(@.type=="{name}")].status')
        for name in conditions or ["Accepted", "Programmed"]
    ]
    crd = crd_from_models(
        AWS_API,
        kind,
        kind.lower().removesuffix("y") + "ies",
        spec=spec,
        status=ConditionsStatus,
        short_names=[short_name],
        categories=["gateway-api"],
        columns=[_column("Target", ".spec.targetRef.name"), *columns, _AGE],
    )
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = ["spec"]
    return crd


def _dns_endpoint() -> Json:
    crd = crd_from_models(
        models.DNS_API,
        "DNSEndpoint",
        "dnsendpoints",
        spec=models.DNSEndpointSpec,
        status=models.DNSEndpointStatus,
    )
    # The API server wants this of every CRD in a group under k8s.io.
    approval = "unapproved, a stand-in for the CRD of external-dns"
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": approval}
    return crd
