"""The controller converges after drift, lost answers, a killed worker and a lost or old Redis."""

import contextlib
from unittest.mock import ANY

import pytest

from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.integration.lattice.world import Killed

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}
GONE = {"fixedResponse": {"statusCode": 500}}


def delete_service(aws, ids):
    aws.delete_service_network_service_association(**ids["association"])
    aws.delete_service(**ids["service"])


def delete_group(aws, ids):
    aws.delete_rule(**ids["rule"])
    aws.deregister_targets(**ids["group"], targets=[{"id": "10.0.0.1", "port": 8080}])
    aws.delete_target_group(**ids["group"])


DRIFTS = {
    "service": delete_service,
    "group": delete_group,
    "association": lambda aws, i: aws.delete_service_network_service_association(
        **i["association"]
    ),
    "listener": lambda aws, i: aws.delete_listener(**i["listener"]),
    "default": lambda aws, i: aws.update_listener(**i["listener"], defaultAction=GONE),
    "extra-listener": lambda aws, i: aws.create_listener(
        **i["service"], name="extra", port=81, protocol="HTTP", defaultAction=GONE
    ),
    "rule": lambda aws, i: aws.delete_rule(**i["rule"]),
    "action": lambda aws, i: aws.update_rule(**i["rule"], action=GONE),
    "priority": lambda aws, i: aws.update_rule(**i["rule"], priority=7),
    "target": lambda aws, i: aws.register_targets(**i["group"], targets=[{"id": "10.6.6.6"}]),
    "health": lambda aws, i: aws.update_target_group(**i["group"], healthCheck={"path": "/no"}),
    "tag": lambda aws, i: aws.tag_resource(**i["arn"], tags={"stray": "1"}),
    "untag": lambda aws, i: aws.untag_resource(**i["arn"], tagKeys=[m.P + "ManagedBy"]),
}


def identifiers(shop):
    [service], [group] = shop.state("services"), shop.state("targetGroups")
    [association], [listener] = shop.state("serviceAssociations"), service["listeners"]
    ids = {"serviceIdentifier": service["id"], "listenerIdentifier": listener["id"]}
    return {
        "service": {"serviceIdentifier": service["id"]},
        "arn": {"resourceArn": service["arn"]},
        "listener": ids,
        "rule": ids | {"ruleIdentifier": listener["rules"][0]["id"]},
        "group": {"targetGroupIdentifier": group["id"]},
        "association": {"serviceNetworkServiceAssociationIdentifier": association["id"]},
    }


def picture(shop):
    [service], [group] = shop.state("services"), shop.state("targetGroups")
    listeners = [
        (found["port"], found["defaultAction"], [rule["priority"] for rule in found["rules"]])
        for found in service["listeners"]
    ]
    return service["tags"], listeners, group["config"], shop.reaches("r", path="/x")


def repairs(shop):
    return sum(event["count"] for event in shop.events() if event["reason"] == "DriftRepaired")


def test_an_edit_that_a_resync_applies_is_not_taken_for_drift(shop):
    shop.apply(m.group_policy("p", "a", healthCheck={"path": "/up"}))
    shop.deploy(m.route("r", m.rule("a", "b", path="/x")))
    for host in (8, 9):
        shop.apply(m.endpoints("a", [f"10.0.0.{host}"]))
        shop.reconcile("r", verify=True)
    assert (shop.reaches("r", path="/x"), repairs(shop)) == ({"10.0.0.9:8080"} | B, 0)


def test_drift_made_outside_is_repaired_by_a_resync_with_an_event(shop):
    shop.deploy(m.route("r", m.rule("a")))
    before = picture(shop)
    for name, drift in DRIFTS.items():
        reported = repairs(shop)
        drift(shop.aws, identifiers(shop))
        shop.reconcile("r", verify=True)
        assert picture(shop) == before, name
        assert repairs(shop) > reported, name


def test_an_edit_that_meets_drift_repairs_it_in_the_same_run(shop):
    shop.deploy(m.route("r", m.rule("a")))
    delete_service(shop.aws, identifiers(shop))
    shop.deploy(m.route("r", m.rule("b")))
    assert shop.reaches("r") == B


def test_an_edit_never_reaches_a_service_that_was_taken_over(shop):
    shop.deploy(m.route("r", m.rule("a")))
    theirs = {m.P + "ManagedBy": legacy.managed_by("other")}
    shop.aws.tag_resource(**identifiers(shop)["arn"], tags=theirs)
    shop.deploy(m.route("r", m.rule("a", path="/moved")))
    assert shop.condition("r", "Accepted")["reason"] == "Conflicted"
    assert shop.reaches("r") == A


def test_writes_whose_answers_are_lost_make_no_duplicates(shop):
    writes = ["CreateService", "CreateTargetGroup", "RegisterTargets", "CreateListener"]
    writes += ["CreateRule", "CreateServiceNetworkServiceAssociation"]
    shop.sim.configure(faults=[{"operation": op, "effect": "drop", "count": 3} for op in writes])
    shop.apply(m.route("r", m.rule("a")))
    for _ in range(len(writes) + 1):
        with contextlib.suppress(AwsError):
            shop.reconcile("r")
    assert picture(shop)[1:] == ([(80, {"fixedResponse": {"statusCode": 404}}, [1])], ANY, A)
    assert shop.condition("r", "Programmed")["status"] == "True"


@pytest.mark.parametrize("then", ["reconcile", "delete"])
def test_a_worker_killed_after_any_write_of_a_create_leaves_no_trace(shop, then):
    for writes in range(1, 7):
        shop.apply(m.route("r", m.rule("a")))
        with pytest.raises(Killed), shop.killed_after(writes):
            shop.reconcile("r")
        if then == "reconcile":
            shop.reconcile("r")
            assert picture(shop)[3] == A
        shop.delete("HTTPRoute", "r")
        shop.reconcile("r")
        assert shop.state("services") == []
        shop.collect_until_empty()


def test_an_edit_that_is_undone_after_a_kill_is_undone_in_aws(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    with pytest.raises(Killed), shop.killed_after(2):
        shop.reconcile("r")
    shop.apply(m.endpoints("a", ["10.0.0.1"]))
    shop.reconcile("r")
    assert shop.reaches("r") == A


def test_what_an_old_redis_snapshot_remembers_is_not_trusted(shop):
    shop.deploy(m.route("r", m.rule("a")))
    restore = shop.snapshot_redis()
    shop.deploy(m.route("r", m.rule("b")))
    shop.collect()
    restore()
    shop.deploy(m.route("r", m.rule("a")))
    assert shop.reaches("r") == A


@pytest.mark.parametrize(
    "operation", ["CreateService", "CreateTargetGroup", "CreateServiceNetworkServiceAssociation"]
)
def test_a_resource_that_aws_fails_to_create_is_reported_and_made_again(shop, operation):
    fault = {"operation": operation, "effect": "create_failed", "count": 1, "message": "no room"}
    shop.sim.configure(faults=[fault])
    shop.apply(m.route("r", m.rule("a")))
    errors = []
    for _ in range(4):
        try:
            shop.reconcile("r")
        except AwsError as error:
            errors.append(error.code)
    assert (errors, shop.reaches("r")) == (["CREATE_FAILED"], A)
