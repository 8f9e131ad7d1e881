"""An upgrade or a switch moves no traffic by itself. One approval applies the new rules."""

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.lattice.test_mistakes import approvals
from tests.integration.lattice.test_terms import CA, gateway_with

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}
ADDRESSES = ["10.0.0.1"], ["10.0.0.2"]
SHADOWED = m.rule("a"), m.rule("b", path="/api")


def inherit(shop, name):
    legacy.lay_out(shop, name, dict(zip(["/", "/api"], ADDRESSES, strict=True)))
    shop.apply(m.route(name, *SHADOWED))


def approve(shop):
    [approval] = approvals(shop)
    shop.command("approve", approval["id"])


def test_a_new_service_matches_as_the_specification_says(shop):
    shop.deploy(m.route("r", *SHADOWED))
    assert [shop.reaches("r", path=path) for path in ("/api", "/api-admin")] == [B, A]
    assert approvals(shop) == []


def test_routes_whose_answers_would_change_keep_them_until_one_approval(shop):
    inherit(shop, "r")
    inherit(shop, "s")
    legacy.lay_out(shop, "plain", {"/": ADDRESSES[0]})
    shop.apply(m.route("plain", m.rule("a")))
    with shop.calls() as calls:
        notes = {plan.name: " ".join(plan.notes) for plan in shop.plan() if plan.notes}
        shop.settle(verify=True)
        shop.collect()
    assert (calls.writes, sorted(notes)) == ([], ["r", "s"])
    assert f"/api gets Service {shop.namespace}/b:80, not Service" in notes["r"]
    assert shop.condition("r", "Programmed")["status"] == "True"
    assert "reconfleet approve" in shop.condition("r", "Accepted")["message"]

    approve(shop)
    shop.settle()
    shop.lose_redis()
    shop.settle(verify=True)
    assert [shop.reaches(name, path="/api") for name in "rs"] == [B, B]
    assert approvals(shop) == []


def test_a_route_that_waits_takes_edits_by_its_old_rules_and_asks_afresh(shop):
    inherit(shop, "r")
    shop.reconcile("r")
    approve(shop)
    shop.deploy(m.route("r", m.rule("b"), m.rule("a", path="/api")))
    assert (shop.reaches("r"), shop.reaches("r", path="/api")) == (B, B)
    approve(shop)
    shop.reconcile("r")
    assert (shop.reaches("r"), shop.reaches("r", path="/api")) == (B, A)


def test_a_route_that_both_rules_agree_on_gets_the_new_ones_for_its_next_edit(shop):
    legacy.lay_out(shop, "r", {"/": ADDRESSES[0]})
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(m.route("r", *SHADOWED))
    assert (shop.reaches("r", path="/api"), approvals(shop)) == (B, [])


def test_list_order_asks_for_nothing(shop):
    shop.configure(ROUTE_MATCHING="list-order")
    inherit(shop, "r")
    with shop.calls() as calls:
        shop.reconcile("r")
    assert (calls.writes, approvals(shop), shop.reaches("r", path="/api")) == ([], [], A)


def test_an_edit_that_was_refused_for_its_timeouts_does_not_apply_by_itself(shop):
    legacy.lay_out(shop, "r", {"/": ADDRESSES[0]})
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("b", timeouts={"request": "2m"})))
    assert calls.writes == []
    approve(shop)
    shop.reconcile("r")
    assert shop.reaches("r") == B


def test_a_network_that_is_left_by_approval_is_not_joined_again(shop):
    legacy.lay_out(shop, "r", {"/": ADDRESSES[0]}, kind="GRPCRoute")
    shop.apply(gateway_with([m.HTTPS], tls={"frontend": {"default": CA}}))
    route = m.route("r", m.rule("a"), kind="GRPCRoute")
    shop.deploy(route)
    assert shop.resolve("r")["networks"] == ["mesh"]
    approve(shop)
    shop.reconcile("r", "GRPCRoute")
    shop.delete("GRPCRoute", "r", force=True)
    shop.deploy(route)
    assert (shop.resolve("r")["networks"], approvals(shop)) == ([], [])


def test_the_old_rules_open_no_network_or_port_that_the_new_ones_refuse(shop):
    inherit(shop, "r")
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner", [m.HTTPS]))
    shop.apply(gateway_with([m.HTTP, m.HTTPS], tls={"frontend": {"default": CA}}))
    with shop.calls() as calls:
        shop.deploy(m.route("r", *SHADOWED, parents=["mesh", "inner"]))
    assert calls.writes == []
    assert "does not gain network inner or the HTTPS" in shop.condition("r", "Accepted")["message"]


@pytest.mark.parametrize("was_in_use", [False, True])
def test_the_old_rules_keep_but_never_gain_another_namespaces_group(shop, was_in_use):
    far, export = shop.new_namespace(), m.export("vault")
    export["metadata"]["namespace"] = far
    shop.apply(m.service("vault", namespace=far), m.endpoints("vault", ["10.0.0.9"], namespace=far))
    shop.apply(export, m.grant(shop.namespace, far))
    shop.reconcile("vault", "ServiceExport", namespace=far)
    [group] = shop.state("targetGroups")
    inherit(shop, "r")
    shop.apply(m.service_import("x", annotations={"target-group-arn": group["arn"]}))
    route = m.route("r", m.rule(m.imported("x")), SHADOWED[1])
    if was_in_use:
        shop.deploy(route)
    shop.delete("ReferenceGrant", "grant", far)
    shop.deploy(route)
    assert shop.reaches("r") == ({"10.0.0.9:8080"} if was_in_use else 500)


def test_the_old_rules_keep_but_never_gain_a_backend_with_a_tls_policy(shop):
    legacy.lay_out(shop, "r", {"/": ADDRESSES[0]})
    targets = [{"group": "", "kind": "Service", "name": name} for name in "ab"]
    shop.apply(m.manifest(m.GATEWAY_API, "BackendTLSPolicy", "p", spec={"targetRefs": targets}))
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("a")))
        assert shop.condition("r", "Programmed")["status"] == "True"
        shop.deploy(m.route("r", m.rule("a", "b")))
    assert (calls.writes, shop.reaches("r")) == ([], A)
    assert "/b has a BackendTLSPolicy" in shop.condition("r", "Accepted")["message"]


@pytest.mark.parametrize("is_inherited", [False, True])
def test_only_an_export_that_serves_already_may_leave_its_ports_unnamed(shop, is_inherited):
    shop.apply(m.service("a", {"web": 80, "admin": 9000}))
    shop.apply(m.endpoints("a", ["10.0.0.1"], {"web": 8080, "admin": 9000}))
    if is_inherited:
        legacy.group(shop, "ServiceExport", None, "a", ADDRESSES[0])
    shop.deploy(m.export("a"))
    sizes = [len(group["targets"]) for group in shop.state("targetGroups")]
    is_refused = any("spec.exportedPorts" in message for message in shop.warnings())
    assert (sizes, is_refused) == (([2], False) if is_inherited else ([], True))
