"""What the old controller left is adopted as it stands, and a plan says so beforehand."""

import json

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m

pytestmark = pytest.mark.slow


@pytest.fixture
def inherited(shop):
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS, m.TLS]))
    a, b = ["10.0.0.1"], ["10.0.0.2"]
    legacy.lay_out(shop, "web", {"/a": a, "/": b})
    legacy.lay_out(shop, "rpc", {"/": a}, kind="GRPCRoute")
    legacy.lay_out(shop, "tls", {"/": a}, kind="TLSRoute", domain="tls.example.com")
    probe = {"enabled": True, "protocol": "HTTP", "path": "/up"}
    legacy.group(shop, "ServiceExport", None, "b", b, protocol="HTTPS", healthCheck=probe)
    http = [{"name": "mesh", "sectionName": "http"}]
    shop.apply(
        m.route("web", m.rule("a", path="/a"), m.rule("b"), parents=http),
        m.route("rpc", m.rule("a"), kind="GRPCRoute"),
        m.route("tls", m.rule("a"), kind="TLSRoute", hostnames=["tls.example.com"]),
        m.export("b"),
        m.group_policy("p", "b", "ServiceExport", protocol="HTTPS", healthCheck={"path": "/up"}),
    )
    return shop


@pytest.mark.parametrize("crds", ["sandbox", "official_sandbox"])
@pytest.mark.parametrize("tagging", [True, False])
def test_the_old_layout_plans_no_change_and_gets_no_write(inherited, tagging):
    inherited.configure(DISABLE_TAGGING_SERVICE_API=str(not tagging))
    with inherited.calls() as calls:
        plans = inherited.plan()
        inherited.settle(verify=True)
        inherited.collect()
    assert [(plan.changes, plan.error) for plan in plans] == [([], None)] * 4
    assert [plan.name for plan in plans if plan.notes] == ["web"]  # Its prefix also takes /ab.
    assert calls.writes == []
    assert ("GetResources" in calls.names) == tagging
    assert inherited.condition("web", "Programmed")["status"] == "True"


def test_a_plan_writes_nothing_and_names_the_writes_that_the_fleet_then_makes(inherited):
    shop = inherited
    shop.apply(m.endpoints("a", ["10.0.0.8"]), m.route("new", m.rule("b"), m.rule(m.imported("a"))))
    shop.apply(m.export("a"), m.service_import("a"), m.route("rpc", m.rule("b"), kind="GRPCRoute"))
    shop.delete("TLSRoute", "tls")
    with shop.calls() as calls, shop.kubernetes_writes() as writes:
        plans = shop.plan()
    assert (calls.writes, writes) == ([], [])

    with shop.calls() as calls:
        shop.settle(verify=True)
        made = calls.writes
        shop.collect()
        shop.collect()
    collected = [op for op in calls.writes[len(made) :] if op != "DeregisterTargets"]
    planned = [change.operation for plan in plans for change in plan.changes]
    assert sorted(planned) == sorted(made + collected)
    assert not any(plan.changes for plan in shop.plan())


def test_the_plan_command_tells_changes_from_none_by_its_exit_code(inherited):
    assert inherited.command("plan").exit_code == 0
    inherited.apply(m.endpoints("b", []), m.route("bad", m.rule("a", **m.UNSUPPORTED)))
    table = inherited.command("plan")
    assert table.exit_code == 2
    assert "1 target" in table.stdout
    assert "filters" in table.stdout
    listed = json.loads(inherited.command("plan", "--json").stdout)["plans"]
    [web] = [plan for plan in listed if plan["name"] == "web"]
    assert [change["action"] for change in web["changes"]] == ["delete"]

    denied = {"operation": "ListRules", "error": "AccessDeniedException"}
    inherited.sim.configure(faults=[denied])
    assert inherited.command("plan").exit_code == 1


def test_what_the_old_controller_made_after_the_last_listing_is_adopted_too(shop):
    shop.collect()
    old = legacy.lay_out(shop, "r", {"/": ["10.0.0.1"]})
    shop.deploy(m.route("r", m.rule("a")))
    assert [group["id"] for group in shop.state("targetGroups")] == old.groups


def test_an_old_group_of_a_refused_route_is_refilled_after_standing_empty(shop):
    legacy.lay_out(shop, "r", {"/": ["10.0.0.1"]})
    shop.apply(m.service("a", {"metrics": 90, "web": 80}))
    shop.apply(m.route("r", m.rule("a", **m.UNSUPPORTED)))
    for addresses, port in [([], 8080), (["10.0.0.7"], 8080), (["10.0.0.7"], 8081)]:
        shop.apply(m.endpoints("a", addresses, {"metrics": 9090, "web": port}))
        shop.reconcile("r")
        assert shop.reaches("r") == {f"{address}:{port}" for address in addresses}


def test_a_plan_keeps_the_serving_group_of_a_refused_route(shop):
    legacy.lay_out(shop, "r", {"/": ["10.0.0.1", "10.0.0.5"]})
    shop.apply(m.route("r", m.rule("b", **m.UNSUPPORTED)))
    [plan] = shop.plan()
    assert [change.operation for change in plan.changes] == ["DeregisterTargets"]
