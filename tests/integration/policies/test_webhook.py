"""The webhook gates the pods that Lattice will send to, and lets no pod in on a guess."""

import base64
import contextlib
import http.client
import json
import os
import socket
import ssl
import threading
from functools import partial

import pytest

from app.core.errors import FleetError
from app.kube.client import Kube
from app.sandbox.credentials import ClusterCredentials
from app.webhook.server import ServingCertificate, Webhook
from tasks.lattice.webhook import review_pod
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b


class Client:
    def __init__(self, port, folder):
        self.port, self._folder = port, folder

    def post(self, body, path="/mutate-pod?timeout=10s", **headers):
        trust = ssl.create_default_context(cafile=self._folder / "tls.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=60)
        with contextlib.closing(connection):
            connection.request("POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def review(self, namespace, **template):
        request = {"uid": "7", "operation": "CREATE", "kind": {"kind": "Pod"}}
        request |= {"namespace": namespace, "object": b.pod("web", **template)}
        return json.loads(self.post(json.dumps({"request": request}))[1])["response"]

    def gates(self, namespace, **template):
        """What the webhook sets them to, or None if it leaves them."""
        response = self.review(namespace, **template)
        assert (response["uid"], response["allowed"]) == ("7", True)
        if "patch" in response:
            [step] = json.loads(base64.b64decode(response["patch"]))
            return [gate["conditionType"] for gate in step["value"]]
        return None


@contextlib.contextmanager
def serving(kube, folder):
    reviewers = {"/mutate-pod": partial(review_pod, kube)}
    with Webhook("127.0.0.1", 0, ServingCertificate(folder), reviewers) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield Client(server.server_port, folder)
        finally:
            server.shutdown()


@pytest.fixture
def webhook(kube, certificates):
    with serving(kube, certificates) as client:
        yield client


def test_a_pod_behind_an_accepted_route_gets_the_gate_once(shop, webhook):
    shop.apply(b.web_service(), m.route("r", m.rule("a")))
    assert webhook.gates(shop.namespace) is None
    shop.apply(m.route("r", m.rule("web"), parents=["someone-elses"]))
    assert webhook.gates(shop.namespace) is None
    shop.deploy(m.route("r", m.rule("web", timeouts={"request": "9s"})))
    assert webhook.gates(shop.namespace) is None
    shop.deploy(m.route("r", m.rule("web")))
    assert webhook.gates(shop.namespace) == [b.GATE]
    assert webhook.gates(shop.namespace, gates=["example.org/x"]) == ["example.org/x", b.GATE]
    assert webhook.gates(shop.namespace, gates=[b.GATE]) is None


def test_a_route_in_another_namespace_counts_only_with_a_grant(shop, webhook):
    far, service = shop.new_namespace(), b.web_service()
    service["metadata"]["namespace"] = far
    shop.apply(service, m.route("r", m.rule(m.backend("web", namespace=far))))
    shop.apply(m.grant(shop.namespace, far, name="another"))
    assert webhook.gates(far) is None
    shop.apply(m.grant(shop.namespace, far))
    assert webhook.gates(far) == [b.GATE]


def test_an_exported_pod_gets_the_gate(shop, webhook):
    shop.apply(b.web_service(), m.export("web", annotations={"federation": "another"}))
    assert webhook.gates(shop.namespace) is None
    shop.apply(m.export("offer", annotations={"service-name": "web"}))
    assert webhook.gates(shop.namespace) == [b.GATE]


def test_a_pod_is_refused_while_the_cluster_cannot_be_read(sandbox, certificates, tmp_path):
    config = json.loads(sandbox.kubectl("config", "view", "--raw", "--output", "json"))
    config["users"][0]["user"]["token"] = "expired"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with serving(Kube(str(tmp_path / "kubeconfig")), certificates) as webhook:
        response = webhook.review("default")
    assert not response["allowed"]
    assert "readiness gate" in response["status"]["message"]


def test_bad_requests_and_silent_clients_stop_nothing(webhook):
    with socket.create_connection(("127.0.0.1", webhook.port)):
        for body in ("", "[]", "{", '{"request": {"uid": "7"}}'):
            assert webhook.post(body)[0] == 400
        assert webhook.post(None, **{"Content-Length": "999999999"})[0] == 400
        assert webhook.post("{}", path="/")[0] == 404
        assert webhook.gates("default") is None


def test_a_renewed_certificate_is_used_at_once(webhook, certificates, tmp_path):
    assert webhook.gates("default") is None
    renewed = ClusterCredentials.load_or_create(tmp_path / "renewed", "127.0.0.1")
    (certificates / "tls.key").write_bytes(renewed.key.read_bytes())
    assert webhook.gates("default") is None, "half a renewal keeps the old pair"
    (certificates / "tls.crt").write_bytes(renewed.certificate.read_bytes())
    os.utime(certificates / "tls.crt", (0, 0))
    assert webhook.gates("default") is None


def test_a_missing_certificate_and_a_taken_port_are_explained(webhook, certificates):
    with pytest.raises(FleetError, match="--cert-dir"):
        ServingCertificate(certificates / "nowhere")
    with pytest.raises(FleetError, match="--port"):
        Webhook("127.0.0.1", webhook.port, ServingCertificate(certificates), {})
