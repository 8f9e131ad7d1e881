"""A member that botocore's model leaves optional may be missing from a listing of our own."""

from unittest import mock

import pytest

from tasks.lattice.aws.client import Aws
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b

VPC_ASSOCIATIONS = "ListServiceNetworkVpcAssociations"


def omitting(listing, *members):
    items = Aws.items

    def partial_items(aws, operation, **params):
        omitted = members if operation == listing else ()
        found = items(aws, operation, **params)
        return [{k: v for k, v in item.items() if k not in omitted} for item in found]

    return mock.patch.object(Aws, "items", partial_items)


def test_a_target_with_no_port_or_status_is_replaced_and_collected(shop):
    shop.apply(m.endpoints("a", ["10.0.0.1"], ports={"web": 80}))
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.9"], ports={"web": 80}))
    with omitting("ListTargets", "port", "status"):
        shop.reconcile("r", verify=True)
        assert shop.reaches("r") == {"10.0.0.9:80"}
        shop.delete("HTTPRoute", "r")
        shop.reconcile("r")
        shop.collect_until_empty()


@pytest.mark.parametrize("member", ["arn", "status"])
def test_a_route_keeps_serving_when_its_association_lacks_a_member(shop, member):
    shop.deploy(m.route("r", m.rule("a")))
    with omitting("ListServiceNetworkServiceAssociations", member):
        shop.apply(m.route("r", m.rule("b"), annotations={"tags": "team=cart"}))
        shop.reconcile("r", verify=True)
    assert shop.reaches("r") == {"10.0.0.2:8080"}


def test_the_default_network_is_joined_once_whatever_the_association_lacks(shop):
    shop.configure(DEFAULT_SERVICE_NETWORK="mesh")
    shop.run_jobs()
    omitted = "serviceNetworkId", "serviceNetworkName", "serviceNetworkArn"
    with omitting(VPC_ASSOCIATIONS, *omitted), shop.calls() as calls:
        shop.run_jobs()
    assert (calls.writes, len(shop.state("vpcAssociations"))) == ([], 1)


@pytest.mark.parametrize(
    ("members", "programmed"),
    [(["serviceNetworkId", "serviceNetworkName"], "Programmed"), (["status"], "Pending")],
)
def test_a_vpc_policy_changes_nothing_when_its_association_lacks_members(shop, members, programmed):
    shop.deploy(b.vpc("p"))
    with omitting(VPC_ASSOCIATIONS, *members), shop.calls() as calls:
        shop.reconcile("p", b.VPC)
    assert (calls.writes, b.reason(shop, b.VPC, "p")) == ([], programmed)


def test_an_association_that_names_no_network_does_not_pass_for_a_deleted_one(shop):
    shop.deploy(b.vpc("p"))
    shop.delete(b.VPC, "p")
    with omitting(VPC_ASSOCIATIONS, "serviceNetworkId", "serviceNetworkArn"):
        shop.reconcile("p", b.VPC)
    assert b.reason(shop, b.VPC, "p") == "Pending"
    shop.reconcile("p", b.VPC)
    assert (shop.get(b.VPC, "p"), shop.state("vpcAssociations")) == (None, [])
