"""An IAMAuthPolicy guards its target before anyone can reach it, and until it is deleted."""

import json

import pytest

from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import manifests as m
from tests.integration.lattice.world import Killed
from tests.integration.policies import builders as b
from tests.integration.policies.builders import AUTH

ROUTE = m.route("r", m.rule("a"))
RECORD = m.P + "iam-auth-policy-resource-"


@b.on_both_crds
def test_a_policy_is_applied_changed_repaired_and_removed(shop):
    shop.deploy(ROUTE)
    with shop.calls() as calls:
        shop.deploy(b.auth("p"))
    assert calls.writes == ["TagResource", "PutAuthPolicy", "UpdateService"]
    assert b.in_force(shop) == b.allowing("reader")
    assert b.reason(shop, AUTH, "p") == "Programmed"
    [service], meta = shop.state("services"), shop.get(AUTH, "p")["metadata"]
    assert meta["finalizers"] == [m.P + "iam-auth-policy"]
    record = {"id": service["id"], "type": "Service", "name": service["name"]}
    assert meta["annotations"] == {RECORD + key: value for key, value in record.items()}

    shop.deploy(b.auth("p", role="writer"))
    assert b.in_force(shop) == b.allowing("writer")
    with shop.calls() as calls, shop.kubernetes_writes() as writes:
        shop.reconcile("p", AUTH, verify=True)
    assert calls.writes == writes == []

    shop.aws.update_service(serviceIdentifier=service["id"], authType="NONE")
    shop.aws.delete_auth_policy(resourceIdentifier=service["id"])
    shop.reconcile("p", AUTH, verify=True)
    assert b.in_force(shop) == b.allowing("writer")
    assert [event["reason"] for event in shop.events()] == ["DriftRepaired"]

    with shop.calls() as calls:
        b.remove(shop, AUTH, "p")
    assert calls.writes == ["UpdateService", "DeleteAuthPolicy", "UntagResource"]
    assert not shop.resolve("r")["guarded"]
    assert shop.get(AUTH, "p") is None


@pytest.mark.parametrize("target", ["HTTPRoute/r", "Gateway/mesh"])
def test_a_new_route_waits_for_its_policy(shop, target):
    shop.apply(b.auth("p", target))
    assert shop.deploy(ROUTE) is not None
    assert not shop.resolve("r")["reachable"]
    assert shop.resolve("r")["listener"] is None
    assert "IAMAuthPolicy" in shop.condition("r", "Programmed")["message"]
    shop.reconcile("p", AUTH)
    shop.reconcile("r")
    assert shop.resolve("r")["reachable"]
    assert shop.resolve("r")["guarded"]


@pytest.mark.parametrize("mistake", [{"text": "{"}, {"text": "[]"}, {"group": "gateway.k8s.io"}])
def test_a_policy_with_a_mistake_keeps_a_new_route_out_of_reach(shop, mistake):
    shop.apply(b.auth("p", **mistake), ROUTE)
    for _ in range(2):
        shop.reconcile_all()
    assert b.reason(shop, AUTH, "p") == "Invalid"
    assert not shop.resolve("r")["reachable"]
    shop.apply(b.auth("p"))
    shop.settle()
    assert shop.resolve("r")["reachable"]


def test_a_refused_call_is_reported_and_keeps_the_route_out_of_reach(shop):
    shop.sim.configure(faults=[{"operation": "UpdateService", "error": "AccessDeniedException"}])
    shop.apply(b.auth("p"))
    shop.deploy(ROUTE)
    with pytest.raises(AwsError):
        shop.reconcile("p", AUTH)
    shop.reconcile("r")
    assert b.reason(shop, AUTH, "p") == "Failed"
    assert "AccessDenied" in b.message(shop, AUTH, "p")
    assert not shop.resolve("r")["reachable"]


def test_a_service_that_is_made_again_is_guarded_again_first(shop):
    shop.apply(ROUTE, b.auth("p"))
    shop.settle()
    b.remove(shop, "HTTPRoute", "r")
    shop.reconcile("p", AUTH)
    assert b.reason(shop, AUTH, "p") == "TargetNotFound"
    shop.deploy(ROUTE)
    assert not shop.resolve("r")["reachable"]
    shop.settle()
    assert b.in_force(shop) == b.allowing("reader")


def test_a_serving_route_joins_a_guarded_gateway_only_once_it_is_guarded(shop):
    shop.aws.create_service_network(name="inner")
    shop.deploy(ROUTE)
    shop.apply(m.gateway("inner"), b.auth("p", "Gateway/inner"))
    shop.deploy(m.route("r", m.rule("b"), parents=["mesh", "inner"]))
    assert shop.resolve("r")["networks"] == ["mesh"]
    assert shop.reaches("r") == {"10.0.0.2:8080"}
    shop.settle()
    assert sorted(shop.resolve("r")["networks"]) == ["inner", "mesh"]


def test_a_bad_edit_leaves_the_old_policy_in_force(shop):
    shop.apply(ROUTE, m.route("s", m.rule("b")), b.auth("first", "HTTPRoute/s"), b.auth("p"))
    shop.settle()
    edits = [b.auth("p", target) for target in ("HTTPRoute/typo", "TLSRoute/r", "HTTPRoute/s")]
    for edit in (*edits, b.auth("p", text="{"), b.auth("p", "Gateway/mesh", text="{")):
        shop.deploy(edit)
        assert b.conditions(shop, AUTH, "p")["Accepted"]["status"] == "False"
        assert b.in_force(shop) == b.allowing("reader")
    b.remove(shop, AUTH, "p")
    assert not shop.resolve("r")["guarded"]


def test_a_policy_moves_with_its_target_ref(shop):
    shop.apply(ROUTE, m.route("s", m.rule("b")), b.auth("p"))
    shop.settle()
    shop.deploy(b.auth("p", "HTTPRoute/s"))
    assert (b.in_force(shop, "r"), b.in_force(shop, "s")) == (None, b.allowing("reader"))


def test_two_policies_swap_targets_with_neither_route_opened(shop):
    shop.apply(ROUTE, m.route("s", m.rule("b")), b.auth("p"), b.auth("q", "HTTPRoute/s", "writer"))
    shop.settle()
    shop.apply(b.auth("p", "HTTPRoute/s"), b.auth("q", role="writer"))
    with shop.calls() as calls:
        shop.settle()
    assert sorted(calls.writes) == ["PutAuthPolicy"] * 2 + ["TagResource"] * 2
    assert (b.in_force(shop, "r"), b.in_force(shop, "s")) == tuple(
        map(b.allowing, ["writer", "reader"])
    )
    assert "reconfleet.io/inherited" not in shop.get(AUTH, "q")["metadata"]["annotations"]


@b.on_both_crds
def test_the_oldest_policy_wins_and_hands_over_with_no_gap(shop):
    shop.apply(ROUTE, b.auth("p"), b.auth("q", role="writer"), b.auth("z", role="nobody"))
    shop.settle()
    assert b.reason(shop, AUTH, "q") == "Conflicted"
    assert f"{shop.namespace}/p" in b.message(shop, AUTH, "q")
    with shop.calls() as calls:
        b.remove(shop, AUTH, "z")
        assert b.in_force(shop) == b.allowing("reader")
        b.remove(shop, AUTH, "p")
        shop.reconcile("q", AUTH)
    assert calls.writes == ["TagResource", "PutAuthPolicy"]
    assert b.in_force(shop) == b.allowing("writer")


def test_an_heir_that_is_deleted_before_it_runs_still_cleans_up(shop):
    shop.apply(ROUTE, b.auth("p"), b.auth("q", role="writer"))
    shop.settle()
    b.remove(shop, AUTH, "p")
    b.remove(shop, AUTH, "q")
    assert not shop.resolve("r")["guarded"]


def test_a_policy_waits_for_one_that_may_be_undoing(shop):
    shop.apply(ROUTE, b.auth("p"))
    shop.settle()
    shop.delete(AUTH, "p")
    assert shop.deploy(b.auth("q", role="writer")) is not None
    assert b.reason(shop, AUTH, "q") == "Pending"
    shop.settle()
    assert b.in_force(shop) == b.allowing("writer")


def test_gateways_of_two_namespaces_contest_one_network(shop):
    far = shop.new_namespace()
    shop.apply(b.auth("p", "Gateway/mesh"), m.gateway(namespace=far))
    shop.apply(b.auth("p", "Gateway/mesh", role="writer", namespace=far))
    shop.settle()
    reasons = {b.reason(shop, AUTH, "p"): "reader", b.reason(shop, AUTH, "p", far): "writer"}
    assert reasons.keys() == {"Programmed", "Conflicted"}
    [network] = shop.state("serviceNetworks")
    assert network["authType"] == "AWS_IAM"
    answer = shop.aws.get_auth_policy(resourceIdentifier=network["id"])
    assert json.loads(answer["policy"]) == b.allowing(reasons["Programmed"])


def test_a_route_deleted_with_its_policy_is_never_open(shop):
    shop.apply(ROUTE, b.auth("p"))
    shop.settle()
    shop.delete("HTTPRoute", "r")
    b.remove(shop, AUTH, "p")
    assert shop.get(AUTH, "p") is None
    assert shop.resolve("r")["guarded"]


def test_a_service_that_another_cluster_took_over_is_not_opened(shop):
    shop.apply(ROUTE, b.auth("p"))
    shop.settle()
    shop.aws.tag_resource(resourceArn=shop.state("services")[0]["arn"], tags=b.FOREIGN)
    b.remove(shop, AUTH, "p")
    assert shop.get(AUTH, "p") is None
    assert shop.resolve("r")["guarded"]


def test_a_policy_that_never_applied_undoes_nothing(shop):
    shop.aws.update_service_network(serviceNetworkIdentifier=shop.network, authType="AWS_IAM")
    shop.deploy(b.auth("p", "Gateway/mesh", text="{"))
    b.remove(shop, AUTH, "p")
    assert shop.get(AUTH, "p") is None
    assert shop.state("serviceNetworks")[0]["authType"] == "AWS_IAM"


def test_a_record_copied_to_another_namespace_opens_nothing(shop):
    shop.aws.create_service_network(name="solo")
    shop.deploy(ROUTE)
    [service], far = shop.state("services"), shop.new_namespace()
    shop.aws.update_service(serviceIdentifier=service["id"], authType="AWS_IAM")
    record = {"iam-auth-policy-resource-id": service["id"]}
    shop.apply(m.gateway("solo", namespace=far))
    shop.apply(b.auth("p", "Gateway/solo", namespace=far, annotations=record))
    shop.reconcile("p", AUTH, namespace=far)
    assert b.reason(shop, AUTH, "p", far) == "Programmed"
    assert shop.resolve("r")["guarded"]


def test_a_run_killed_before_its_record_is_still_undone(shop):
    shop.deploy(ROUTE)
    with shop.killed_after(3), pytest.raises(Killed):
        shop.deploy(b.auth("p"))
    assert shop.resolve("r")["guarded"]
    b.remove(shop, AUTH, "p")
    assert not shop.resolve("r")["guarded"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_new_route_waits_for_its_networks_policy_in_any_namespace(shop, by_id):
    far, name = shop.new_namespace(), shop.network.rpartition("/")[2] if by_id else "mesh"
    shop.apply(m.gateway(name, namespace=far), b.auth("p", f"Gateway/{name}", namespace=far))
    shop.deploy(ROUTE)
    assert not shop.resolve("r")["reachable"]
    assert f"{far}/p" in shop.condition("r", "Programmed")["message"]
    shop.settle()
    assert shop.resolve("r")["reachable"]
    assert shop.resolve("r")["guarded"]


def test_policies_of_other_networks_and_namesake_routes_hold_nothing_back(shop):
    far = shop.new_namespace()
    shop.apply(m.gateway("inner", namespace=far), b.auth("p", "Gateway/inner", namespace=far))
    shop.apply(b.auth("q", "Gateway/mesh", namespace=far), b.auth("s", namespace=far))
    shop.deploy(ROUTE)
    assert shop.resolve("r")["reachable"]
