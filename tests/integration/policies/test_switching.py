"""What the old controller left is adopted with one tag, and cleaned up when its objects go."""

import json

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b

SECURITY_GROUP = "sg-0123456789abcdef1"


def left_behind(found, finalizer, **annotations):
    found["metadata"]["annotations"] |= {
        m.P + k.replace("_", "-"): v for k, v in annotations.items()
    }
    found["metadata"]["finalizers"] = [finalizer]
    return found


@pytest.fixture
def inherited(shop):
    """The manifests of one of each kind, applied, with their resources as upstream makes them."""
    aws, mark = shop.aws, legacy.prefixed(ManagedBy=shop.managed_by)
    service, name = legacy.lay_out(shop, "r", {"/": ["10.0.0.1"]}).id, f"r-{shop.namespace}"
    aws.tag_resource(resourceArn=shop.network, tags=mark)
    aws.put_auth_policy(resourceIdentifier=service, policy=json.dumps(b.allowing("reader")))
    aws.update_service(serviceIdentifier=service, authType="AWS_IAM")
    subscription = aws.create_access_log_subscription(
        resourceIdentifier=service,
        destinationArn=b.BUCKET,
        tags=mark | legacy.prefixed(AccessLogPolicy=f"{shop.namespace}/p"),
    )
    association = aws.create_service_network_vpc_association(
        serviceNetworkIdentifier=shop.network,
        vpcIdentifier=legacy.VPC,
        securityGroupIds=[SECURITY_GROUP],
        tags=mark,
    )
    objects = [
        left_behind(b.network("mesh"), "servicenetwork.k8s.aws/resources"),
        left_behind(
            b.auth("p"),
            m.P + "iam-auth-policy",
            iam_auth_policy_resource_id=service,
            iam_auth_policy_resource_type="Service",
            iam_auth_policy_resource_name=name,
        ),
        left_behind(
            b.logs("p"),
            "accesslogpolicy.k8s.aws/resources",
            accessLogSubscription=subscription["arn"],
            accessLogSubscriptionResourceName=name,
        ),
        left_behind(
            b.vpc("p", securityGroupIds=[SECURITY_GROUP]),
            "vpcassociationpolicies.application-networking.k8s.aws/resources",
            resourceArn=association["arn"],
        ),
    ]
    shop.apply(m.route("r", m.rule("a")), *objects)
    return objects


@b.on_both_crds
def test_they_get_no_write_but_the_tag_on_an_auth_policys_target(shop, inherited):
    with shop.calls() as calls:
        plans = shop.plan()
        shop.settle(verify=True)
    assert [(plan.notes, plan.error) for plan in plans] == [([], None)] * 5
    assert [c.operation for plan in plans for c in plan.changes] == calls.writes == ["TagResource"]
    for found in inherited:
        kind, before = found["kind"], found["metadata"]
        after = shop.get(kind, before["name"])["metadata"]
        assert after["finalizers"] == before["finalizers"]
        assert after.get("annotations", {}) == before["annotations"]
        assert b.reason(shop, kind, before["name"]) == "Programmed"


def test_policies_deleted_while_no_controller_ran_are_undone(shop, inherited):
    for kind in (b.AUTH, b.LOGS, b.VPC):
        b.remove(shop, kind, "p")
        assert shop.get(kind, "p") is None
    assert not shop.resolve("r")["guarded"]
    assert shop.state("accessLogSubscriptions") == shop.state("vpcAssociations") == []


def test_a_plan_names_the_writes_that_the_fleet_then_makes(shop, inherited):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner"))
    shop.deploy(m.route("s", m.rule("b"), parents=["inner"]))
    shop.apply(b.network("new"), b.auth("s", "HTTPRoute/s"), b.auth("inner", "Gateway/inner"))
    shop.apply(b.logs("s", "HTTPRoute/s"), b.vpc("p", securityGroupIds=["sg-0123456789abcdef2"]))
    shop.apply(b.auth("q"))
    shop.delete(b.LOGS, "p")
    with shop.calls() as calls, shop.kubernetes_writes() as writes:
        plans = shop.plan()
    assert (calls.writes, writes) == ([], [])
    assert [plan.name for plan in plans if plan.notes] == ["q"]
    with shop.calls() as calls:
        shop.settle()
    assert sorted(c.operation for plan in plans for c in plan.changes) == sorted(calls.writes)
