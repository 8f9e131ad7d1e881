"""While a route changes, no request that it serves fails, and nobody that it refuses gets in."""

import threading
from unittest import mock

import pytest

from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.integration.policies.test_auth_ownership import requiring_auth

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}


def shares(shop):
    """The weight that each target's group has."""
    groups = shop.resolve("r")["targetGroups"]
    return {target["id"]: group["weight"] for group in groups for target in group["targets"]}


def granted(shop, kind):
    """Return a new namespace, whose Service or ServiceImport `c` the route may use."""
    far = shop.new_namespace()
    grant, export = m.grant(shop.namespace, far), m.export("c")
    shop.apply(m.service("c", namespace=far), m.endpoints("c", ["10.0.0.3"], namespace=far))
    if kind == "ServiceImport":
        export["metadata"]["namespace"] = far
        grant["spec"]["to"] = [{"group": m.P.rstrip("/"), "kind": kind}]
        shop.apply(export, m.service_import("c", namespace=far))
        shop.reconcile("c", "ServiceExport", namespace=far)
    shop.apply(grant)
    return far


@pytest.mark.parametrize(
    ("rule", "finally_"),
    [
        (m.rule("b"), {"10.0.0.2": 1}),
        (m.rule(m.backend("a", weight=9), "b"), {"10.0.0.1": 9, "10.0.0.2": 1}),
    ],
    ids=["switch", "canary"],
)
def test_a_new_backend_has_no_weight_until_its_probes_pass(shop, rule, finally_):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(unhealthy_targets=["10.0.0.2"])
    assert shop.deploy(m.route("r", rule)).after <= 10
    assert shares(shop) == {"10.0.0.1": 1, "10.0.0.2": 0}
    programmed = shop.condition("r", "Programmed")
    assert programmed["reason"] == "WaitingForTargets"
    assert "If its probes never pass" in programmed["message"]

    shop.apply(m.endpoints("a", ["10.0.0.1", "10.0.0.9"]))
    shop.lose_redis()
    shop.collect()
    shop.reconcile("r")
    assert shop.reaches("r") == A | {"10.0.0.9:8080"}
    shop.apply(m.endpoints("a", ["10.0.0.1"]))
    shop.sim.configure(unhealthy_targets=[])
    assert shop.reconcile("r") is None
    assert shares(shop) == finally_


def test_a_switch_does_not_wait_if_the_old_backend_is_no_healthier(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(unhealthy_targets=["10.0.0.1", "10.0.0.2"])
    shop.deploy(m.route("r", m.rule("b")))
    assert shares(shop) == {"10.0.0.2": 1}


@pytest.mark.parametrize("is_registered", [False, True])
def test_a_switch_waits_while_the_old_backends_new_pods_may_yet_pass(shop, is_registered):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(healthy_seconds=600)
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    if is_registered:
        shop.reconcile("r")
    shop.deploy(m.route("r", m.rule("b")))
    weights = shares(shop)
    assert (weights["10.0.0.9"], weights["10.0.0.2"]) == (1, 0)


def test_a_switch_waits_while_an_old_backend_without_probes_gets_new_pods(shop):
    shop.apply(m.group_policy("p", "a", healthCheck={"enabled": False}))
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(healthy_seconds=600)
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    shop.deploy(m.route("r", m.rule("b")))
    assert shop.reaches("r") == {"10.0.0.9:8080"}


def test_a_switch_does_not_wait_if_the_old_backend_has_no_pods_left(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(healthy_seconds=600)
    shop.apply(m.endpoints("a", []))
    shop.deploy(m.route("r", m.rule("b")))
    assert shares(shop) == {"10.0.0.2": 1}


@pytest.mark.parametrize("kind", ["Service", "ServiceImport"])
def test_a_backend_whose_grant_goes_during_a_switch_gets_no_more_requests(shop, kind):
    far, ref = granted(shop, kind), m.backend("c") if kind == "Service" else m.imported("c")
    shop.deploy(m.route("r", m.rule(ref | {"namespace": far})))
    shop.sim.configure(unhealthy_targets=["10.0.0.2"])
    shop.deploy(m.route("r", m.rule("b")))
    assert shop.reaches("r") == {"10.0.0.3:8080"}
    shop.delete("ReferenceGrant", "grant", far)
    shop.reconcile("r")
    assert shop.reaches("r") == B


def test_a_group_whose_endpoints_are_all_replaced_is_never_empty(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    shop.sim.configure(faults=[{"operation": "RegisterTargets", "count": 3}])
    seen = []
    with shop.after_each_write(lambda: seen.append(len(shop.reaches("r")))):
        with pytest.raises(AwsError):
            shop.reconcile("r")
        shop.reconcile("r")
    assert (seen, shop.reaches("r")) == ([2, 1], {"10.0.0.9:8080"})


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_new_selector_leaves_running_pods_in_the_group_until_a_new_one_is_healthy(
    shop, is_exported
):
    service, owner = m.service("a"), m.export("a") if is_exported else m.route("a", m.rule("a"))
    service["spec"]["selector"] = {"version": "green"}
    shop.apply(service, m.endpoints("a", ["10.0.0.1", "10.0.0.5", "10.0.0.6"]))
    for name, address, is_ready in [("blue", "10.0.0.1", "True"), ("sick", "10.0.0.5", "False")]:
        pod = m.manifest("v1", "Pod", name, spec=b.pod_template()["spec"])
        pod["spec"]["nodeName"] = "elsewhere"
        shop.apply(pod)
        ready = {"type": "Ready", "status": is_ready}
        shop.set_status("Pod", name, {"podIPs": [{"ip": address}], "conditions": [ready]})
    shop.deploy(owner)
    if is_exported:
        shop.apply(m.service_import("a"))
        shop.deploy(m.route("a", m.rule(m.imported("a"))))

    shop.sim.configure(unhealthy_targets=["10.0.0.9"])
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    for verify in (False, True):
        assert shop.reconcile("a", owner["kind"], verify=verify).after <= 10
        assert shop.reaches("a") == A | {"10.0.0.9:8080"}
    assert is_exported or shop.condition("a", "Programmed")["reason"] == "WaitingForTargets"
    shop.sim.configure(unhealthy_targets=[])
    assert shop.reconcile("a", owner["kind"]) is None
    assert shop.reaches("a") == {"10.0.0.9:8080"}


def test_a_full_group_makes_only_as_much_room_as_it_needs(shop):
    shop.configure(LATTICE_TARGETS_PER_GROUP="3")
    shop.sim.configure(quotas={"targets_per_target_group": 3})
    shop.apply(m.endpoints("a", ["10.0.0.1", "10.0.0.2"]))
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.8", "10.0.0.9"]))
    seen = []
    with shop.after_each_write(lambda: seen.append(len(shop.reaches("r")))):
        shop.reconcile("r")
    assert seen == [1, 3, 2]


def test_without_probes_only_ready_pods_and_those_at_our_gate_are_targets(shop):
    addresses = {"ready": "10.0.0.1", "starting": "10.0.0.5", "gated": "10.0.0.6"}
    unready = {addresses[name]: {"ready": False} for name in ("starting", "gated")}
    endpoints = m.endpoints("a", addresses.values(), conditions=unready)
    for endpoint, name in zip(endpoints["endpoints"], addresses, strict=True):
        endpoint["targetRef"] = {"kind": "Pod", "name": name}
    shop.apply(m.gateway(listeners=[m.HTTPS]), endpoints)
    pod = m.manifest("v1", "Pod", "gated", spec=b.pod_template(gates=[b.GATE])["spec"])
    pod["spec"]["nodeName"] = "elsewhere"
    shop.apply(pod)
    assert shop.deploy(m.route("r", m.rule("a"), kind="GRPCRoute")).after <= 10
    assert shop.reaches("r", method="POST") == A
    shop.set_status("Pod", "gated", {"conditions": [{"type": "ContainersReady", "status": "True"}]})
    shop.reconcile("r", "GRPCRoute")
    assert shop.reaches("r", method="POST") == A | {"10.0.0.6:8080"}


@pytest.mark.parametrize(
    "wrong", [m.UNSUPPORTED, {"timeouts": {"request": "1ms"}}], ids=["filters", "timeouts"]
)
def test_a_refused_route_still_loses_what_its_gateway_takes_away(shop, wrong):
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS]))
    shop.deploy(m.route("r", m.rule("a")))
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway("second", listeners=[m.HTTP, m.HTTPS]))
    both = ["mesh", "second"]
    shop.deploy(m.route("r", m.rule("a"), parents=both))
    shop.deploy(m.route("r", m.rule("b", **wrong), parents=both))
    shop.apply(m.gateway(listeners=[m.HTTPS]))
    shop.apply(m.gateway("second", listeners=[m.admitting({"team": "other"})]))
    shop.reconcile("r")
    assert shop.resolve("r")["networks"] == ["mesh"]
    assert (shop.resolve("r", port=80)["listener"], shop.reaches("r", port=443)) == (None, A)


@pytest.mark.parametrize("is_on_gateway", [False, True])
def test_a_refused_route_leaves_its_network_if_auth_that_is_required_is_missing(
    shop, is_on_gateway
):
    shop.deploy(m.route("r", m.rule("a")))
    route = m.route("r", m.rule("a", **m.UNSUPPORTED))
    shop.apply(route, requiring_auth(m.gateway() if is_on_gateway else route))
    shop.reconcile("r")
    assert not shop.resolve("r")["reachable"]
    assert "in no service network" in shop.condition("r", "Programmed")["message"]


@pytest.mark.parametrize("operation", ["ListCertificates", "TagResource"])
def test_a_call_that_fails_does_not_hold_up_a_revocation(shop, operation):
    shop.client("acm").request_certificate(DomainName="r.example.com")
    shop.aws.create_service_network(name="second")
    shop.apply(m.gateway(listeners=[m.HTTPS]), m.gateway("second", [m.HTTPS]))
    host = ["r.example.com"]
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh", "second"], hostnames=host))
    shop.lose_redis()
    shop.sim.configure(faults=[{"operation": operation, "error": "AccessDeniedException"}])
    with pytest.raises(AwsError, match=operation):
        shop.deploy(m.route("r", m.rule("a", timeouts={"request": "2m"}), hostnames=host))
    assert (shop.resolve("r")["networks"], shop.reaches("r")) == (["mesh"], A)


def test_a_port_opens_only_once_a_network_that_does_not_allow_it_has_been_left(shop):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner", [m.HTTPS]))
    shop.deploy(m.route("r", m.rule("a"), parents=["inner"]))
    shop.sim.configure(delete_seconds=3600)
    with shop.calls() as calls:
        assert shop.deploy(m.route("r", m.rule("a"))).after <= 10
    assert calls.writes == ["DeleteServiceNetworkServiceAssociation", "DeleteListener"]
    assert shop.condition("r", "Programmed")["reason"] == "LeavingNetwork"


@pytest.mark.parametrize(("weight", "reached"), [(99, 500), (1, B)])
def test_a_refused_routes_canary_does_not_take_over_from_a_revoked_import(shop, weight, reached):
    far = granted(shop, "ServiceImport")
    refs = m.imported("c", namespace=far, weight=weight), m.backend("b", weight=100 - weight)
    shop.deploy(m.route("r", m.rule(*refs)))
    shop.delete("ReferenceGrant", "grant", far)
    shop.deploy(m.route("r", m.rule(*refs, **m.UNSUPPORTED)))
    assert shop.reaches("r") == reached


def test_a_standalone_route_gets_no_listener_before_its_policy(shop):
    shop.apply(b.auth("p"))
    shop.deploy(m.route("r", m.rule("a"), annotations={"standalone": "true"}))
    assert shop.state("services")[0]["listeners"] == []
    shop.settle()
    assert shop.resolve("r")["listener"]


def test_a_new_routes_independent_calls_are_made_side_by_side(shop):
    second, third, write = threading.Barrier(2), threading.Barrier(3), Aws.write
    rounds = {"CreateListener": second, "CreateTargetGroup": second}
    rounds |= {"CreateRule": third, "RegisterTargets": third}

    def meeting(aws, operation, what, **params):
        if operation in rounds:
            rounds[operation].wait(timeout=20)
        return write(aws, operation, what, **params)

    with mock.patch.object(Aws, "write", meeting):
        shop.deploy(m.route("r", m.rule("a", path="/two-rules")))
    assert shop.reaches("r", path="/two-rules") == A


def test_a_route_that_names_a_missing_gateway_is_stalled_with_that_cause(shop):
    shop.apply(m.gateway_class("x", "a.b/c"), m.gateway("theirs", class_name="x"))
    for parents, is_stalled in [(["mseh"], True), (["theirs"], False), (["mesh", "mseh"], True)]:
        shop.deploy(m.route("r", m.rule("a"), parents=parents))
        shop.reconcile("r")
        assert ("/mseh does not exist" in shop.command("status").stdout) == is_stalled, parents
