"""Real watchers and workers carry each kind of change to Lattice."""

import contextlib
import itertools
import random

import pytest

from app.sandbox.fleet import log_lines
from app.sandbox.world import Sandbox
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.lattice.world import World
from tests.support.waiting import until

pytestmark = pytest.mark.slow

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}
EAGER_GC = {"TARGET_GROUP_GC_INTERVAL_SECONDS": "1"}


def programmed(shop, name, kind="HTTPRoute"):
    return shop.condition(name, "Programmed", kind).get("status") == "True"


def group_ids(shop):
    return {group["id"] for group in shop.state("targetGroups")}


def await_collection(shop):
    """Wait until a collection has begun and ended."""
    with shop.calls() as calls:
        until(lambda: calls.names.count("ListTargetGroups") >= 3)


def test_a_change_to_any_input_of_a_route_reaches_lattice(shop):
    far = shop.new_namespace()
    chosen = {"namespaces": {"from": "Selector", "selector": {"matchLabels": {"mesh": "yes"}}}}
    shop.delete("GatewayClass", "lattice")
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS, m.TLS]), m.route("r", m.rule("a")))
    with shop.fleet(**EAGER_GC):
        shop.apply(m.route("g", m.rule("a"), kind="GRPCRoute"))
        shop.apply(m.route("t", m.rule("b"), kind="TLSRoute", hostnames=["t.example.com"]))
        shop.apply(m.gateway_class())
        until(lambda: [shop.reaches(name, method="POST") for name in "rgt"] == [A, A, B])

        def attached():
            listeners = shop.get("Gateway", "mesh").get("status", {}).get("listeners", [])
            return [listener["attachedRoutes"] for listener in listeners]

        until(lambda: attached() == [1, 2, 1])
        until(lambda: shop.get("Gateway", "mesh")["status"].get("addresses"))

        shop.apply(m.endpoints("a", ["10.0.0.9"]))
        until(lambda: shop.reaches("r") == shop.reaches("g", method="POST") == {"10.0.0.9:8080"})

        shop.apply(m.route("r", m.rule(m.backend("c", namespace=far))))
        until(lambda: shop.condition("r", "ResolvedRefs")["reason"] == "RefNotPermitted")
        shop.apply(m.endpoints("c", ["10.0.0.3"], namespace=far), m.grant(shop.namespace, far))
        until(lambda: shop.condition("r", "ResolvedRefs")["reason"] == "BackendNotFound")
        shop.apply(m.service("c", namespace=far))
        until(lambda: shop.reaches("r") == {"10.0.0.3:8080"})

        shop.apply(m.group_policy("p", "a", healthCheck={"enabled": True, "path": "/up"}))
        until(lambda: "/up" in str([group["config"] for group in shop.state("targetGroups")]))

        shop.apply(m.gateway(listeners=[m.HTTP | {"allowedRoutes": chosen}]))
        until(lambda: not shop.state("serviceAssociations"))
        assert len(shop.state("services")) == 3
        labels = {"metadata": {"labels": {"mesh": "yes"}}}
        shop.kube.patch("v1", "Namespace", "", shop.namespace, labels)
        until(lambda: programmed(shop, "r"))

        doomed = [("Gateway", "mesh"), ("HTTPRoute", "r"), ("GRPCRoute", "g"), ("TLSRoute", "t")]
        for kind, name in doomed:
            shop.delete(kind, name)
        until(lambda: not any(shop.get(*key) for key in doomed))
        until(lambda: not shop.state("services") and not shop.state("targetGroups"))


def most_at_once(log):
    """The most runs that were between their first call and their last at one time."""
    spans = {}
    for call in log:
        spans.setdefault(call["run"], []).append(call["seq"])
    edges = sorted(edge for seqs in spans.values() for edge in [(seqs[0], 1), (seqs[-1] + 0.5, -1)])
    return max(itertools.accumulate(step for _, step in edges))


@pytest.mark.parametrize("crds", ["official_sandbox"])
def test_a_restart_adopts_in_parallel_writes_nothing_and_lets_an_endpoint_go_first(shop):
    names = [f"r{index}" for index in range(24)]
    for name in names:
        legacy.lay_out(shop, name, {"/": ["10.0.0.1"]})
    legacy.lay_out(shop, "busy", {"/a": ["10.0.0.1"], "/": ["10.0.0.2"]})
    shop.apply(*(m.route(name, m.rule("a")) for name in names))
    shop.apply(m.route("busy", m.rule("a", path="/a"), m.rule("b")))
    # Slow answers keep the backlog standing, however busy this machine is.
    shop.sim.configure(latency_ms=250)
    settings = EAGER_GC | {"ROUTE_MAX_CONCURRENT_RECONCILES": "3"}
    with shop.calls() as calls, shop.fleet(**settings):
        until(lambda: calls.names.count("GetRule") >= 3)
        assert calls.writes == []
        shop.apply(m.endpoints("b", ["10.0.0.9"]))
        until(lambda: shop.reaches("busy") == {"10.0.0.9:8080"})
        shop.sim.configure(latency_ms=0)
        until(lambda: all(programmed(shop, name) for name in names))
        await_collection(shop)
    assert calls.writes == ["RegisterTargets", "DeregisterTargets"]
    assert calls.names[: calls.names.index("RegisterTargets")].count("GetRule") < len(names) - 3
    of_routes = {call["run"] for call in calls.log if call["operation"] == "GetRule"}
    assert most_at_once([call for call in calls.log if call["run"] in of_routes]) == 3


@pytest.mark.parametrize("crds", ["official_sandbox"])
def test_a_failing_delete_backs_off_while_other_routes_go_on(shop):
    shop.deploy(m.route("stuck", m.rule("a")))
    shop.sim.configure(faults=[{"operation": "DeleteService", "message": "out of order"}])
    shop.delete("HTTPRoute", "stuck")
    with shop.fleet() as fleet:

        def waits():
            failures = [line for line in log_lines(fleet.workers[0]) if "retry_seconds" in line]
            return [line["retry_seconds"] for line in failures if line["key"].endswith("/stuck")]

        shop.apply(m.route("fine", m.rule("b")))
        until(lambda: programmed(shop, "fine") and len(waits()) >= 4)
        assert waits()[3] > 2 * waits()[0]
        assert "out of order" in shop.condition("stuck", "Programmed")["message"]
        shop.sim.configure(faults=[])
        until(lambda: shop.get("HTTPRoute", "stuck") is None)
    assert len(shop.state("services")) == 1


def test_under_route_churn_all_garbage_goes_and_nothing_wanted_or_foreign(shop):
    foreign, chance = legacy.foreign_groups(shop), random.Random(1)
    names, addresses = [f"r{index}" for index in range(4)], {"a": A, "b": B}
    shop.sim.configure(latency_ms=10, drain_seconds=0.3)
    settings = EAGER_GC | {"ROUTE_MAX_CONCURRENT_RECONCILES": "2"}

    def churn():
        wanted = {name: chance.choice("ab") for name in names}
        shop.apply(*(m.route(name, m.rule(backend)) for name, backend in wanted.items()))

        def moved():
            for name in names:
                # Whichever group a rule names, at whatever moment, has not been emptied.
                for group in shop.resolve(name)["targetGroups"]:
                    assert_serving(name, group)
            return all(shop.reaches(name) == addresses[wanted[name]] for name in names)

        until(moved)
        shop.delete("HTTPRoute", gone := chance.choice(names))
        until(lambda: shop.get("HTTPRoute", gone) is None)

    def assert_serving(name, group):
        if all(target["status"] == "DRAINING" for target in group["targets"]):
            pytest.fail(f"Route {name} sends to {group['name']}, which has no target.")

    with shop.calls() as calls, shop.fleet(workers=2, **settings):
        until(lambda: churn() or calls.writes.count("DeleteTargetGroup") >= 3, seconds=180)
        shop.apply(*(m.route(name, m.rule("a")) for name in names))
        until(lambda: all(shop.reaches(name) == A for name in names))
        serving = {shop.resolve(name)["targetGroups"][0]["id"] for name in names}
        until(lambda: group_ids(shop) == foreign | serving)
    assert all(shop.reaches(name) == A for name in names)
    assert not any(foreign & set(call["resources"]) for call in calls.log if call["write"])


@pytest.fixture
def east(shop, official_sandbox, monkeypatch, tmp_path):
    """The same namespace in a second cluster."""
    with contextlib.ExitStack() as stack:
        sandbox = official_sandbox
        if sandbox is shop.sandbox:
            sandbox = stack.enter_context(Sandbox(tmp_path / "east"))
        world = World(sandbox, monkeypatch, tmp_path, shop.namespace)
        stack.callback(world.close)
        yield world


def test_two_fleets_share_a_weighted_route_and_collect_only_their_own(shop, east):
    east.apply(m.service("a"), m.endpoints("a", ["10.1.0.1"]), m.export("a"))
    shop.apply(m.service_import("a", annotations={"aws-eks-cluster-name": "east"}))
    same_account = {"LATTICE_ENDPOINT": shop.sim.url, "AWS_ENDPOINT_URL": shop.sim.url}

    def shares():
        groups = shop.resolve("r")["targetGroups"]
        live = ((g["weight"], t) for g in groups for t in g["targets"] if t["status"] != "DRAINING")
        return {target["id"]: weight for weight, target in live}

    with east.fleet(CLUSTER_NAME="east", **same_account, **EAGER_GC), shop.fleet(**EAGER_GC):
        until(lambda: group_ids(shop))
        [exported] = group_ids(shop)
        shop.apply(m.route("r", m.rule(m.backend("a", weight=9), m.imported("a", weight=1))))
        until(lambda: shares() == {"10.0.0.1": 9, "10.1.0.1": 1})
        east.apply(m.endpoints("a", ["10.1.0.2"]))
        until(lambda: shares() == {"10.0.0.1": 9, "10.1.0.2": 1})

        # The route and its group are unknown to east, and the export to this cluster.
        strays = {
            legacy.group(shop, "HTTPRoute", "r", "b", [], cluster=c) for c in ("east", "sandbox")
        }
        until(lambda: not strays & group_ids(shop))
        assert shares() == {"10.0.0.1": 9, "10.1.0.2": 1}
        shop.delete("HTTPRoute", "r")
        until(lambda: group_ids(shop) == {exported})
        await_collection(shop)
        [group] = shop.state("targetGroups")
        assert [target["id"] for target in group["targets"]] == ["10.1.0.2"]
        east.delete("ServiceExport", "a")
        until(lambda: not group_ids(shop) and not east.get("ServiceExport", "a"))
