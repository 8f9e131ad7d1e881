"""Whatever else is wrong with a route, each serving group follows its pods, or that is loud."""

import json
from unittest import mock

import pytest

from app.kube.errors import KindNotServed
from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import manifests as m

MOVED = {"10.0.0.9:8080"}


def stalled(shop):
    return json.dumps(json.loads(shop.command("status", "--json").stdout)["stalled"])


@pytest.mark.parametrize(("big", "small"), ["ab", "ba"])
def test_a_group_over_its_quota_holds_up_no_other_and_is_sent_only_what_fits(shop, big, small):
    shop.configure(LATTICE_TARGETS_PER_GROUP="2")
    shop.deploy(m.route("r", m.rule(big, path="/big"), m.rule(small, path="/small")))
    crowd = [f"10.1.0.{host}" for host in (1, 2, 3)]
    shop.apply(m.endpoints(big, crowd), m.endpoints(small, ["10.0.0.9"]))
    shop.reconcile("r")
    assert shop.reaches("r", path="/small") == MOVED
    assert shop.reaches("r", path="/big") == {"10.1.0.1:8080", "10.1.0.2:8080"}
    assert "leaves out 1 of 3" in shop.condition("r", "Programmed")["message"]
    with shop.calls() as calls:
        shop.reconcile("r")
    assert calls.writes == []


@pytest.mark.parametrize(("broken", "other"), ["ab", "ba"])
def test_a_group_that_aws_will_not_change_holds_up_no_other(shop, broken, other):
    shop.deploy(m.route("r", m.rule(broken, path="/broken"), m.rule(other, path="/other")))
    group = shop.resolve("r", path="/broken")["targetGroups"][0]["id"]
    fault = {"operation": "DeregisterTargets", "resource": group, "error": "AccessDeniedException"}
    shop.sim.configure(faults=[fault])
    shop.apply(m.endpoints(broken, ["10.0.0.8"]), m.endpoints(other, ["10.0.0.9"]))
    with pytest.raises(AwsError):
        shop.deploy(m.route("r", m.rule(broken, **m.UNSUPPORTED), m.rule(other)))
    assert shop.reaches("r", path="/other") == MOVED
    assert "DeregisterTargets" in shop.condition("r", "Programmed")["message"]


def test_an_address_outside_the_vpc_is_named_and_all_else_applies(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["203.0.113.7", "10.0.0.9"]))
    shop.deploy(m.route("r", m.rule("b", path="/b"), m.rule("a")))
    assert (shop.reaches("r"), shop.reaches("r", path="/b")) == (MOVED, {"10.0.0.2:8080"})
    programmed = shop.condition("r", "Programmed")
    assert (programmed["status"], programmed["reason"]) == ("False", "TargetsMissing")
    for text in (programmed["message"], stalled(shop), shop.warnings()[-1]):
        assert "203.0.113.7:8080" in text
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    assert shop.reconcile("r") is None
    assert (shop.condition("r", "Programmed")["status"], stalled(shop)) == ("True", "[]")


def test_an_export_names_an_address_outside_the_vpc(shop):
    shop.apply(m.endpoints("a", ["203.0.113.7", "10.0.0.9"]))
    shop.deploy(m.export("a"))
    assert [target["id"] for target in shop.state("targetGroups")[0]["targets"]] == ["10.0.0.9"]
    assert "203.0.113.7" in stalled(shop)


def test_an_unforeseen_error_stops_no_target_and_reaches_the_status(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    bug = mock.patch("tasks.lattice.reconcile.proposals.diff", side_effect=KeyError("Domain"))
    with bug, pytest.raises(KeyError):
        shop.reconcile("r")
    assert shop.reaches("r") == MOVED
    assert shop.condition("r", "Programmed")["message"] == "KeyError: 'Domain'"


def test_a_gateway_that_cannot_be_read_stops_no_target_and_reaches_the_status(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    with shop.without_crd("GatewayClass"), pytest.raises(KindNotServed):
        shop.reconcile("r")
    assert shop.reaches("r") == MOVED
    assert "GatewayClass" in shop.condition("r", "Programmed")["message"]


@pytest.mark.parametrize(
    ("setting", "typo"), [("CLUSTER_NAME", "sandbx"), ("CLUSTER_VPC_ID", "vpc-0000000a")]
)
def test_a_mistyped_identity_is_named_with_the_value_in_the_tags(shop, setting, typo):
    shop.deploy(m.route("r", m.rule("a")))
    shop.configure(**{setting: typo})
    shop.reconcile("r")
    said = f"{setting} is {typo}, but its tags say {shop.sandbox.env[setting]}"
    message = shop.condition("r", "Accepted")["message"]
    for text in (message, stalled(shop), shop.command("doctor", "--role=worker").stdout):
        assert said in text
    assert "takeover" not in message
