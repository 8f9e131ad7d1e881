"""Requests and watches reach the API server as the kubeconfig says, and are sent at most once."""

import base64
import json
import os
import shutil
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import certifi
import psutil
import pytest

from app.core import http
from app.core.errors import FleetError
from app.kube import kubeconfig, login
from app.kube.errors import KubeError
from app.kube.transport import Transport
from tests.support.wire import certificate, serving

CLOSING = (200, [("Connection", "close")], {})


@pytest.fixture
def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    own = certificate(tmp_path / "server", "api.example.org")
    shutil.copy(own.certificate, tmp_path / "ca.crt")
    with serving(own) as made:
        made.own = own
        yield made


@pytest.fixture
def connect(server, tmp_path):
    def connect(user=None, **cluster):
        cluster = {"server": server.url, "certificate_authority": "ca.crt"} | cluster
        config = {
            "clusters": [
                {"name": "c", "cluster": {k.replace("_", "-"): v for k, v in cluster.items()}}
            ],
            "users": [{"name": "u", "user": user or {"token": "t"}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return Transport(str(tmp_path / "kubeconfig"))

    return connect


def request(client):
    return client.send("GET", "/api")


def watch(client):
    return next(client.stream("/api", {}, "application/json", 10))


def test_connections_that_a_peak_needed_are_closed_once_it_has_passed(server, connect, monkeypatch):
    def open_connections():
        return sum(c.raddr[1:] == (port,) for c in psutil.Process().net_connections())

    def answer_together(_):
        together.wait()
        return 200, [], {}

    client, together, port = connect(), threading.Barrier(8), urlsplit(server.url).port
    usual, server.reply = server.reply, answer_together
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(request, [client] * 8))
    assert open_connections() == 8
    server.reply = usual
    monkeypatch.setattr(http, "_KEPT_SECONDS", 0)
    request(client)
    assert open_connections() == 1


BOTH = pytest.mark.parametrize("ask", [request, watch])


@pytest.mark.parametrize("method", ["POST", "PATCH", "DELETE"])
def test_a_write_whose_kept_connection_closes_with_no_answer_is_not_resent(server, connect, method):
    client = connect()
    request(client)
    server.reply = lambda _: None
    with pytest.raises(KubeError, match="did not answer") as raised:
        client.send(method, "/api", body={"a": 1})
    first, second = server.seen
    assert (second.method, second.port, raised.value.status) == (method, first.port, 0)


def test_a_request_carries_nothing_over_from_the_last_on_its_connection(server, connect):
    client = connect(server=f"{server.url}/prefix")
    client.send("POST", "/api", body={"text": "é\udcff" * 500_000})
    request(client)
    post, get = server.seen
    assert (json.loads(post.body)["text"][:2], post.headers["Expect"]) == ("é\udcff", None)
    assert (get.method, get.path, get.body, get.port) == ("GET", "/prefix/api", b"", post.port)
    assert get.headers.get_all("Content-Type") == ["application/json"]


@pytest.mark.parametrize("query", [{}, {"limit": 500}])
def test_a_silent_server_is_given_up_on(server, connect, query):
    done = threading.Event()
    server.reply = lambda _: done.wait(60) and None
    with pytest.raises(KubeError, match="did not answer"):
        connect().send("GET", "/api", query=query, timeout_seconds=0.1)
    done.set()


def test_a_watch_ends_when_the_server_goes_silent_or_refuses_it(server, connect):
    done, client = threading.Event(), connect()
    server.reply = lambda _: done.wait(60) and None
    with pytest.raises(KubeError, match="timed out"):
        next(client.stream("/api", {}, "application/json", 0.1))
    done.set()
    server.reply = lambda _: (503, [], b"")
    with pytest.raises(KubeError, match="HTTP 503"):
        watch(client)


@BOTH
def test_only_the_kubeconfigs_authority_and_server_name_are_trusted(server, connect, tmp_path, ask):
    stranger = str(certificate(tmp_path / "stranger").certificate)
    for wrong in ({"certificate_authority": stranger}, {"tls_server_name": "other.example.org"}):
        with pytest.raises(KubeError, match="certificate"):
            ask(connect(**wrong))
    assert server.seen == []
    assert ask(connect(tls_server_name="api.example.org"))
    assert server.url.endswith(server.seen[0].headers["Host"])


def test_verification_can_be_turned_off(connect, tmp_path):
    stranger = str(certificate(tmp_path / "stranger").certificate)
    assert request(connect(certificate_authority=stranger, insecure_skip_tls_verify=True))


def test_rotated_certificates_are_used_from_the_next_connection(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(login, "_REREAD_SECONDS", 0)
    server.reply = lambda _: CLOSING
    client = None
    for name in ("first.example.org", "second.example.org"):
        ours, theirs = certificate(tmp_path / name, name), certificate(tmp_path / f"server-{name}")
        shutil.copy(ours.certificate, tmp_path / "tls.crt")
        shutil.copy(ours.key, tmp_path / "tls.key")
        shutil.copy(theirs.certificate, tmp_path / "ca.crt")
        server.present(theirs, trusting=[ours])
        client = client or connect({"client-certificate": "tls.crt", "client-key": "tls.key"})
        request(client)
        assert ("DNS", name) in server.seen[-1].peer["subjectAltName"]


def test_a_connection_whose_certificate_is_refused_is_not_kept(server, connect):
    client = connect()
    server.reply = lambda _: (401 if len(server.seen) == 1 else 200, [], {})
    with pytest.raises(KubeError):
        request(client)
    request(client)
    assert server.seen[0].port != server.seen[1].port


def test_certifi_is_trusted_where_python_knows_no_authorities(server, connect, monkeypatch):
    none = ssl.get_default_verify_paths()._replace(cafile=None, capath=None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: none)
    monkeypatch.setattr(certifi, "where", lambda: str(server.own.certificate))
    assert request(connect(certificate_authority="")) == {"type": "ADDED"}


def test_an_exec_plug_in_is_asked_again_when_its_token_expires(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(login, "_REREAD_SECONDS", 0)
    api, client = "client.authentication.k8s.io/v1", None
    program = ["-c", f"print(open({str(tmp_path / 'answer')!r}).read())"]
    for token in ("first", "second"):
        status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        answer = {"apiVersion": api, "kind": "ExecCredential", "status": status}
        (tmp_path / "answer").write_text(json.dumps(answer))
        plug_in = {"apiVersion": api, "command": sys.executable, "args": program}
        client = client or connect({"exec": plug_in})
        request(client)
        assert server.seen[-1].headers["Authorization"] == f"Bearer {token}"


def test_a_pods_rotated_token_is_taken_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(login, "_REREAD_SECONDS", 0)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    client = None
    for token in ("first", "second"):
        (tmp_path / "token").write_text(f"{token}\n")
        client = client or Transport()
        request(client)
        assert server.seen[-1].headers["Authorization"] == f"Bearer {token}"


def test_a_token_with_a_line_break_in_it_is_not_sent(server, connect):
    with pytest.raises(KubeError, match="line break"):
        request(connect({"token": "wrapped\nby an editor"}))
    assert server.seen == []


@BOTH
def test_a_proxy_is_used_as_the_kubeconfig_or_the_environment_says(connect, monkeypatch, ask):
    with serving() as proxy:
        ask(connect(proxy_url=proxy.url, tls_server_name="api.example.org"))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        ask(connect())
        assert [target.partition(":")[0] for target in proxy.seen] == ["127.0.0.1"] * 2
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        ask(connect())
        assert len(proxy.seen) == 2


def test_every_warning_is_passed_on(server, connect):
    values = ['299 - "unknown field \\"a, b\\""', '299 - "second", 299 - "third"']
    server.reply = lambda _: (200, [("Warning", value) for value in values], {})
    warnings = []
    connect().send("GET", "/api", on_warning=warnings.append)
    assert warnings == ['unknown field "a, b"', "second", "third"]


def test_an_exec_plug_in_may_issue_a_certificate_and_is_asked_again_after_a_401(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(login, "_REREAD_SECONDS", 0)
    (tmp_path / "issue").write_text('#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" > $0.in; cat $ANSWER')
    (tmp_path / "issue").chmod(0o700)
    env = [{"name": "ANSWER", "value": str(tmp_path / "answer")}]
    plug_in = {"apiVersion": "v1", "command": "./issue", "env": env, "args": None}
    client = connect({"exec": plug_in | {"provideClusterInfo": True}})
    issued = {name: certificate(tmp_path / name, name) for name in ("first", "second")}
    server.reply = lambda _: (401, [], {"message": "Unauthorized"})
    for name, ours in issued.items():
        server.present(server.own, trusting=[ours])
        status = {"clientCertificateData": ours.certificate, "clientKeyData": ours.key}
        status = {field: file.read_text() for field, file in status.items()}
        (tmp_path / "answer").write_text(json.dumps({"status": status}))
        with pytest.raises(KubeError, match="Unauthorized"):
            request(client)
        assert ("DNS", name) in server.seen[-1].peer["subjectAltName"]
    told = json.loads((tmp_path / "issue.in").read_text())["spec"]["cluster"]
    assert base64.b64decode(told["certificate-authority-data"]).startswith(b"-----BEGIN")


@pytest.mark.parametrize(
    ("program", "cause"),
    [("exit(3)", "exit code 3"), ("print('secret')", "did not print"), ("while 1: 1", "no answer")],
)
def test_an_exec_plug_in_that_fails_is_named_and_not_quoted(connect, monkeypatch, program, cause):
    monkeypatch.setattr(login, "_PLUG_IN_SECONDS", 0.2 if cause == "no answer" else 30)
    plug_in = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", program, "secret"]}
    with pytest.raises(KubeError, match=cause) as raised:
        request(connect({"exec": plug_in}))
    assert "secret" not in str(raised.value)


def test_kubeconfigs_are_merged_and_read_however_they_were_saved(server, connect, tmp_path):
    connect()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/token").write_text("from-a-file\r\n")
    text = "users:\r\n- {name: u, user: {tokenFile: token, token: ''}}\r\nclusters: null\r\n"
    files = [tmp_path / "absent", tmp_path / "other/config", tmp_path / "kubeconfig"]
    for encoding in ("utf-8-sig", "utf-16"):
        files[1].write_bytes(text.encode(encoding))
        request(Transport(os.pathsep.join(map(str, files))))
        assert server.seen[-1].headers["Authorization"] == "Bearer from-a-file"


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"auth-provider": {"name": "oidc"}}, "use an exec plug-in"),
        ({"client-key": "lost.key"}, "client-key: there is no file .*lost.key"),
        ({"token": ["secret"]}, "token: Input should be a valid string"),
        (["secret"], "not a well-formed kubeconfig"),
    ],
)
def test_a_bad_kubeconfig_is_explained_and_not_quoted(connect, user, cause):
    with pytest.raises(FleetError, match=cause) as raised:
        connect(user)
    assert "secret" not in str(raised.value)
