"""Routes deploy on each source of credentials, and a source that fails says why.

Every endpoint is the simulator or another loopback port, and instance metadata is turned off.
"""

import os
from pathlib import Path

import pytest

from app.sandbox.simulator.control import POD_IDENTITY_PATH
from tests.integration.lattice import manifests as m

ROLE = "arn:aws:iam::123456789012:role/reconfleet"
TOKEN = "header.the-pods-own-token.signature"


@pytest.fixture
def pod(shop, monkeypatch, tmp_path):
    """The shop with no credentials, and with REGION as its only word on the region."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name not in ("AWS_ENDPOINT_URL", "AWS_ACCOUNT_ID", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
    Path("token").write_text(TOKEN)
    shop.sim.configure(identity_tokens=[TOKEN], static_keys=["test", "AKIASTATIC"])
    shop.configure(
        AWS_ENDPOINT_URL_STS=shop.sim.url,
        AWS_CONFIG_FILE=str(tmp_path / "config"),
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "credentials"),
        BOTO_CONFIG=str(tmp_path / "boto"),
    )
    return shop


def web_identity(pod):
    pod.configure(AWS_ROLE_ARN=ROLE, AWS_WEB_IDENTITY_TOKEN_FILE=str(Path.cwd() / "token"))


def pod_identity(pod):
    pod.configure(
        AWS_CONTAINER_CREDENTIALS_FULL_URI=pod.sim.url + POD_IDENTITY_PATH,
        AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=str(Path.cwd() / "token"),
    )


def role_profile(pod):
    Path("config").write_text(
        f"[profile fleet]\nrole_arn = {ROLE}\nsource_profile = base\n"
        "[profile base]\naws_access_key_id = AKIASTATIC\naws_secret_access_key = static-secret\n"
    )
    pod.configure(AWS_PROFILE="fleet")


def static_keys(pod):
    pod.configure(AWS_ACCESS_KEY_ID="AKIASTATIC", AWS_SECRET_ACCESS_KEY="static-secret")


RENEWING = [web_identity, pod_identity, role_profile]


@pytest.mark.parametrize("source", [*RENEWING, static_keys])
def test_a_route_deploys_though_its_credentials_expire_after_every_write(pod, source):
    source(pod)
    with pod.calls() as calls, pod.after_each_write(pod.sim.expire_credentials):
        pod.deploy(m.route("cart", m.rule("a")))
    assert pod.condition("cart", "Programmed")["status"] == "True"
    assert pod.reaches("cart") == {"10.0.0.1:8080"}
    assert set(calls.errors) == ({"ExpiredTokenException"} if source in RENEWING else set())
