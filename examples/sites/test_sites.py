import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from app.api import KubeError
from app.testing import Harness

pytestmark = pytest.mark.slow


class Shop(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture(scope="module")
def shop():
    with HTTPServer(("127.0.0.1", 0), Shop) as server:
        server.status, server.url = 200, f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def harness():
    with Harness("sites:sites") as running:
        yield running


def site(**spec):
    head = {"apiVersion": "example.org/v1", "kind": "Site", "metadata": {"name": "shop"}}
    return head | {"spec": {"image": "web:1", "checkSeconds": 1} | spec}


def test_a_site_gets_a_deployment_and_is_checked_again(harness, shop):
    def answers():
        conditions = harness.get("example.org/v1", "Site", "shop").status.get("conditions", [])
        return [condition["message"] for condition in conditions]

    harness.apply(site(url=shop.url, replicas=0))
    harness.wait_until(lambda: answers() == ["HTTP 200"])
    assert harness.get("apps/v1", "Deployment", "shop").spec["replicas"] == 0
    shop.status = 503
    harness.wait_until(lambda: answers() == ["HTTP 503"])


def test_a_bad_site_is_refused(harness, shop):
    with pytest.raises(KubeError, match="must name a version"):
        harness.apply(site(url=shop.url, image="web:latest"))
    with pytest.raises(KubeError, match=r"spec\.url: Input should be a valid URL"):
        harness.apply(site(url="nowhere"))
