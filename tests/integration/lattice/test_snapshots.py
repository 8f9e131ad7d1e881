"""A new route is deployed from what the watcher saw, and anything else from fresh reads."""

import json
from unittest import mock

from app.api import Kind, Object
from app.fleet.queue import RunRequest
from app.watcher.index import Index
from app.watcher.snapshots import Snapshots
from tests.integration.lattice import manifests as m

ROUTE = Kind.of(m.GATEWAY_API, "HTTPRoute")


def take_snapshot(shop, name, unseen=()):
    """As a watcher would that has seen everything but these kinds."""
    index = Index(definitions := shop._inline.definitions)
    snapshots = Snapshots(definitions, index)
    for kind, api_version in index.watched.items():
        if kind.name not in unseen and kind.name != "DNSEndpoint":
            for found in map(Object, shop.kube.list(api_version, kind.name)):
                index.update(kind, (found.namespace, found.name), found)
                snapshots.update(kind, (found.namespace, found.name), found)
    key = ROUTE.key(shop.namespace, name)
    snapshot = snapshots.take(key, Object(shop.get("HTTPRoute", name)), lambda kind: True)
    return RunRequest(key, snapshot=snapshot)


def run(shop, request):
    """Return the run's outcome, and its requests to Kubernetes."""
    sent, transport = [], type(shop.kube.transport)
    send = transport.send

    def spy(self, method, path, **options):
        sent.append(f"{method} {path.rpartition('/')[2]}")
        return send(self, method, path, **options)

    with mock.patch.object(transport, "send", spy):
        return shop._inline.run(request.key, snapshot=request.snapshot), sent


def test_creating_a_route_takes_four_requests_and_reads_only_auth_policies(shop):
    shop.deploy(m.route("warm", m.rule("b")))
    shop.apply(m.route("r", m.rule("a")), m.group_policy("p", "a", protocol="HTTPS"))
    _, sent = run(shop, take_snapshot(shop, "r"))
    assert sent == ["PATCH r", "GET iamauthpolicies", "PATCH r", "PATCH status"]
    assert shop.reaches("r") == {"10.0.0.1:8080"}
    assert "HTTPS" in json.dumps(shop.state("targetGroups"))
    assert take_snapshot(shop, "r").snapshot is None


def test_what_the_watcher_has_not_seen_yet_is_read_and_not_taken_for_absent(shop):
    shop.apply(m.route("r", m.rule("a")))
    run(shop, take_snapshot(shop, "r", unseen=("GatewayClass", "Service", "EndpointSlice")))
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_a_restored_route_takes_nothing_from_its_service_on_a_snapshot(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.delete("HTTPRoute", "r", force=True)
    shop.apply(m.route("r", m.rule("a")), m.endpoints("a", ["10.0.0.7"]))
    request = take_snapshot(shop, "r")
    shop.apply(m.endpoints("a", ["10.0.0.1"]))
    with shop.calls() as calls:
        outcome, _ = run(shop, request)
        shop.reconcile("r")
    assert (outcome.after_seconds, calls.writes) == (0, [])
