"""Faults that users reported against the old controller, each on our CRDs and the official ones."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize(
    "crds", ["sandbox", pytest.param("official_sandbox", marks=pytest.mark.slow)]
)


def test_throttling_slows_parallel_routes_and_loses_none(shop):
    names = [f"r{i}" for i in range(8)]
    shop.apply(*(m.route(name, m.rule("a")) for name in names))
    throttle = {"error": "ThrottlingException", "probability": 0.15, "seed": 3}
    shop.sim.configure(faults=[throttle])
    shop.configure(ROUTE_MAX_CONCURRENT_RECONCILES="4")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shop.reconcile, names))
    assert sum(count["throttled"] for count in shop.sim.calls().values()) > 0
    assert [shop.reaches(name) for name in names] == [{"10.0.0.1:8080"}] * 8


def test_a_failing_delete_shows_its_error_spares_the_budget_and_finishes_later(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(faults=[{"operation": "DeleteService", "message": "out of order"}])
    shop.delete("HTTPRoute", "r")
    for _ in range(2):
        # Raising is what makes the engine back off.
        with shop.calls() as calls, pytest.raises(AwsError):
            shop.reconcile("r")
        assert calls.names.count("DeleteService") <= 3
    assert "out of order" in shop.condition("r", "Programmed")["message"]
    shop.sim.configure(faults=[])
    shop.reconcile("r")
    assert shop.get("HTTPRoute", "r") is None
    assert shop.state("services") == []


def test_a_wanted_group_survives_however_old_and_unreferenced(shop):
    shop.sim.configure(faults=[{"operation": "CreateRule", "error": "ValidationException"}])
    with pytest.raises(AwsError):
        shop.deploy(m.route("r", m.rule("a")))
    [group] = shop.state("targetGroups")
    assert group["serviceArns"] == []
    with shop.calls() as calls:
        shop.collect()
    assert calls.writes == []


DOOMED = [("Gateway", "mesh"), ("HTTPRoute", "r"), ("Service", "a")]


@pytest.mark.parametrize(
    "order", [*itertools.permutations(DOOMED)], ids=lambda o: o[0][0] + o[1][0]
)
def test_every_order_of_deletion_leaves_nothing(shop, order):
    shop.apply(m.route("r", m.rule("a")))
    shop.settle()
    shop.sim.configure(release_seconds=0.1, drain_seconds=0.1)
    for kind, name in order:
        shop.delete(kind, name)
        shop.settle()
    shop.collect_until_empty()
    assert [shop.get(kind, name) for kind, name in DOOMED] == [None] * 3


def test_there_is_one_group_per_backend_while_tag_search_lags(shop):
    shop.sim.configure(tag_lag_seconds=3600)
    shop.deploy(m.route("r", m.rule("a", "b")))
    shop.lose_redis()
    with shop.calls() as calls:
        shop.reconcile("r")
    assert calls.writes == []
    assert len(shop.state("targetGroups")) == 2


def test_a_protocol_change_drops_the_old_group_only_after_rules_have_moved(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(faults=[{"operation": "UpdateRule", "error": "ValidationException"}])
    shop.apply(m.group_policy("secure", "a", protocol="HTTPS"))
    with pytest.raises(AwsError):
        shop.reconcile("r")
    shop.collect()
    assert len(shop.state("targetGroups")) == 2
    assert shop.reaches("r") == {"10.0.0.1:8080"}

    shop.sim.configure(faults=[])
    shop.lose_redis()
    shop.reconcile("r")
    shop.collect()
    assert [group["config"]["protocol"] for group in shop.state("targetGroups")] == ["HTTPS"]
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def collide(shop):
    """Reconcile at once two routes whose names are cut to one. Return the winner and the loser."""
    names = ["twenty-characters-xx-1", "twenty-characters-xx-2"]
    shop.apply(*(m.route(name, m.rule(backend)) for name, backend in zip(names, "ab", strict=True)))
    shop.sim.configure(latency_ms=20)
    shop.configure(ROUTE_MAX_CONCURRENT_RECONCILES="2")
    barrier = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: (barrier.wait(), shop.reconcile(name)), names))
    shop.sim.configure(latency_ms=0)
    [service] = shop.state("services")
    return sorted(names, key=lambda name: name != service["tags"][m.P + "RouteName"])


def test_of_two_routes_cut_to_one_name_the_loser_says_so_and_can_be_deleted(shop):
    winner, loser = collide(shop)
    accepted = shop.condition(loser, "Accepted")
    assert (accepted["status"], accepted["reason"]) == ("False", "Conflicted")
    assert winner in accepted["message"]
    assert "service-name-override" in accepted["message"]
    shop.delete("HTTPRoute", loser)
    with shop.calls() as calls:
        shop.reconcile(loser)
    assert calls.writes == []
    assert shop.get("HTTPRoute", loser) is None


def test_deleting_the_winner_lets_the_loser_proceed(shop):
    winner, loser = collide(shop)
    shop.delete("HTTPRoute", winner)
    shop.reconcile(winner)
    assert ("HTTPRoute", loser) in shop.enqueued
    shop.reconcile(loser)
    assert shop.condition(loser, "Programmed")["status"] == "True"


def test_a_second_cluster_changes_nothing_until_it_may_take_over(shop):
    service = legacy.lay_out(shop, "r", {"/": ["10.9.9.9"]}, cluster="other")
    before = shop.sim.state()
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("a")))
        assert shop.condition("r", "Accepted")["reason"] == "Conflicted"
        shop.delete("HTTPRoute", "r")
        shop.reconcile("r")
        shop.collect()
    assert calls.writes == []
    assert shop.sim.state() == before

    shop.deploy(m.route("r", m.rule("a"), annotations={"allow-takeover-from": service.managed_by}))
    [taken], [association] = shop.state("services"), shop.state("serviceAssociations")
    parts = [taken, association, *taken["listeners"], *taken["listeners"][0]["rules"]]
    assert {part["tags"][m.P + "ManagedBy"] for part in parts} == {shop.managed_by}
    assert (taken["id"], shop.reaches("r")) == (service.id, {"10.0.0.1:8080"})
    shop.collect()
    assert len(shop.state("targetGroups")) == 2


def test_gateway_and_route_can_be_deleted_after_their_class(shop):
    shop.apply(m.route("r", m.rule("a")))
    shop.settle()
    doomed = [("GatewayClass", "lattice"), ("Gateway", "mesh"), ("HTTPRoute", "r")]
    for kind, name in doomed:
        shop.delete(kind, name)
    shop.lose_redis()
    shop.settle()
    assert [shop.get(kind, name) for kind, name in doomed] == [None] * 3
    shop.collect_until_empty()


@pytest.mark.parametrize("deployed_before", [False, True])
def test_a_route_that_cannot_be_built_can_be_deleted(shop, deployed_before):
    if deployed_before:
        shop.deploy(m.route("r", m.rule("a")))
    regex = {"path": {"type": "RegularExpression", "value": "/.*"}}
    shop.deploy(m.route("r", m.rule("gone", matches=[regex])))
    assert shop.condition("r", "Accepted")["reason"] == "UnsupportedValue"
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    assert shop.get("HTTPRoute", "r") is None
    shop.collect_until_empty()


@pytest.mark.parametrize("served", [8000, 8001])
def test_each_port_gets_a_group_and_the_old_one_keeps_its_port(shop, served):
    old = legacy.lay_out(shop, "r", {"/x": ["10.0.0.1"]}, port=served)
    shop.apply(
        m.service("a", {"x": 3000, "y": 3001}),
        m.endpoints("a", ["10.0.0.1"], {"x": 8000, "y": 8001}),
    )
    rules = m.rule(m.backend("a", 3000), path="/x"), m.rule(m.backend("a", 3001), path="/y")
    shop.deploy(m.route("r", *rules))
    assert shop.reaches("r", path="/x") == {"10.0.0.1:8000"}
    assert shop.reaches("r", path="/y") == {"10.0.0.1:8001"}
    [adopted] = [group for group in shop.state("targetGroups") if group["id"] in old.groups]
    assert [target["port"] for target in adopted["targets"]] == [served]
    with shop.calls() as calls:
        shop.reconcile("r", verify=True)
        shop.collect()
    assert calls.writes == []


def test_resources_in_creation_cause_a_quiet_requeue(shop):
    shop.sim.configure(create_seconds=0.3)
    shop.apply(m.route("r", m.rule("a")))
    with shop.calls() as calls:
        assert shop.reconcile("r").after <= 1
        assert shop.condition("r", "Programmed")["reason"] == "Pending"
        until(lambda: shop.reconcile("r") is None)
    assert calls.errors == []
    assert len(calls.writes) == 6
    assert shop.warnings() == []
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_a_rollout_drops_terminating_endpoints_and_adds_unready_ones(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(drain_seconds=3600)
    conditions = {"10.0.0.1": {"ready": True, "terminating": True}, "10.0.0.5": {"ready": False}}
    shop.apply(m.endpoints("a", list(conditions), conditions=conditions))
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.5:8080"}
    with shop.calls() as calls:
        shop.reconcile("r", verify=True)
    assert calls.writes == []


def test_status_carries_the_aws_message_and_is_not_rewritten(shop):
    shop.deploy(m.route("r", m.rule("a")))
    refusal = {"operation": "CreateRule", "error": "ValidationException", "message": "no thanks"}
    shop.sim.configure(faults=[refusal])
    shop.apply(m.route("r", m.rule("a", path="/new")))
    versions = set()
    for _ in range(2):
        with pytest.raises(AwsError):
            shop.reconcile("r")
        versions.add(shop.get("HTTPRoute", "r")["metadata"]["resourceVersion"])
    failed = shop.condition("r", "Programmed")
    assert (failed["status"], failed["reason"]) == ("False", "Failed")
    assert (failed["observedGeneration"], len(versions)) == (2, 1)
    assert "no thanks" in failed["message"]
    assert shop.condition("r", "Accepted")["status"] == "True"
    assert any("no thanks" in message for message in shop.warnings())

    shop.sim.configure(faults=[])
    shop.reconcile("r")
    assert shop.condition("r", "Programmed")["status"] == "True"
