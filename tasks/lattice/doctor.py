"""Check that the Lattice controller has its settings, its CRDs and access to AWS."""

from collections.abc import Iterator

from app.api.fleet import Fleet
from app.core.errors import FleetError
from tasks.lattice import names
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.rehearsal import Rehearsal
from tasks.lattice.aws.sdk import TAGGING
from tasks.lattice.settings import LatticeSettings

_ACCESS = "Check the AWS credentials, their IAM policy, REGION and LATTICE_ENDPOINT."


def checks(fleet: Fleet) -> Iterator[tuple[str, str | None]]:
    yield "Gateway API CRDs", _missing_kind(fleet)
    try:
        settings = LatticeSettings.load()
    except FleetError as error:
        yield "Lattice settings", str(error)
        return
    yield "Lattice settings", None
    aws = Rehearsal(settings)
    problem = _lattice_problem(aws)
    yield "VPC Lattice access", problem
    if not (problem or settings.disable_tagging_service_api):
        yield "Tagging API access", _tagging_problem(aws)


def _missing_kind(fleet: Fleet) -> str | None:
    try:
        for kind in ("GatewayClass", "Gateway", "HTTPRoute"):
            fleet.kube.resource(names.GATEWAY_API, kind)
    except FleetError as error:
        return str(error)
    return None


def _lattice_problem(aws: Rehearsal) -> str | None:
    try:
        if not aws.settings.aws_account_id:
            aws.call("GetCallerIdentity", api="sts")
        for operation in ("ListServiceNetworks", "ListServices", "ListTargetGroups"):
            aws.call(operation, maxResults=1)
    except AwsError as error:
        return f"{error} {_ACCESS}"
    return None


def _tagging_problem(aws: Rehearsal) -> str | None:
    try:
        aws.call("GetResources", api=TAGGING, ResourcesPerPage=1)
    except AwsError as error:
        return f"{error} Allow tag:GetResources, or set DISABLE_TAGGING_SERVICE_API=true."
    return None
