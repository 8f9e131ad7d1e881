"""A service changes hands only by its tags, an approval or a rename, and outlives accidents."""

from unittest import mock

import pytest

from app.kube.client import Kube
from tests.integration.lattice import manifests as m
from tests.integration.lattice.test_mistakes import approvals, domains
from tests.integration.lattice.world import Killed
from tests.integration.policies import builders as b

A = {"10.0.0.1:8080"}
HOST = ["cart.example.com"]
DNS = "externaldns.k8s.io/v1alpha1", "DNSEndpoint"


def renamed(name, old):
    found = m.route(name, m.rule("a"), hostnames=HOST)
    found["metadata"]["annotations"]["reconfleet.io/renamed-from"] = old
    return found


def uninstalling():
    return mock.patch.object(Kube, "is_uninstalled", return_value=True)


@pytest.mark.parametrize("is_overridden", [False, True])
def test_a_service_made_by_hand_is_left_alone_until_its_adoption_is_approved(shop, is_overridden):
    name = "billing" if is_overridden else f"r-{shop.namespace}"
    made = shop.aws.create_service(name=name, tags={"owner": "finance"})
    route = m.route(
        "r", m.rule("a"), annotations={"service-name-override": name} if is_overridden else {}
    )
    with shop.calls() as calls:
        shop.deploy(route)
        assert shop.condition("r", "Accepted")["reason"] == "Conflicted"
        assert "would wait for approval" in " ".join(shop.plan()[0].notes)
        shop.delete("HTTPRoute", "r")
        shop.reconcile("r")
        shop.collect()
    assert (calls.writes, approvals(shop)) == ([], [])

    shop.deploy(route)
    [approval] = approvals(shop)
    assert made["id"] in approval["summary"]
    shop.command("approve", approval["id"])
    shop.reconcile("r")
    [service] = shop.state("services")
    assert (service["id"], service["tags"][m.P + "ManagedBy"]) == (made["id"], shop.managed_by)
    assert (shop.condition("r", "Programmed")["status"], approvals(shop)) == ("True", [])


@pytest.mark.parametrize("is_pruned_first", [False, True])
def test_a_renamed_route_keeps_its_service_domain_and_auth_with_no_gap(shop, is_pruned_first):
    shop.apply(m.route("r", m.rule("a"), hostnames=HOST), b.auth("p"))
    shop.settle()
    before = domains(shop)
    shop.apply(renamed("cart", "r"), b.auth("p", "HTTPRoute/cart"))
    with shop.calls() as calls:
        if is_pruned_first:
            shop.delete("HTTPRoute", "r")
            assert shop.reconcile("r") is not None
        shop.reconcile("p", b.AUTH)
        shop.reconcile("cart")
        shop.reconcile("r", verify=True)
        shop.delete("HTTPRoute", "r")
        shop.settle()
        shop.collect()
    assert set(calls.writes) == {"TagResource"}
    assert (domains(shop), shop.reaches("r"), shop.get("HTTPRoute", "r")) == (before, A, None)
    assert shop.resolve("r")["guarded"]
    assert shop.condition("cart", "Programmed")["status"] == "True"
    assert shop.kube.get(*DNS, shop.namespace, "cart-dns")

    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    shop.reconcile("cart")
    assert shop.reaches("r") == {"10.0.0.9:8080"}
    shop.delete("HTTPRoute", "cart")
    shop.reconcile("cart")
    shop.collect_until_empty()


def test_a_rename_that_is_interrupted_is_taken_up_again(shop):
    shop.deploy(m.route("r", m.rule("a"), hostnames=HOST))
    shop.apply(renamed("cart", "r"))
    with pytest.raises(Killed), shop.killed_after(1):
        shop.reconcile("cart")
    shop.reconcile("cart")
    tagged = shop.state("services") + shop.state("targetGroups")
    assert [found["tags"][m.P + "RouteName"] for found in tagged] == ["cart", "cart"]


def test_a_rename_from_a_route_with_no_service_is_pointed_out(shop):
    shop.deploy(renamed("cart", "shop/Old"))
    assert "renamed-from is 'shop/Old'" in shop.warnings()[0]


def test_a_route_does_not_wait_for_a_successor_that_has_its_own_service(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(m.route("cart", m.rule("a"), hostnames=HOST))
    shop.deploy(renamed("cart", "r"))
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    assert list(domains(shop)) == [f"cart-{shop.namespace}"]


def test_a_route_that_goes_with_its_crd_leaves_its_service_for_the_next(shop):
    shop.deploy(route := m.route("r", m.rule("a"), hostnames=HOST))
    shop.deploy(m.route("other", m.rule("b")))
    shop.deploy(m.export("a"))
    before = domains(shop)
    with uninstalling():
        for kind, name in [("HTTPRoute", "r"), ("ServiceExport", "a")]:
            shop.delete(kind, name)
            shop.reconcile(name, kind)
            assert shop.get(kind, name) is None
        shop.collect()
    assert len(shop.state("targetGroups")) == 3
    shop.collect()
    assert (domains(shop), shop.reaches("r"), len(approvals(shop))) == (before, A, 1)
    assert "ownerReferences" not in shop.kube.get(*DNS, shop.namespace, "r-dns")["metadata"]

    shop.deploy(route)
    shop.collect()
    assert (domains(shop), approvals(shop)) == (before, [])
    assert shop.kube.get(*DNS, shop.namespace, "r-dns")["metadata"]["ownerReferences"]
    assert not any(m.P + "Kept" in service["tags"] for service in shop.state("services"))


def test_a_restored_route_that_is_deleted_before_its_first_run_keeps_its_service(shop):
    shop.deploy(m.route("other", m.rule("b")))
    shop.deploy(route := m.route("r", m.rule("a")))
    saved = shop.get("HTTPRoute", "r")["metadata"]
    shop.delete("HTTPRoute", "r", force=True)
    route["metadata"] |= {key: saved[key] for key in ("annotations", "finalizers")}
    shop.kube.create(route | {"metadata": route["metadata"] | {"namespace": shop.namespace}})
    shop.delete("HTTPRoute", "r")  # As Kubernetes does if its owner has a new uid.
    shop.reconcile("r")
    shop.collect()
    assert (shop.get("HTTPRoute", "r"), shop.reaches("r")) == (None, A)
    shop.command("approve", approvals(shop)[0]["id"])
    shop.collect()
    assert list(domains(shop)) == [f"other-{shop.namespace}"]


def test_a_mistyped_cluster_name_makes_an_export_no_second_group(shop):
    shop.deploy(m.export("a"))
    shop.configure(CLUSTER_NAME="sandbx")
    with shop.calls() as calls:
        shop.reconcile("a", "ServiceExport")
    assert calls.writes == []
    assert "CLUSTER_NAME is sandbx, but its tags say sandbox" in shop.warnings()[0]
    mine = {"reconfleet.io/exported-by": shop.managed_by.replace("sandbox", "sandbx")}
    shop.kube.patch(
        m.AWS_API, "ServiceExport", shop.namespace, "a", {"metadata": {"annotations": mine}}
    )
    shop.reconcile("a", "ServiceExport")
    assert len(shop.state("targetGroups")) == 2
