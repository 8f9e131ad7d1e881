"""Short-lived credentials are issued, and each API refuses bad ones in its own way."""

import boto3
import pytest
from botocore.exceptions import ClientError

from app.sandbox.simulator.control import REGION

ROLE = {"RoleArn": "arn:aws:iam::123456789012:role/fleet", "RoleSessionName": "test"}
JSON_CODES = "ExpiredTokenException", "UnrecognizedClientException"


def refusal(call):
    with pytest.raises(ClientError) as caught:
        call()
    response = caught.value.response
    return response["ResponseMetadata"]["HTTPStatusCode"], response["Error"]["Code"]


@pytest.mark.parametrize(
    ("api", "operation", "status", "codes"),
    [
        ("vpc-lattice", "list_services", 403, JSON_CODES),
        ("resourcegroupstaggingapi", "get_resources", 400, JSON_CODES),
        ("acm", "list_certificates", 400, JSON_CODES),
        ("sts", "get_caller_identity", 403, ("ExpiredToken", "InvalidClientTokenId")),
    ],
)
def test_expired_and_unknown_credentials_are_refused(
    client, simulator, api, operation, status, codes
):
    def call(issued):
        keys = {
            "aws_access_key_id": issued["AccessKeyId"],
            "aws_secret_access_key": issued["SecretAccessKey"],
            "aws_session_token": issued["SessionToken"],
        }
        return getattr(boto3.client(api, REGION, endpoint_url=simulator.url, **keys), operation)

    lasting = client("sts").assume_role(**ROLE)["Credentials"]
    simulator.configure(credential_seconds=0)
    spent = client("sts").assume_role(**ROLE)["Credentials"]
    call(lasting)()
    assert refusal(call(spent)) == (status, codes[0])
    assert refusal(call(lasting | {"SessionToken": "another"})) == (status, codes[1])
    simulator.reset()
    assert refusal(call(lasting)) == (status, codes[1])
