"""An AccessLogPolicy keeps one subscription, and touches no other."""

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.lattice.world import Killed
from tests.integration.policies import builders as b
from tests.integration.policies.builders import BUCKET, LOG_GROUP, LOGS


def destinations(shop):
    return sorted(found["destinationArn"] for found in shop.state("accessLogSubscriptions"))


@b.on_both_crds
def test_a_subscription_is_made_changed_repaired_and_removed(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(b.logs("p", annotations={"tags": "team=cart"}))
    [found], [service] = shop.state("accessLogSubscriptions"), shop.state("services")
    assert (found["resourceId"], found["destinationArn"]) == (service["id"], BUCKET)
    assert found["tags"] == {
        "team": "cart",
        m.P + "ManagedBy": shop.managed_by,
        m.P + "AccessLogPolicy": f"{shop.namespace}/p",
    }
    meta = shop.get(LOGS, "p")["metadata"]
    assert meta["finalizers"] == ["accesslogpolicy.k8s.aws/resources"]
    assert meta["annotations"][m.P + "accessLogSubscription"] == found["arn"]
    assert meta["annotations"][m.P + "accessLogSubscriptionResourceName"] == service["name"]
    assert b.reason(shop, LOGS, "p") == "Programmed"

    with shop.calls() as calls:
        shop.deploy(b.logs("p", to=BUCKET + "2"))
    assert calls.writes == ["UpdateAccessLogSubscription", "UntagResource"]
    with shop.calls() as calls:
        shop.deploy(b.logs("p", to=LOG_GROUP))
        shop.deploy(b.logs("p", to=LOG_GROUP + ":*"))
    assert calls.writes == ["CreateAccessLogSubscription", "DeleteAccessLogSubscription"]

    [found] = shop.state("accessLogSubscriptions")
    shop.aws.delete_access_log_subscription(accessLogSubscriptionIdentifier=found["id"])
    shop.reconcile("p", LOGS, verify=True)
    assert destinations(shop) == [LOG_GROUP + ":*"]

    b.remove(shop, LOGS, "p")
    assert destinations(shop) == []
    assert shop.get(LOGS, "p") is None


def test_each_type_of_destination_goes_to_whoever_has_it(shop):
    shop.deploy(b.logs("q", "Gateway/mesh"))
    shop.deploy(b.logs("other-type", "Gateway/mesh", to=LOG_GROUP))
    assert shop.deploy(b.logs("p", "Gateway/mesh", to=BUCKET + "2")) is not None
    assert b.reason(shop, LOGS, "p") == "Conflicted"
    assert f"{shop.namespace}/q" in b.message(shop, LOGS, "p")
    assert destinations(shop) == [LOG_GROUP, BUCKET]
    b.remove(shop, LOGS, "q")
    shop.reconcile("p", LOGS)
    assert destinations(shop) == [LOG_GROUP, BUCKET + "2"]


@pytest.mark.parametrize("maker", ["a person", "another cluster"])
def test_someone_elses_subscription_is_left_alone(shop, maker):
    twin = b.FOREIGN | {m.P + "AccessLogPolicy": f"{shop.namespace}/p"}
    tags = twin if maker == "another cluster" else {"by": "hand"}
    shop.aws.create_access_log_subscription(
        resourceIdentifier=shop.network, destinationArn=BUCKET, tags=tags
    )
    with shop.calls() as calls:
        shop.deploy(b.logs("p", "Gateway/mesh", to=BUCKET + "2"))
        assert b.reason(shop, LOGS, "p") == "Conflicted"
        b.remove(shop, LOGS, "p")
    assert calls.writes == []
    assert shop.get(LOGS, "p") is None


def test_a_subscription_moves_with_its_target_ref(shop):
    shop.apply(m.route("r", m.rule("a")), b.logs("p"))
    shop.settle()
    shop.deploy(b.logs("p", "Gateway/mesh"))
    assert [found["resourceArn"] for found in shop.state("accessLogSubscriptions")] == [
        shop.network
    ]


def test_a_destination_that_aws_refuses_is_invalid_and_the_old_one_stays(shop):
    shop.deploy(b.logs("p", "Gateway/mesh"))
    queue = "arn:aws:sqs:us-west-2:123456789012:queue"
    assert shop.deploy(b.logs("p", "Gateway/mesh", to=queue)) is not None
    assert b.reason(shop, LOGS, "p") == "Invalid"
    assert any("destinationArn" in warning for warning in shop.warnings())
    assert destinations(shop) == [BUCKET]


def test_it_is_removed_after_its_gateway_has_gone(shop):
    shop.deploy(b.logs("p", "Gateway/mesh"))
    shop.delete("Gateway", "mesh")
    shop.reconcile("p", LOGS)
    assert b.reason(shop, LOGS, "p") == "TargetNotFound"
    assert destinations(shop) == [BUCKET]
    b.remove(shop, LOGS, "p")
    assert destinations(shop) == []


def test_a_run_killed_before_its_record_leaves_nothing(shop):
    with shop.killed_after(1), pytest.raises(Killed):
        shop.deploy(b.logs("p", "Gateway/mesh"))
    assert destinations(shop) == [BUCKET]
    b.remove(shop, LOGS, "p")
    assert destinations(shop) == []
