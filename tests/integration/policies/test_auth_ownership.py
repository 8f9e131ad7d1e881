"""Auth comes off only by a direct order from the policy that a tag says set it."""

import json
from unittest import mock

import pytest

from app.kube.client import Kube
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.integration.policies.builders import AUTH

ROUTE = m.route("r", m.rule("a"))
NETWORK_POLICY = b.auth("p", "Gateway/mesh")


def network_auth(shop):
    """The document that the network enforces, or None if it is open."""
    [network] = shop.state("serviceNetworks")
    return json.loads(network["authPolicy"]) if network["authType"] == "AWS_IAM" else None


def guard_by_hand(shop, role):
    shop.aws.put_auth_policy(resourceIdentifier=shop.network, policy=json.dumps(b.allowing(role)))
    shop.aws.update_service_network(serviceNetworkIdentifier=shop.network, authType="AWS_IAM")


def requiring_auth(found, value="true"):
    found["metadata"]["annotations"]["reconfleet.io/require-auth"] = value
    return found


@pytest.mark.parametrize("going", ["Namespace", "Gateway"])
def test_auth_stays_when_the_policy_goes_with_its_namespace_or_gateway(shop, going):
    far = shop.new_namespace()
    shop.apply(m.gateway(namespace=far), b.auth("p", "Gateway/mesh", namespace=far))
    shop.settle()
    if going == "Namespace":
        shop.kube.delete("v1", "Namespace", "", far)
    else:
        shop.delete("Gateway", "mesh", far)
    shop.apply(b.auth("q", "Gateway/mesh", role="intruder"))
    shop.delete(AUTH, "p", far)
    shop.reconcile("p", AUTH, namespace=far)
    assert (shop.get(AUTH, "p", far), network_auth(shop)) == (None, b.allowing("reader"))

    shop.reconcile("q", AUTH)
    assert b.reason(shop, AUTH, "q") == "Conflicted"
    b.remove(shop, AUTH, "q")
    assert network_auth(shop) == b.allowing("reader")


def test_nothing_is_undone_for_an_object_that_goes_with_its_crd(shop):
    shop.apply(NETWORK_POLICY, b.logs("p", "Gateway/mesh"), b.vpc("p"), b.network("p-net"))
    shop.settle()
    paths = [(AUTH, "p"), (b.LOGS, "p"), (b.VPC, "p"), ("ServiceNetwork", "p-net")]
    # The other tests of this session need the CRDs, so only the answer about them is changed.
    with mock.patch.object(Kube, "is_uninstalled", return_value=True), shop.calls() as calls:
        for path in paths:
            b.remove(shop, *path)
    assert calls.writes == []
    assert not any(shop.get(*path) for path in paths)


def test_uninstalling_the_gateway_api_waits_for_nothing_and_opens_nothing(shop):
    shop.apply(ROUTE, NETWORK_POLICY)
    shop.settle()
    with mock.patch.object(Kube, "is_uninstalled", return_value=True):
        b.remove(shop, "Gateway", "mesh")
    assert shop.get("Gateway", "mesh") is None
    with shop.without_crd("Gateway"):
        b.remove(shop, AUTH, "p")
    assert (shop.get(AUTH, "p"), network_auth(shop)) == (None, b.allowing("reader"))
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_auth_that_someone_else_set_is_neither_replaced_nor_undone(shop):
    guard_by_hand(shop, "platform")
    shop.deploy(NETWORK_POLICY)
    assert b.reason(shop, AUTH, "p") == "Conflicted"
    b.remove(shop, AUTH, "p")
    assert network_auth(shop) == b.allowing("platform")


def test_the_tag_that_a_conflict_names_gives_the_auth_to_the_policy(shop):
    guard_by_hand(shop, "platform")
    shop.deploy(NETWORK_POLICY)
    tag = f"{m.P}IAMAuthPolicy", f"sandbox/{shop.namespace}/p"
    assert "=".join(tag) in b.message(shop, AUTH, "p")
    shop.aws.tag_resource(resourceArn=shop.network, tags=dict([tag]))
    shop.reconcile("p", AUTH)
    assert network_auth(shop) == b.allowing("reader")


def test_a_policy_adopts_its_own_document_and_never_turns_that_auth_off(shop):
    guard_by_hand(shop, "reader")
    shop.deploy(NETWORK_POLICY)
    assert b.reason(shop, AUTH, "p") == "Programmed"
    shop.deploy(b.auth("p", "Gateway/mesh", role="writer"))
    b.remove(shop, AUTH, "p")
    assert network_auth(shop) == b.allowing("writer")


def test_a_networks_auth_from_before_the_tag_gets_only_the_tag_and_stays_its_policys(shop):
    guard_by_hand(shop, "reader")
    record = {"iam-auth-policy-resource-id": shop.network.rpartition("/")[2]}
    with shop.calls() as calls:
        shop.deploy(b.auth("p", "Gateway/mesh", annotations=record))
    assert calls.writes == ["TagResource"]
    b.remove(shop, AUTH, "p")
    assert network_auth(shop) is None


def test_two_clusters_with_one_document_do_not_take_turns(shop):
    guard_by_hand(shop, "reader")
    shop.aws.tag_resource(resourceArn=shop.network, tags={m.P + "IAMAuthPolicy": "other/infra/p"})
    with shop.calls() as calls:
        shop.deploy(NETWORK_POLICY)
        assert b.reason(shop, AUTH, "p") == "Programmed"
        b.remove(shop, AUTH, "p")
    assert calls.writes == []


def test_an_older_policy_with_the_same_document_takes_no_auth_from_another_namespace(shop):
    far = shop.new_namespace(f"{shop.namespace}-later")
    shop.apply(b.auth("q", "Gateway/elsewhere"))
    shop.apply(m.gateway(namespace=far), b.auth("p", "Gateway/mesh", namespace=far))
    shop.reconcile("p", AUTH, namespace=far)
    for role in ("reader", "intruder"):
        shop.deploy(b.auth("q", "Gateway/mesh", role=role))
        assert b.reason(shop, AUTH, "q") == "Conflicted"
    assert network_auth(shop) == b.allowing("reader")


def test_a_copied_record_opens_no_network(shop):
    guard_by_hand(shop, "reader")
    shop.deploy(ROUTE)
    record = {"iam-auth-policy-resource-id": shop.network.rpartition("/")[2]}
    shop.deploy(b.auth("p", annotations=record))
    assert b.reason(shop, AUTH, "p") == "Programmed"
    b.remove(shop, AUTH, "p")
    assert network_auth(shop) == b.allowing("reader")


def test_a_route_that_is_deleted_soon_after_its_policy_is_never_open(shop, undo_delay):
    undo_delay(60)
    shop.apply(ROUTE, b.auth("p"))
    shop.settle()
    assert b.remove(shop, AUTH, "p") is not None
    assert shop.resolve("r")["guarded"]
    assert "keeps its auth for 60 s" in b.message(shop, AUTH, "p")
    shop.delete("HTTPRoute", "r")
    shop.reconcile("p", AUTH)
    assert (shop.get(AUTH, "p"), shop.resolve("r")["guarded"]) == (None, True)


def test_a_policy_that_moves_guards_both_targets_for_a_minute(shop, undo_delay):
    undo_delay(60)
    shop.apply(ROUTE, m.route("s", m.rule("b")), b.auth("p"))
    shop.settle()
    shop.deploy(b.auth("p", "HTTPRoute/s"))
    assert shop.reconcile("p", AUTH) is not None
    assert b.in_force(shop, "r") == b.in_force(shop, "s") == b.allowing("reader")
    earlier = {"metadata": {"annotations": {"reconfleet.io/moved-at": "2020-01-01T00:00:00Z"}}}
    shop.kube.patch(m.AWS_API, AUTH, shop.namespace, "p", earlier)
    assert shop.reconcile("p", AUTH) is None
    assert (b.in_force(shop, "r"), b.reason(shop, AUTH, "p")) == (None, "Programmed")
    assert not any("reconfleet.io" in key for key in shop.get(AUTH, "p")["metadata"]["annotations"])


@pytest.mark.parametrize(("target", "value"), [("HTTPRoute/r", "true"), ("Gateway/mesh", "yes")])
def test_a_target_that_requires_auth_keeps_it_without_its_policy(shop, target, value):
    shop.apply(ROUTE, b.auth("p", target))
    shop.settle()
    found = m.gateway() if target == "Gateway/mesh" else m.route("r", m.rule("a"))
    shop.apply(requiring_auth(found, value))
    b.remove(shop, AUTH, "p")
    assert (shop.get(AUTH, "p"), shop.resolve("r")["guarded"]) == (None, True)
    assert any("require-auth" in warning for warning in shop.warnings())


def test_a_service_with_no_room_for_the_tag_is_guarded_all_the_same(shop):
    tags = ",".join(f"k{n}=v" for n in range(46))
    shop.deploy(m.route("r", m.rule("gone"), annotations={"tags": tags}))
    for role in ("reader", "writer"):
        shop.deploy(b.auth("p", role=role))
        assert b.in_force(shop) == b.allowing(role)
    b.remove(shop, AUTH, "p")
    assert not shop.resolve("r")["guarded"]


@pytest.mark.parametrize("is_serving", [False, True])
@pytest.mark.parametrize("target", ["HTTPRoute/r", "Gateway/mesh"])
def test_a_target_that_requires_auth_serves_only_with_its_policy(shop, target, is_serving):
    if is_serving:
        shop.deploy(ROUTE)
    found = m.gateway() if target == "Gateway/mesh" else m.route("r", m.rule("a"))
    shop.apply(ROUTE, requiring_auth(found))
    for _ in range(2):
        shop.reconcile("r")
        assert not shop.resolve("r")["reachable"]
    assert "require-auth" in shop.condition("r", "Programmed")["message"]
    shop.deploy(b.auth("p", target))
    shop.reconcile("r")
    assert shop.resolve("r")["reachable"]
    assert shop.resolve("r")["guarded"]
