"""A busy API server, and a proxy that has lost it. The proxy here stands before the real one."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import pytest

from app.api import Controller
from app.core.errors import Interrupted
from app.core.keys import Key
from app.kube.client import Kube
from app.kube.errors import KindNotServed, KubeError
from app.kube.informer import Informer
from app.sandbox.definitions import is_served
from tests.support.fleet import first_install
from tests.support.inline import Inline
from tests.support.probes import API, crd
from tests.support.waiting import until


@pytest.fixture
def proxy(kube, tmp_path, probe_crds):
    """Answers with `refuse(path)`, a status and a Retry-After, or else passes the request on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, time.monotonic()))
            status, seconds = server.refuse(self.path) or (200, "")
            body = json.dumps(kube.transport.send("GET", self.path)) if status == 200 else "no"
            self.send_response(status)
            self.send_header("Retry-After", seconds)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.refuse = [], lambda path: None
        server.kubeconfig = str(tmp_path / "kubeconfig")
        cluster = {"server": f"http://127.0.0.1:{server.server_port}"}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "current-context": "c",
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(sandbox, proxy):
    first_install(sandbox)
    controller = Controller(API, "Probe")
    controller.reconcile(lambda found, ctx: None)
    inline = Inline(sandbox, [controller], kubeconfig=proxy.kubeconfig)
    return lambda: inline.run(Key("test.reconfleet.io", "Probe", "default", "a"))


def test_a_throttled_watch_waits_as_told_and_resumes_without_a_list(proxy):
    def watches():
        found = [(parse_qs(urlsplit(p).query), at) for p, at in proxy.seen if "watch=" in p]
        return [(query["resourceVersion"], at) for query, at in found]

    proxy.refuse = lambda path: "watch=" in path and (429, "1")
    listener = mock.Mock(listed=mock.Mock(side_effect=list))
    informer = Informer(Kube(proxy.kubeconfig), API, "Probe", listener)
    informer.start()
    try:
        until(lambda: len(watches()) >= 2)
    finally:
        informer.stop()
    (version, refused_at), (next_version, asked_at) = watches()[:2]
    assert (next_version, listener.listed.call_count) == (version, 1)
    assert asked_at - refused_at >= 1


def test_a_throttled_request_waits_as_told_and_then_checks_its_lease_again(proxy):
    proxy.refuse = lambda path: path.endswith("/a") and (429, "1")
    check = mock.Mock(side_effect=[None, Interrupted])
    with pytest.raises(Interrupted):
        Kube(proxy.kubeconfig).with_check(check).get(API, "Probe", "default", "a")
    assert time.monotonic() - proxy.seen[-1][1] >= 1


def test_a_long_retry_after_frees_the_slot_and_delays_the_key(proxy, run):
    proxy.refuse = lambda path: (429, "45")
    assert (run().after_seconds, len(proxy.seen)) == (45, 1)


@pytest.mark.parametrize("lost", ["/", "/apis/", "/apis/test.reconfleet.io/v1/"])
def test_a_404_from_a_proxy_gets_the_normal_backoff(proxy, run, lost):
    proxy.refuse = lambda path: path.startswith(lost) and (404, "")
    outcome = run()
    assert "404" in outcome.error
    assert outcome.after_seconds < 1


def test_a_version_that_is_listed_before_it_answers_is_neither_served_nor_absent(proxy):
    proxy.refuse = lambda path: path == f"/apis/{API}" and (404, "")
    kube = Kube(proxy.kubeconfig)
    with pytest.raises(KubeError, match=f"lists {API}, but answers 404") as refusal:
        kube.resource(API, "Probe")
    assert not isinstance(refusal.value, KindNotServed)
    assert not is_served(kube, crd("Probe"))
    proxy.refuse = lambda path: None
    assert is_served(kube, crd("Probe"))


def test_a_kind_whose_crd_was_deleted_is_known_not_to_be_served(kube):
    def served():
        try:
            kube.list(API, "Passing")
        except KubeError as error:
            return False if isinstance(error, KindNotServed) else None
        return True

    definition = kube.apply(crd("Passing"))
    until(served)
    kube.delete(definition["apiVersion"], definition["kind"], "", definition["metadata"]["name"])
    until(lambda: served() is False)
