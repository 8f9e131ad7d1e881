"""A mistake stays harmless through restores, failures and other edits."""

import time
from unittest import mock

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.lattice.test_mistakes import (
    MOVED,
    TYPO,
    approvals,
    domains,
    reachable,
    run,
    serve,
    ten_minutes_later,
)


def restore(shop, route, *, with_finalizer):
    """Make a route again with no status, as a backup tool or a GitOps sync does."""
    name = route["metadata"]["name"]
    finalizers = shop.get("HTTPRoute", name)["metadata"]["finalizers"] if with_finalizer else []
    shop.delete("HTTPRoute", name, force=True)
    shop.apply(route)
    shop.kube.patch(*shop._address("HTTPRoute", name), {"metadata": {"finalizers": finalizers}})


def add_second_gateway(shop):
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second"))


def delete_requests(shop):
    for found in shop.kube.list("v1", "ConfigMap", "default"):
        if (name := found["metadata"]["name"]).startswith("reconfleet-approval"):
            shop.kube.delete("v1", "ConfigMap", "default", name)


def fail_once(shop, operation):
    fault = {"operation": operation, "error": "AccessDeniedException", "count": 1}
    shop.sim.configure(faults=[fault])


@pytest.mark.parametrize("with_finalizer", [True, False])
def test_a_restored_route_stays_in_the_network_of_a_missing_gateway(shop, with_finalizer):
    add_second_gateway(shop)
    shop.deploy(route := m.route("r", m.rule("a"), parents=["mesh", "second"]))
    shop.delete("Gateway", "second", force=True)
    restore(shop, route, with_finalizer=with_finalizer)
    run(shop, ["r"] * 2)
    assert sorted(shop.resolve("r")["networks"]) == ["mesh", "second"]


def test_a_restored_route_does_not_take_another_controllers_gateway_for_ours(shop):
    shop.apply(m.gateway_class("x", "a.b/c"), m.gateway("theirs", class_name="x"))
    shop.deploy(route := m.route("r", m.rule("a"), parents=["mesh", "theirs"]))
    shop.delete("GatewayClass", "lattice")
    restore(shop, route, with_finalizer=True)
    shop.reconcile("r")
    shop.apply(m.gateway_class())
    shop.deploy(m.route("r", m.rule("a"), parents=["theirs"]))
    assert domains(shop) == {}


def test_a_route_restored_under_a_mistyped_controller_follows_its_pods(shop):
    serve(shop, 1)
    restore(shop, m.route("r0", m.rule("a")), with_finalizer=False)
    shop.apply(m.gateway_class("x", m.P + "gateway-api-controler"), m.gateway(class_name="x"))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    shop.collect()
    shop.reconcile("r0")
    assert shop.reaches("r0") == MOVED
    assert shop.condition("r0", "Accepted")["reason"] == "OtherController"


def test_a_move_between_our_gateways_while_their_class_is_missing_keeps_the_domain(shop):
    add_second_gateway(shop)
    serve(shop, 1)
    before = domains(shop)
    shop.delete("GatewayClass", "lattice")
    for parents in (["mesh"], ["mesh", "second"], ["second"]):
        shop.deploy(m.route("r0", m.rule("a"), parents=parents))
    assert domains(shop) == before


def test_a_route_that_waits_still_leaves_the_network_that_it_drops(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    add_second_gateway(shop)
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh", "second"]))
    shop.apply(TYPO)
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh"]))
    assert shop.resolve("r")["networks"] == ["mesh"]
    shop.apply(m.gateway())
    shop.reconcile("r")
    assert approvals(shop) == []


@pytest.mark.parametrize("step", ["DeleteListener", "DeleteServiceNetworkServiceAssociation"])
def test_an_order_that_fails_once_is_still_an_order(shop, step):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second", listeners=[m.HTTP | {"port": 88}]))
    serve(shop, 1)
    fail_once(shop, step)
    with pytest.raises(Exception, match=step):
        shop.deploy(m.route("r0", m.rule("a"), parents=["second"]))
    shop.reconcile("r0")
    assert (approvals(shop), shop.resolve("r0")["networks"]) == ([], ["second"])
    entries = shop.get("HTTPRoute", "r0")["status"]["parents"]
    assert [entry["parentRef"]["name"] for entry in entries] == ["second"]


def test_a_failure_does_not_end_a_wait(shop):
    shop.aws.create_service_network(name="shared")
    shop.configure(REMOVAL_BREAKER_SERVICES="0", DEFAULT_SERVICE_NETWORK="shared")
    shop.configure(ENABLE_SERVICE_NETWORK_OVERRIDE="true")
    serve(shop, 1)
    shop.configure(ENABLE_SERVICE_NETWORK_OVERRIDE="false")
    shop.reconcile("r0", verify=True)
    fail_once(shop, "ListListeners")
    with pytest.raises(Exception, match="ListListeners"):
        shop.reconcile("r0", verify=True)
    shop.reconcile("r0")
    assert (shop.resolve("r0")["networks"], len(approvals(shop))) == (["shared"], 1)


def test_undoing_the_cause_clears_the_wait_of_a_route_whose_edit_is_refused(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    serve(shop, 1)
    shop.deploy(m.route("r0", m.rule("a", **m.UNSUPPORTED)))
    for gateway, waiting in ((TYPO, 1), (m.gateway(), 0)):
        shop.apply(gateway)
        shop.reconcile("r0")
        assert len(approvals(shop)) == waiting


def test_deleting_a_routes_request_approves_nothing(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="1")
    routes = serve(shop, 2)
    shop.apply(TYPO)
    run(shop, routes)
    assert "no service network" in shop.condition("r0", "Programmed")["message"]
    delete_requests(shop)
    with ten_minutes_later():
        shop.reconcile("r1")
    assert (reachable(shop, routes), len(approvals(shop))) == (["r1"], 1)


def test_deleting_the_collectors_requests_approves_nothing(shop):
    for name in serve(shop, 3):
        shop.delete("HTTPRoute", name, force=True)
    shop.collect()
    shop.deploy(m.route("r0", m.rule("a")))
    delete_requests(shop)
    shop.collect()
    assert (len(domains(shop)), len(approvals(shop))) == (3, 1)


def test_a_new_cluster_with_some_routes_restored_loses_none_of_the_others(shop):
    for name in serve(shop, 3)[1:]:
        shop.delete("HTTPRoute", name, force=True)
    reader = "tasks.lattice.read.cluster.ClusterReader"
    with mock.patch(f"{reader}.created_at", return_value=time.time()):
        assert sum("would wait" in note for plan in shop.plan() for note in plan.notes) == 2
        shop.collect()
    assert (len(domains(shop)), len(approvals(shop))) == (3, 1)
