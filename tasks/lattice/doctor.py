"""Check that the Lattice controller has its settings, its CRDs and access to AWS."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from app.api import FleetError, KindNotServed, Object, Runtime
from tasks.lattice.aws.errors import DENIED, NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import read_tags
from tasks.lattice.aws.read_only import ReadOnlyAws
from tasks.lattice.aws.sdk import TAGGING
from tasks.lattice.decide.ownership import mismatched_settings
from tasks.lattice.model import names
from tasks.lattice.settings import LatticeSettings

_SAMPLE = 10
_ACCESS = "Check the AWS credentials, their IAM policy, REGION and LATTICE_ENDPOINT."


def checks(runtime: Runtime) -> Iterator[tuple[str, str | None]]:
    yield "Gateway API CRDs", _missing_kind(runtime)
    try:
        settings = LatticeSettings.load()
    except FleetError as error:
        yield "Lattice settings", str(error)
        return
    yield "Lattice settings", None
    aws = ReadOnlyAws(settings)
    problem = _lattice_problem(aws)
    yield "VPC Lattice access", problem
    if not problem:
        yield "CLUSTER_NAME and CLUSTER_VPC_ID", _identity_problem(runtime, aws)
    if not (problem or settings.disable_tagging_service_api):
        yield "Tagging API access", _tagging_problem(aws)


def _missing_kind(runtime: Runtime) -> str | None:
    try:
        for kind in ("GatewayClass", "Gateway", "HTTPRoute"):
            runtime.kube.get(names.GATEWAY_API, kind, "default", "any")
    except FleetError as error:
        return str(error)
    return None


def _lattice_problem(aws: ReadOnlyAws) -> str | None:
    try:
        if not aws.settings.aws_account_id:
            aws.call("GetCallerIdentity", api="sts")
        for operation in ("ListServiceNetworks", "ListServices", "ListTargetGroups"):
            aws.call(operation, maxResults=1)
    except AwsError as error:
        return f"{error} {_ACCESS}"
    return None


def _identity_problem(runtime: Runtime, aws: ReadOnlyAws) -> str | None:
    """Compare our settings with the tags of a few services that this cluster's routes point at."""
    try:
        tags = {}
        for arn in islice(_service_arns(runtime), _SAMPLE):
            # Anyone may edit the annotation, and the service may have gone.
            with tolerating(NOT_FOUND, DENIED, "ValidationException"):
                tags[arn] = read_tags(aws, arn).get(names.MANAGED_BY)
    except FleetError as error:
        return f"Cannot compare them with the services' tags: {error}"
    others = {arn: tag for arn, tag in tags.items() if tag and tag != aws.managed_by}
    if not others or len(others) < len(tags):
        return None  # One that is ours proves the settings. The others have been taken over.
    arn, tag = min(others.items())
    return mismatched_settings(arn.rpartition("/")[2], tag, aws.managed_by)


def _service_arns(runtime: Runtime) -> Iterator[str]:
    for kind in names.ROUTE_KINDS:
        with suppress(KindNotServed):
            routes = map(Object, runtime.kube.list_metadata(names.GATEWAY_API, kind))
            yield from filter(None, (r.annotations.get(names.SERVICE_ARN) for r in routes))


def _tagging_problem(aws: ReadOnlyAws) -> str | None:
    try:
        aws.call("GetResources", api=TAGGING, ResourcesPerPage=1)
    except AwsError as error:
        return f"{error} Allow tag:GetResources, or set DISABLE_TAGGING_SERVICE_API=true."
    return None
