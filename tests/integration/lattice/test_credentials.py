"""Routes deploy on each source of credentials, and a source that fails says why.

Every endpoint is the simulator or another loopback port, and instance metadata is turned off.
"""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from app.sandbox.fleet import LocalFleet
from app.sandbox.simulator.control import POD_IDENTITY_PATH
from tasks.lattice.aws import credentials, sdk
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.read_only import ReadOnlyAws
from tasks.lattice.settings import LatticeSettings
from tests.integration.lattice import manifests as m
from tests.support.fleet import first_install
from tests.support.waiting import until

pytestmark = pytest.mark.slow

ROLE = "arn:aws:iam::123456789012:role/reconfleet"
TOKEN = "header.the-pods-own-token.signature"


@pytest.fixture
def pod(shop, monkeypatch, tmp_path):
    """The shop with no credentials, and with REGION as its only word on the region."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        if name not in ("AWS_ENDPOINT_URL", "AWS_ACCOUNT_ID"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(sdk, "_clients", {})
    monkeypatch.setattr("botocore.utils.ContainerMetadataFetcher.SLEEP_TIME", 0)
    Path("token").write_text(TOKEN)
    shop.sim.configure(identity_tokens=[TOKEN], static_keys=["test", "AKIASTATIC"])
    shop.configure(
        AWS_EC2_METADATA_DISABLED="true",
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
    turn, write = threading.Lock(), Aws.write

    def write_then_expire(*arguments, **params):
        # One at a time, or a write would end the credentials that another has just renewed.
        with turn:
            answer = write(*arguments, **params)
            pod.sim.expire_credentials()
        return answer

    with pod.calls() as calls, mock.patch.object(Aws, "write", write_then_expire):
        pod.deploy(m.route("cart", m.rule("a")))
    assert pod.condition("cart", "Programmed")["status"] == "True"
    assert pod.reaches("cart") == {"10.0.0.1:8080"}
    assert set(calls.errors) == ({"ExpiredTokenException"} if source in RENEWING else set())


@pytest.mark.parametrize("source", RENEWING)
def test_credentials_near_their_end_are_renewed_before_aws_refuses_them(pod, source):
    source(pod)
    pod.sim.configure(credential_seconds=200)  # Within the time at which botocore renews.
    pod.deploy(m.route("cart", m.rule("a")))
    Path("token").write_text("a-rotated-token")
    pod.sim.configure(identity_tokens=["a-rotated-token"])
    pod.sim.expire_credentials()
    with pod.calls() as calls:
        pod.deploy(m.route("cart", m.rule("b")))
    assert (calls.errors, pod.reaches("cart")) == ([], {"10.0.0.2:8080"})


def test_a_refused_early_renewal_leaves_the_last_credentials_in_use(pod):
    web_identity(pod)
    pod.sim.configure(credential_seconds=200)
    pod.deploy(m.route("cart", m.rule("a")))
    pod.sim.configure(identity_tokens=[])
    with pod.calls() as calls:
        pod.deploy(m.route("cart", m.rule("b")))
    assert (set(calls.errors), pod.reaches("cart")) == ({"InvalidIdentityToken"}, {"10.0.0.2:8080"})
    pod.sim.expire_credentials()
    with pytest.raises(AwsError, match=r"web identity: .* InvalidIdentityToken"):
        pod.deploy(m.route("cart", m.rule("a")))


def test_keys_rotated_in_a_file_are_taken_up_when_the_old_ones_are_refused(pod):
    for key, backend in {"AKIAFIRST": "a", "AKIASECOND": "b"}.items():
        keys = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = static-secret\n"
        Path("credentials").write_text(keys)
        pod.sim.configure(static_keys=[key])
        pod.deploy(m.route("cart", m.rule(backend)))
    assert pod.reaches("cart") == {"10.0.0.2:8080"}


def no_token_file(pod):
    Path("token").unlink()


def sts_refuses(pod):
    pod.sim.configure(faults=[{"error": "AccessDenied", "message": f"{TOKEN} is not trusted"}])


def untrusted(pod):
    pod.sim.configure(identity_tokens=[], static_keys=[])


def away(pod):
    url = f"http://127.0.0.1:{pod.sandbox.free_port()}"
    pod.configure(AWS_ENDPOINT_URL_STS=url)
    if "AWS_CONTAINER_CREDENTIALS_FULL_URI" in os.environ:
        pod.configure(AWS_CONTAINER_CREDENTIALS_FULL_URI=url)


def no_config_file(pod):
    Path("config").unlink()


def garbled_config_file(pod):
    Path("config").write_text("aws_secret_access_key static-secret")


def expired_session(pod):
    issued = pod.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="by-hand")["Credentials"]
    pod.configure(
        AWS_ACCESS_KEY_ID=issued["AccessKeyId"],
        AWS_SECRET_ACCESS_KEY=issued["SecretAccessKey"],
        AWS_SESSION_TOKEN=issued["SessionToken"],
    )
    pod.sim.expire_credentials()


def no_keys(pod):
    pod.configure(AWS_ACCESS_KEY_ID="", AWS_SECRET_ACCESS_KEY="")


FAILURES = [
    (web_identity, no_token_file, "web identity", "token cannot be read", "TOKEN_FILE"),
    (web_identity, sts_refuses, "web identity", "AccessDenied", f"trust policy of {ROLE}"),
    (web_identity, away, "web identity", "Could not connect", "reach STS"),
    (pod_identity, no_token_file, "Pod Identity", "token cannot be read", "is mounted"),
    (pod_identity, untrusted, "Pod Identity", "token is not valid", "has an association"),
    (pod_identity, away, "Pod Identity", "Could not connect", "Agent runs"),
    (role_profile, untrusted, "profile fleet", "InvalidClientTokenId", "source credentials"),
    (role_profile, no_config_file, "profile fleet", "could not be found", "Check AWS_PROFILE"),
    (role_profile, garbled_config_file, "profile fleet", "Unable to parse", "AWS_CONFIG_FILE"),
    (static_keys, expired_session, "static keys", "have expired", "Set valid keys"),
    (static_keys, untrusted, "static keys", "does not know", "Set valid keys"),
    (static_keys, no_keys, "environment", "No AWS credentials", "eks.amazonaws.com/role-arn"),
]


@pytest.mark.parametrize(("source", "fault", "origin", "cause", "remedy"), FAILURES)
def test_a_failure_names_its_source_cause_and_remedy_and_no_secret(
    pod, source, fault, origin, cause, remedy
):
    source(pod)
    fault(pod)
    pod.start_as_a_worker()
    with pytest.raises(AwsError, match="BadCredentials"):
        pod.deploy(m.route("cart", m.rule("a")))
    message = pod.condition("cart", "Programmed")["message"]
    assert [part for part in (origin, cause, remedy) if part not in message] == [], message
    held = [os.environ.get(name) for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")]
    assert not any(secret in message for secret in (TOKEN, "static-secret", *filter(None, held)))


def test_a_profile_that_appears_later_is_found_without_a_restart(pod, monkeypatch):
    monkeypatch.setattr(credentials, "_PAUSE_SECONDS", 0)
    pod.configure(AWS_PROFILE="fleet")
    with pytest.raises(AwsError, match="could not be found"):
        pod.deploy(m.route("cart", m.rule("a")))
    role_profile(pod)
    pod.reconcile("cart")
    assert pod.reaches("cart") == {"10.0.0.1:8080"}


def test_calls_that_wait_on_a_silent_sts_share_one_fetch_which_gives_up(pod, monkeypatch):
    monkeypatch.setattr(sdk, "_STS_SECONDS", 0.2)
    monkeypatch.setattr(credentials, "_PAUSE_SECONDS", 600)
    web_identity(pod)
    pod.sim.configure(faults=[{"operation": "AssumeRoleWithWebIdentity", "effect": "hang"}])
    aws = ReadOnlyAws(LatticeSettings.load())
    with pod.calls() as calls, ThreadPoolExecutor(8) as pool:
        errors = [f.exception() for f in [pool.submit(aws.call, "ListServices") for _ in range(8)]]
    assert all("web identity: Read timeout" in str(error) for error in errors)
    assert calls.names == ["AssumeRoleWithWebIdentity"] * 2


def test_a_credential_process_serves_and_one_that_hangs_is_ended(pod, monkeypatch):
    monkeypatch.setattr(credentials, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(sdk, "_PROCESS_SECONDS", 0.2)
    Path("config").write_text("[default]\ncredential_process = sh -c 'sleep 600; true'\n")
    with pytest.raises(AwsError, match="credential_process gave no answer in time"):
        pod.deploy(m.route("cart", m.rule("a")))

    monkeypatch.setattr(sdk, "_PROCESS_SECONDS", 30)
    keys = {"Version": 1, "AccessKeyId": "AKIASTATIC", "SecretAccessKey": "static-secret"}
    Path("keys").write_text(json.dumps(keys))
    Path("config").write_text("[default]\ncredential_process = cat keys\n")
    pod.reconcile("cart")
    assert pod.reaches("cart") == {"10.0.0.1:8080"}


def test_region_alone_sends_a_fetch_to_that_regions_sts(pod, monkeypatch):
    """The client is looked at, and is never called."""
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS"):
        monkeypatch.delenv(name)
    static_keys(pod)
    sts = sdk.credential_session("eu-west-1").create_client("sts")
    assert sts.meta.endpoint_url == "https://sts.eu-west-1.amazonaws.com"


def test_a_worker_without_its_token_stays_up_says_why_and_recovers(pod, tmp_path):
    web_identity(pod)
    no_token_file(pod)
    pod.apply(m.route("cart", m.rule("a")))
    token = {"AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token"), "CONTROLLERS": "lattice"}
    first_install(pod.sandbox)
    with LocalFleet(pod.sandbox.web_identity_env | token, tmp_path / "logs") as fleet:
        fleet.add_watcher()
        worker = fleet.add_worker()
        fleet.wait_ready()
        said = "Cannot get credentials from web identity"
        assert said in worker.log_text()
        until(lambda: said in pod.condition("cart", "Programmed").get("message", ""))

        def failing():
            listed = json.loads(pod.command("status", "--json").output)["failing"]
            return any(found["key"].endswith("cart") and said in found["error"] for found in listed)

        until(failing)
        until(lambda: said in " ".join(pod.command("status").output.split()))
        pod.configure(CONTROLLERS="lattice")
        doctor = pod.command("doctor")
        assert (doctor.exit_code, said in " ".join(doctor.output.split())) == (1, True)
        Path("token").write_text(TOKEN)
        until(lambda: pod.condition("cart", "Programmed")["status"] == "True")
        fleet.check()
    assert pod.reaches("cart") == {"10.0.0.1:8080"}
