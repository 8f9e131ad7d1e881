"""Our requests to AWS are those that botocore's own client makes, and each is sent once.

No request leaves loopback: one for a real endpoint is stopped before it is sent, and looked at.
"""

import os
import shlex
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from unittest import mock

import psutil
import pytest
from botocore import xform_name
from botocore.credentials import ReadOnlyCredentials
from botocore.session import get_session

from tasks.lattice.aws import sdk
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.credentials import CredentialCache
from tasks.lattice.aws.errors import CredentialsError
from tasks.lattice.aws.wire import Client
from tasks.lattice.settings import LatticeSettings
from tests.support.waiting import until
from tests.support.wire import certificate, serving

KEYS = ReadOnlyCredentials("AKIATEST", "secret", "token")
ARN = "arn:aws:vpc-lattice:us-west-2:123456789012:service/svc-0123456789abcdef0"
CALLS = [
    (sdk.LATTICE, "CreateService", {"name": "abc", "clientToken": "t", "tags": {"é": "a b"}}),
    (sdk.LATTICE, "UntagResource", {"resourceArn": ARN, "tagKeys": ["a/b c", "+~"]}),
    (sdk.LATTICE, "ListServices", {"maxResults": 100, "nextToken": "a=b&c"}),
    (sdk.LATTICE, "ListTargets", {"targetGroupIdentifier": "tg-0123456789abcdef0"}),
    (sdk.TAGGING, "GetResources", {"ResourceTypeFilters": ["vpc-lattice"]}),
    ("acm", "ListCertificates", {"CertificateStatuses": ["ISSUED"]}),
    ("sts", "GetCallerIdentity", {}),
]


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("AWS_") or name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))


class Stopped(Exception):
    pass


def stop(request, **_):
    raise Stopped(request)


def botocores_request(api, region, url, operation, params):
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    keys = dict(zip(names, KEYS, strict=False))
    client = sdk._session().create_client(api, region, endpoint_url=url, **keys)
    client.meta.events.register("before-send", stop)
    with pytest.raises(Stopped) as raised:
        getattr(client, xform_name(operation))(**params)
    return raised.value.args[0]


def send(url, operation="CreateService", client=None):
    client = client or Client(sdk._session(), sdk.LATTICE, "us-west-2", url)
    return client.send(operation, {"name": "a"}, KEYS, None, 10)


@pytest.mark.parametrize(("api", "operation", "params"), CALLS)
def test_a_request_arrives_with_botocores_path_body_and_signature(
    monkeypatch, api, operation, params
):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now)
    with serving() as server:
        server.reply = lambda _: (400, [], b"")
        theirs = botocores_request(api, "us-west-2", server.url, operation, params)
        Client(sdk._session(), api, "us-west-2", server.url).send(operation, params, KEYS, None, 10)
    [ours] = server.seen
    body = theirs.body.encode() if isinstance(theirs.body, str) else theirs.body or b""
    assert (ours.method, server.url + ours.path, ours.body) == (theirs.method, theirs.url, body)
    for name in ("Authorization", "Content-Type", "X-Amz-Target", "X-Amz-Security-Token"):
        assert ours.headers.get(name, "").encode() == theirs.headers.get(name, b"")


@pytest.mark.parametrize(
    ("region", "switch"),
    [
        ("us-east-1", None),
        ("cn-north-1", None),
        ("us-gov-west-1", "AWS_USE_FIPS_ENDPOINT"),
        ("us-west-2", "AWS_USE_FIPS_ENDPOINT"),
        ("us-west-2", "AWS_USE_DUALSTACK_ENDPOINT"),
    ],
)
def test_each_endpoint_is_botocores(monkeypatch, region, switch):
    if switch:
        monkeypatch.setenv(switch, "true")
    for api, operation, params in CALLS[3:]:
        url = botocores_request(api, region, None, operation, params).url
        assert url.startswith(Client(sdk._session(), api, region, None)._pool.endpoint.url + "/")


def test_of_what_we_call_only_a_create_needs_the_token_that_botocore_would_make_up():
    model = get_session().get_service_model(sdk.LATTICE)
    needy = [
        name for name in model.operation_names if model.operation_model(name).idempotent_members
    ]
    assert [name for name in needy if not name.startswith("Create")] == ["StartDomainVerification"]


def test_a_post_whose_kept_connection_closes_with_no_answer_is_not_resent():
    with serving() as server:
        client = Client(sdk._session(), sdk.LATTICE, "us-west-2", server.url)
        send(None, client=client)
        server.reply = lambda _: None
        assert send(None, client=client).code == "NoAnswer"
    first, second = server.seen
    assert first.port == second.port


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_ca_bundle_and_a_proxy_are_used(monkeypatch, tmp_path, variable):
    own = certificate(tmp_path / "server")
    with serving(own) as server, serving() as proxy:
        assert "certificate" in send(server.url).body["Message"]
        monkeypatch.setenv(variable, str(own.certificate))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert (send(server.url).status, len(proxy.seen)) == (200, 1)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (send(server.url).status, len(proxy.seen)) == (200, 1)


def test_one_run_calls_from_several_threads_at_once(monkeypatch):
    together = threading.Barrier(8)

    def reply(request):
        together.wait(30)
        return 200, [], {"name": request.path.rpartition("/")[2]}

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    monkeypatch.setattr(sdk, "_credentials", {})
    with serving() as server, ThreadPoolExecutor(8) as pool:
        server.reply, names = reply, [f"svc-{n}" for n in range(8)]
        settings = LatticeSettings.model_construct(region="us-west-2", lattice_endpoint=server.url)
        aws = Aws(settings, mock.Mock(run="r1"))
        answers = pool.map(lambda name: aws.call("GetService", serviceIdentifier=name), names)
        assert [answer["name"] for answer in answers] == names
    assert {request.headers["X-Reconfleet-Run"] for request in server.seen} == {"r1"}


def keys_from(tmp_path, program, profile="default"):
    command = shlex.join([sys.executable, "-c", program])
    role = "[default]\nrole_arn = arn:aws:iam::123456789012:role/r\nsource_profile = base\n"
    config = f"[{profile}]\ncredential_process = {command}\n"
    (tmp_path / "AWS_CONFIG_FILE").write_text(config + ("" if profile == "default" else role))
    return CredentialCache(lambda: sdk.credential_session("us-west-2")).keys()


def test_a_credential_process_gives_keys(tmp_path):
    program = """print('{"Version": 1, "AccessKeyId": "a b", "SecretAccessKey": "c"}')"""
    assert keys_from(tmp_path, program).access_key == "a b"


@pytest.mark.parametrize("profile", ["default", "profile base"])
def test_a_credential_process_that_hangs_is_ended(monkeypatch, tmp_path, profile):
    monkeypatch.setattr(sdk, "_PROCESS_SECONDS", 0.5)
    program = f"import time; time.sleep(20); {str(tmp_path)!r}"
    with pytest.raises(CredentialsError, match="credential_process gave no answer in time"):
        keys_from(tmp_path, program, profile)
    everyone = lambda: psutil.process_iter(["cmdline"])  # noqa: E731
    until(lambda: not any(program in (p.info["cmdline"] or ()) for p in everyone()), 10)
