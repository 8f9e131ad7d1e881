"""The real AWS provider, confined, against moto."""

import base64
import json

import boto3
import pytest

from tests.integration.terraform.teams import distrustful, own_config, service_account, use_mirror

ROLE = "arn:aws:iam::123456789012:role/team-a"
MODULE = """
provider "aws" {
  %s
}
data "aws_caller_identity" "me" {}
resource "aws_ssm_parameter" "owner" {
  name  = "/%s/owner"
  type  = "String"
  value = data.aws_caller_identity.me.arn
}
output "caller" { value = data.aws_caller_identity.me.arn }
"""
TOKEN = """
data "external" "token" {
  program = ["sh", "-c", <<-END
    printf '{"claims": "%s"}' $(cut -d. -f2 $AWS_WEB_IDENTITY_TOKEN_FILE)
  END
  ]
}
output "claims" { value = data.external.token.result.claims }
"""


@pytest.fixture
def url(project, moto_port, monkeypatch):
    """moto's address. The proxy keeps a call that ignores the endpoint on this machine."""
    use_mirror(project, monkeypatch, "aws", "external")  # This may download, so it goes first.
    url = f"http://127.0.0.1:{moto_port}"
    for name in ("AWS_ENDPOINT_URL", "HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return url


def client(api, url):
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return boto3.client(api, region_name="us-west-2", endpoint_url=url, **keys)


def test_a_team_applies_as_its_service_account(project, new_replica, url):
    # The provider does not go by AWS_ENDPOINT_URL when it exchanges its token.
    module = MODULE % (f'endpoints {{ sts = "{url}" }}', project.namespace)
    replica = distrustful(new_replica)
    workspace = project.add_workspace(module)
    error = replica.fail(workspace)
    assert "No valid credential sources found" in error
    assert "reconfleet.io/service-account" in error
    assert "WORKSPACE_TRUSTED_NAMESPACES" in error

    workspace.patch({"metadata": service_account(project, **{"eks.amazonaws.com/role-arn": ROLE})})
    workspace.edit(module=module + TOKEN)
    replica.converge(workspace)
    stored = client("ssm", url).get_parameter(Name=f"/{project.namespace}/owner")["Parameter"]
    assert stored["Value"].endswith(f":assumed-role/team-a/{project.namespace}.app")
    # moto takes any token, so check here what STS would.
    claims = json.loads(base64.urlsafe_b64decode(workspace.outputs["claims"] + "=="))
    assert claims["sub"] == f"system:serviceaccount:{project.namespace}:deployer"
    assert claims["aud"] == ["sts.amazonaws.com"]
    assert claims["exp"] - claims["iat"] == 1800


def test_a_teams_credentials_file_wins_over_the_workers_keys(project, new_replica, url):
    iam = client("iam", url)
    user = iam.create_user(UserName=project.namespace)["User"]
    key = iam.create_access_key(UserName=project.namespace)["AccessKey"]
    text = "[default]\naws_access_key_id = {AccessKeyId}\naws_secret_access_key = {SecretAccessKey}"
    project.add_secret("aws", file=text.format(**key))
    ref = {"namespace": project.namespace, "name": "aws", "key": "file"}
    item = {"filename": "aws.ini", "source": "Secret", "secretRef": ref}
    module = MODULE % ('shared_credentials_files = ["aws.ini"]', project.namespace)
    workspace = project.add_workspace(module, spec=own_config(project, credentials=[item]))
    distrustful(new_replica).converge(workspace)
    assert workspace.outputs == {"caller": user["Arn"]}
