"""Only a direct order destroys. Any other mistake can be undone, and no domain is lost."""

import json
import time
from unittest import mock

import pytest

from tests.integration.lattice import manifests as m

A, MOVED = {"10.0.0.1:8080"}, {"10.0.0.9:8080"}
TYPO = m.gateway(listeners=[m.admitting({"mseh": "yes"})])


def serve(shop, count):
    routes = [f"r{index}" for index in range(count)]
    for name in routes:
        shop.deploy(m.route(name, m.rule("a")))
    return routes


def run(shop, routes, **options):
    for name in routes:
        shop.reconcile(name, **options)


def domains(shop):
    return {
        service["name"]: service["dnsEntry"]["domainName"] for service in shop.state("services")
    }


def reachable(shop, routes):
    return [name for name in routes if shop.resolve(name)["reachable"]]


def approvals(shop):
    return json.loads(shop.command("status", "--json").stdout)["approvals"]


def ten_minutes_later():
    return mock.patch("tasks.lattice.reconcile.breaker.wall_clock", return_value=time.time() + 601)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda shop: shop.delete("GatewayClass", "lattice"), "GatewayClassNotFound"),
        (lambda shop: shop.apply(m.gateway(class_name="latice")), "GatewayClassNotFound"),
        (lambda shop: shop.delete("Gateway", "mesh", force=True), "GatewayNotFound"),
        (
            lambda shop: shop.apply(m.gateway_class("x", "a.b/c"), m.gateway(class_name="x")),
            "OtherController",
        ),
    ],
    ids=["class-deleted", "class-mistyped", "gateway-lost", "controller-mistyped"],
)
def test_losing_the_class_takes_nothing_out_and_targets_still_follow(shop, mistake, reason):
    serve(shop, 1)
    before = domains(shop)
    mistake(shop)
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    with shop.calls() as calls:
        shop.reconcile("r0")
        shop.lose_redis()
        shop.reconcile("r0")
        shop.collect()
    assert calls.writes == ["RegisterTargets", "DeregisterTargets"]
    assert shop.reaches("r0") == MOVED
    assert shop.condition("r0", "Accepted")["reason"] == reason
    assert all(plan.changes == [] for plan in shop.plan())
    shop.apply(m.gateway_class(), m.gateway())
    shop.reconcile("r0")
    assert (shop.condition("r0", "Programmed")["status"], domains(shop)) == ("True", before)


def test_a_route_restored_before_its_class_keeps_its_service_and_follows_its_pods(shop):
    serve(shop, 1)
    shop.delete("HTTPRoute", "r0", force=True)
    shop.delete("GatewayClass", "lattice")
    shop.apply(m.route("r0", m.rule("a")), m.endpoints("a", ["10.0.0.9"]))
    shop.collect()
    shop.reconcile("r0")
    assert shop.reaches("r0") == MOVED
    assert shop.condition("r0", "Accepted")["reason"] == "GatewayClassNotFound"


def test_one_lost_parent_keeps_its_network_while_the_other_takes_edits(shop):
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second"))
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh", "second"]))
    shop.apply(m.gateway("second", class_name="latice"))
    shop.deploy(m.route("r", m.rule("b"), parents=["mesh", "second"]))
    shop.reconcile("r", verify=True)
    assert sorted(shop.resolve("r")["networks"]) == ["mesh", "second"]
    assert shop.reaches("r") == {"10.0.0.2:8080"}


def test_dropping_the_last_parent_deletes_the_service_however_long_aws_takes(shop):
    serve(shop, 1)
    shop.apply(m.gateway_class("x", "a.b/c"), m.gateway("theirs", class_name="x"))
    shop.sim.configure(
        faults=[{"operation": "DeleteService", "error": "ConflictException", "count": 1}]
    )
    with pytest.raises(Exception, match="DeleteService"):
        shop.deploy(m.route("r0", m.rule("a"), parents=["theirs"]))
    shop.reconcile("r0")
    assert (domains(shop), shop.get("HTTPRoute", "r0")["status"]["parents"]) == ({}, [])


def test_naming_a_gateway_that_does_not_exist_yet_keeps_the_service_and_its_domain(shop):
    serve(shop, 1)
    before = domains(shop)
    for name in ("secnod", "second"):
        shop.deploy(m.route("r0", m.rule("a"), parents=[name]))
        shop.reconcile("r0")
        shop.collect()
        assert (domains(shop), reachable(shop, ["r0"])) == (before, [])
        assert shop.condition("r0", "Accepted")["reason"] == "GatewayNotFound"
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second"))
    shop.reconcile("second", "Gateway", verify=True)
    shop.reconcile("r0")
    assert (domains(shop), shop.resolve("r0")["networks"]) == (before, ["second"])


def test_a_route_that_is_refused_loses_only_its_association(shop):
    serve(shop, 1)
    before = domains(shop)
    shop.apply(TYPO)
    with shop.calls() as calls:
        shop.reconcile("r0")
        shop.collect()
    assert calls.writes == ["DeleteServiceNetworkServiceAssociation"]
    assert shop.condition("r0", "Accepted")["reason"] == "NotAllowedByListeners"
    shop.apply(m.gateway())
    shop.reconcile("r0")
    assert (shop.reaches("r0"), domains(shop)) == (A, before)


@pytest.mark.parametrize(
    "mistake",
    [
        TYPO,
        m.gateway(annotations={"standalone": "true"}),
        m.gateway(listeners=[m.HTTP | {"port": 88}]),
    ],
    ids=["selector", "standalone", "port"],
)
def test_past_the_limit_the_rest_wait_and_undoing_the_cause_clears_the_wait(shop, mistake):
    shop.configure(REMOVAL_BREAKER_SERVICES="1")
    routes = serve(shop, 3)
    shop.apply(mistake, m.endpoints("a", ["10.0.0.9"]))
    run(shop, routes * 2)
    assert [shop.reaches(name, port=80) for name in routes[1:]] == [MOVED, MOVED]
    assert not (shop.resolve("r0")["reachable"] and shop.resolve("r0", port=80)["listener"])
    assert len(approvals(shop)) == 1
    shop.apply(m.gateway())
    run(shop, routes)
    assert (approvals(shop), reachable(shop, routes)) == ([], routes)


def test_a_wait_is_seen_everywhere_and_only_an_approval_ends_it(shop):
    routes = serve(shop, 8)
    shop.apply(TYPO)
    run(shop, routes[:7])
    assert reachable(shop, routes) == routes[5:]
    [approval] = approvals(shop)
    shown = shop.command("show", approval["id"]).stdout
    assert [name for name in routes if f"/{name} " in shown] == ["r5", "r6"]
    assert shop.condition("r5", "Programmed")["reason"] == "AwaitingApproval"
    assert any("waits for approval" in message for message in shop.warnings())
    assert approval["id"] in shop.command("status").stdout
    assert approval["id"] in shop.command("plan").stdout
    assert approval["id"] in shop.command("explain", "httproute/r5", "-n", shop.namespace).stdout

    shop.lose_redis()
    shop.configure()
    run(shop, routes, verify=True)
    with ten_minutes_later():
        run(shop, routes)
    assert reachable(shop, routes) == routes[5:]

    shop.command("approve", approval["id"])
    shop.lose_redis()
    run(shop, routes)
    assert reachable(shop, routes) == ["r7"]
    assert [found["summary"].split()[2] for found in approvals(shop)] == [f"r7-{shop.namespace}"]
    assert len(domains(shop)) == 8


def test_an_approval_is_used_once(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    serve(shop, 1)
    ids = []
    for _ in range(2):
        shop.apply(TYPO)
        shop.reconcile("r0")
        assert shop.reaches("r0") == A
        ids.append(approvals(shop)[0]["id"])
        shop.command("approve", ids[-1])
        shop.reconcile("r0")
        assert reachable(shop, ["r0"]) == []
        shop.apply(m.gateway())
        shop.reconcile("r0")
    with pytest.raises(Exception, match="was approved by admin"):
        shop.command("approve", ids[0])
    assert ids[0] != ids[1]


def test_direct_orders_never_wait(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="0", REMOVAL_BREAKER_PERCENT="0")
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second", listeners=[m.HTTP | {"port": 88}]))
    serve(shop, 3)
    shop.delete("HTTPRoute", "r0")
    shop.reconcile("r0")
    shop.deploy(m.route("r1", m.rule("a"), parents=["second"]))
    shop.deploy(m.route("r2", m.rule("a"), annotations={"standalone": "true"}))
    assert [shop.resolve(name)["networks"] for name in ("r1", "r2")] == [["second"], []]
    assert (len(domains(shop)), approvals(shop)) == (2, [])


def test_the_breaker_can_be_turned_off_while_removals_wait(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    routes = serve(shop, 2)
    shop.apply(TYPO)
    run(shop, routes)
    shop.configure(REMOVAL_BREAKER="false")
    run(shop, routes)
    assert (reachable(shop, routes), approvals(shop)) == ([], [])


def test_an_empty_cluster_loses_no_service_while_its_routes_come_back_one_by_one(shop):
    routes = serve(shop, 3)
    before = domains(shop)
    for name in routes:
        shop.delete("HTTPRoute", name, force=True)
    assert all("would wait for approval" in plan.notes[0] for plan in shop.plan())
    for name in routes:
        with ten_minutes_later():
            shop.collect()
        assert (domains(shop), len(approvals(shop))) == (before, 1)
        shop.deploy(m.route(name, m.rule("a")))
    shop.collect()
    assert (domains(shop), approvals(shop)) == (before, [])


def test_collection_past_the_limit_takes_none_until_approved_and_then_only_those(shop):
    shop.configure(REMOVAL_BREAKER_SERVICES="1")
    routes = serve(shop, 4)
    for name in routes[:2]:
        shop.delete("HTTPRoute", name, force=True)
    shop.deploy(m.route("r3", m.rule("b")))
    shop.collect()
    assert (len(domains(shop)), len(shop.state("targetGroups"))) == (4, 4)
    [approval] = approvals(shop)
    events = shop.kube.list("v1", "Event", "default", fields="reason=AwaitingApproval")
    assert any(approval["id"] in event["message"] for event in events)
    shop.delete("HTTPRoute", "r2", force=True)
    shop.collect()
    shop.command("approve", approval["id"])
    shop.collect()
    assert sorted(domains(shop)) == [f"{name}-{shop.namespace}" for name in routes[2:]]


def test_only_an_identity_that_may_patch_the_request_can_approve(shop, monkeypatch, tmp_path):
    shop.configure(REMOVAL_BREAKER_SERVICES="0")
    serve(shop, 1)
    shop.apply(TYPO)
    shop.reconcile("r0")
    [approval] = approvals(shop)
    rbac, name = "rbac.authorization.k8s.io", shop.namespace
    reader = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    shop.apply(
        m.manifest("v1", "ServiceAccount", name, "default"),
        m.manifest(f"{rbac}/v1", "Role", name, "default", rules=reader),
        m.manifest(f"{rbac}/v1", "RoleBinding", name, "default", **binding),
    )
    token = shop.sandbox.kubectl("create", "token", name).strip()
    (tmp_path / "reader").write_text(
        shop.sandbox.credentials.kubeconfig(shop.kube.transport.host, token)
    )
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "reader"))
    with pytest.raises(Exception, match="may not approve this"):
        shop.command("approve", approval["id"])
    shop.reconcile("r0")
    assert shop.reaches("r0") == A
