"""A ServiceNetwork keeps a network of its name, and deletes it only once it is unused."""

import time

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.support.waiting import until

KIND = "ServiceNetwork"


def networks(shop):
    return {found["name"]: found for found in shop.state("serviceNetworks")}


@b.on_both_crds
def test_a_network_is_made_changed_repaired_and_removed(shop):
    shop.deploy(b.network("inner", annotations={"tags": "team=cart"}))
    made, found = networks(shop)["inner"], shop.get(KIND, "inner")
    assert made["tags"] == {"team": "cart", m.P + "ManagedBy": shop.managed_by}
    assert found["metadata"]["finalizers"] == ["servicenetwork.k8s.aws/resources"]
    assert found["status"]["serviceNetworkARN"] == made["arn"]
    assert b.reason(shop, KIND, "inner") == "Programmed"

    shop.deploy(b.network("inner", annotations={"tags": "tier=1"}))
    assert networks(shop)["inner"]["tags"].keys() == {"tier", m.P + "ManagedBy"}
    shop.aws.delete_service_network(serviceNetworkIdentifier=made["id"])
    shop.reconcile("inner", KIND, verify=True)
    again = networks(shop)["inner"]["id"]
    assert shop.get(KIND, "inner")["status"]["serviceNetworkID"] == again != made["id"]

    b.remove(shop, KIND, "inner")
    assert "inner" not in networks(shop)
    assert shop.get(KIND, "inner") is None


@pytest.mark.parametrize("is_tagged", [False, True])
def test_an_adopted_network_keeps_its_tags_and_is_never_deleted(shop, is_tagged):
    """AWS's controller tags what it adopts as its own."""
    tags = {m.P + "ManagedBy": shop.managed_by} if is_tagged else {"by": "hand"}
    made = shop.aws.create_service_network(name="inner", tags=tags)
    second = int(time.time())
    until(lambda: int(time.time()) > second)  # Kubernetes stamps an object in whole seconds.
    with shop.calls() as calls:
        shop.deploy(b.network("inner"))
        assert shop.get(KIND, "inner")["status"]["serviceNetworkARN"] == made["arn"]
        b.remove(shop, KIND, "inner")
    assert (calls.writes, shop.get(KIND, "inner")) == ([], None)


def test_a_network_goes_only_after_its_gateway_and_associations(shop):
    shop.aws.delete_service_network(serviceNetworkIdentifier=shop.network)
    shop.deploy(b.network("mesh"))
    shop.network = shop.get(KIND, "mesh")["status"]["serviceNetworkARN"]
    joined = shop.aws.create_service_network_vpc_association(
        serviceNetworkIdentifier=shop.network, vpcIdentifier=legacy.VPC
    )
    assert b.remove(shop, KIND, "mesh") is not None
    assert f"Gateway {shop.namespace}/mesh" in b.message(shop, KIND, "mesh")
    shop.delete("Gateway", "mesh")
    assert shop.reconcile("mesh", KIND) is not None
    assert "associat" in b.message(shop, KIND, "mesh")
    shop.aws.delete_service_network_vpc_association(
        serviceNetworkVpcAssociationIdentifier=joined["id"]
    )
    shop.reconcile("mesh", KIND)
    assert networks(shop) == {}


def test_another_clusters_network_is_left_alone(shop):
    shop.aws.create_service_network(name="theirs", tags=b.FOREIGN)
    with shop.calls() as calls:
        shop.deploy(b.network("theirs"))
        assert b.reason(shop, KIND, "theirs") == "Conflicted"
        b.remove(shop, KIND, "theirs")
    assert calls.writes == []
    assert shop.get(KIND, "theirs") is None


def test_a_name_that_lattice_refuses_is_invalid_and_can_be_deleted(shop):
    assert shop.deploy(b.network("with.dots")) is None
    assert b.reason(shop, KIND, "with.dots") == "Invalid"
    b.remove(shop, KIND, "with.dots")
    assert shop.get(KIND, "with.dots") is None
