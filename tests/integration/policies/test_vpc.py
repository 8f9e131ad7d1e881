"""A VpcAssociationPolicy joins the VPC to a network, and deletes only what is ours."""

import pytest

from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.integration.policies.builders import VPC

ONE, TWO = "sg-0123456789abcdef1", "sg-0123456789abcdef2"


def joined(shop):
    found = shop.state("vpcAssociations")
    return {item["serviceNetworkName"]: item["securityGroupIds"] for item in found}


def associate(shop, **more):
    return shop.aws.create_service_network_vpc_association(
        serviceNetworkIdentifier=shop.network, vpcIdentifier=legacy.VPC, **more
    )


@b.on_both_crds
def test_an_association_is_made_changed_repaired_and_removed(shop):
    shop.deploy(b.vpc("p", securityGroupIds=[ONE], annotations={"tags": "team=cart"}))
    [found], meta = shop.state("vpcAssociations"), shop.get(VPC, "p")["metadata"]
    assert (found["vpcId"], joined(shop)) == (legacy.VPC, {"mesh": [ONE]})
    assert found["tags"] == {"team": "cart", m.P + "ManagedBy": shop.managed_by}
    assert meta["finalizers"] == ["vpcassociationpolicies.application-networking.k8s.aws/resources"]
    assert meta["annotations"][m.P + "resourceArn"] == found["arn"]

    shop.deploy(b.vpc("p", securityGroupIds=[ONE, TWO]))
    assert joined(shop) == {"mesh": [ONE, TWO]}
    shop.aws.update_service_network_vpc_association(
        serviceNetworkVpcAssociationIdentifier=found["id"], securityGroupIds=[TWO]
    )
    shop.reconcile("p", VPC, verify=True)
    assert joined(shop) == {"mesh": [ONE, TWO]}

    shop.deploy(b.vpc("p"))
    assert b.reason(shop, VPC, "p") == "Invalid"
    shop.deploy(b.vpc("p", associateWithVpc=False))
    assert joined(shop) == {}
    assert b.reason(shop, VPC, "p") == "Programmed"
    shop.deploy(b.vpc("p"))
    assert joined(shop) == {"mesh": []}

    b.remove(shop, VPC, "p")
    assert joined(shop) == {}
    assert shop.get(VPC, "p") is None


def test_it_comes_back_while_aws_works(shop):
    shop.sim.configure(create_seconds=3600)
    assert shop.deploy(b.vpc("p")) is not None
    assert b.reason(shop, VPC, "p") == "Pending"
    assert b.remove(shop, VPC, "p") is not None
    assert "CREATE_IN_PROGRESS" in b.message(shop, VPC, "p")
    assert shop.warnings() == []


def test_the_finalizer_outlasts_a_slow_deletion(shop):
    shop.deploy(b.vpc("p"))
    shop.sim.configure(delete_seconds=3600)
    assert b.remove(shop, VPC, "p") is not None
    assert "DELETE_IN_PROGRESS" in b.message(shop, VPC, "p")


def test_a_failed_creation_is_reported_and_tried_again(shop):
    operation = "CreateServiceNetworkVpcAssociation"
    shop.sim.configure(faults=[{"operation": operation, "effect": "create_failed", "count": 1}])
    shop.apply(b.vpc("p"))
    with pytest.raises(AwsError, match="CREATE_FAILED"):
        shop.settle()
    shop.settle()
    assert [found["status"] for found in shop.state("vpcAssociations")] == ["ACTIVE"]


def test_the_next_policy_takes_over_the_association_as_it_stands(shop):
    shop.apply(b.vpc("p"), b.vpc("q", securityGroupIds=[ONE]))
    shop.settle()
    assert b.reason(shop, VPC, "q") == "Conflicted"
    with shop.calls() as calls:
        b.remove(shop, VPC, "p")
        shop.reconcile("q", VPC)
    assert calls.writes == ["UpdateServiceNetworkVpcAssociation"]


def test_a_vpc_has_one_network_so_it_leaves_the_old_one_first(shop):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner"))
    shop.deploy(b.vpc("p"))
    shop.deploy(b.vpc("q", "inner"))
    assert b.reason(shop, VPC, "q") == "Conflicted"
    b.remove(shop, VPC, "q")
    assert joined(shop) == {"mesh": []}
    shop.deploy(b.vpc("p", "inner"))
    assert joined(shop) == {"inner": []}


def test_a_refused_move_leaves_the_vpc_in_its_network(shop):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner"), b.vpc("first", "inner"))
    shop.deploy(b.vpc("p"))
    shop.deploy(b.vpc("p", "inner"))
    assert b.reason(shop, VPC, "p") == "Conflicted"
    assert joined(shop) == {"mesh": []}


def test_an_association_made_by_hand_is_used_and_never_deleted(shop):
    associate(shop)
    shop.deploy(b.vpc("p", securityGroupIds=[ONE]))
    assert b.reason(shop, VPC, "p") == "Programmed"
    shop.deploy(b.vpc("p", associateWithVpc=False))
    assert b.reason(shop, VPC, "p") == "Conflicted"
    b.remove(shop, VPC, "p")
    assert shop.get(VPC, "p") is None
    assert joined(shop) == {"mesh": [ONE]}


def test_another_clusters_association_is_left_alone(shop):
    associate(shop, tags=b.FOREIGN)
    with shop.calls() as calls:
        shop.deploy(b.vpc("p", securityGroupIds=[ONE]))
        assert b.reason(shop, VPC, "p") == "Conflicted"
        b.remove(shop, VPC, "p")
    assert calls.writes == []


def test_the_default_network_stays_joined_when_a_policy_goes(shop):
    shop.configure(DEFAULT_SERVICE_NETWORK="mesh")
    shop.deploy(b.vpc("p"))
    b.remove(shop, VPC, "p")
    assert joined(shop) == {"mesh": []}


def test_a_gateway_of_another_controller_is_no_target(shop):
    shop.apply(m.gateway_class("other", "example.org/other"), m.gateway(class_name="other"))
    shop.deploy(b.vpc("p"))
    assert b.reason(shop, VPC, "p") == "TargetNotFound"
    assert joined(shop) == {}


def test_a_policy_keeps_the_vpc_out_of_the_default_network_until_it_is_deleted(shop):
    shop.configure(DEFAULT_SERVICE_NETWORK="mesh")
    shop.run_jobs()
    shop.deploy(b.vpc("p", associateWithVpc=False))
    shop.run_jobs()
    assert joined(shop) == {}
    b.remove(shop, VPC, "p")
    assert joined(shop) == {"mesh": []}


def test_a_policy_that_lost_does_not_keep_the_vpc_out_of_the_default_network(shop):
    shop.configure(DEFAULT_SERVICE_NETWORK="mesh")
    shop.apply(b.vpc("p"), b.vpc("q", associateWithVpc=False))
    shop.run_jobs()
    assert joined(shop) == {"mesh": []}


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"securityGroupIds": ["sg-123"]}, "'sg-123'"),
        ({"securityGroupIds": [f"sg-0000000{n}" for n in range(6)]}, "allows 5"),
        ({"annotations": {"tags": ",".join(f"k{n}=v" for n in range(50))}}, "49 fit"),
    ],
)
def test_a_move_that_lattice_would_refuse_leaves_the_vpc_in_its_network(shop, spec, said):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner"))
    shop.deploy(b.vpc("p"))
    shop.deploy(b.vpc("p", "inner", **spec))
    assert (b.reason(shop, VPC, "p"), joined(shop)) == ("Invalid", {"mesh": []})
    assert said in b.message(shop, VPC, "p")
