"""Garbage collection removes all garbage, and nothing wanted or foreign."""

from unittest import mock

import pytest

from app.kube.errors import KindNotServed
from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m


def leave_garbage(shop):
    """Move a route from Service a to b, and return a's group."""
    shop.deploy(m.route("r", m.rule("a")))
    [group] = shop.state("targetGroups")
    shop.deploy(m.route("r", m.rule("b")))
    return group["id"]


def group_ids(shop):
    return {group["id"] for group in shop.state("targetGroups")}


def test_a_group_that_is_wanted_again_before_the_lock_is_granted_stays(shop):
    group = leave_garbage(shop)
    with shop.before_write_lock(lambda: shop.apply(m.route("r", m.rule("a")))):
        shop.collect()
    assert group in group_ids(shop)


def test_a_group_emptied_by_collection_is_refilled_when_wanted_again(shop):
    group = leave_garbage(shop)
    shop.sim.configure(drain_seconds=3600)
    shop.collect()
    assert ("HTTPRoute", "r") in shop.enqueued
    shop.deploy(m.route("r", m.rule("a")))
    assert shop.resolve("r")["targetGroups"][0]["id"] == group
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_the_lock_is_not_taken_without_work_nor_while_targets_drain(shop):
    leave_garbage(shop)
    shop.sim.configure(drain_seconds=3600)
    holds = []
    with shop.before_write_lock(lambda: holds.append("held")):
        shop.collect()
        shop.collect()
    assert holds == ["held"]


def test_a_young_group_is_left_for_later(shop):
    group = leave_garbage(shop)
    shop.collect(aged=False)
    assert group in group_ids(shop)


@pytest.mark.parametrize("operation", ["ListTagsForResource", "GetTargetGroup"])
def test_a_failed_read_keeps_its_group_and_holds_up_no_other(shop, operation):
    doubtful = leave_garbage(shop)
    stray = legacy.group(shop, "GRPCRoute", "gone", "a", [])
    fault = {"operation": operation, "resource": doubtful, "error": "AccessDeniedException"}
    shop.sim.configure(faults=[fault])
    shop.collect()
    assert doubtful in group_ids(shop)
    assert stray not in group_ids(shop)


def test_a_group_is_judged_by_its_own_kind_of_route(shop):
    shop.apply(m.group_policy("grpc", "a", protocolVersion="GRPC"), m.gateway(listeners=[m.HTTPS]))
    shop.sim.configure(faults=[{"operation": "CreateRule", "error": "ValidationException"}])
    with pytest.raises(AwsError):
        shop.deploy(m.route("r", m.rule("a")))
    shop.collect()
    assert len(group_ids(shop)) == 1


def test_a_service_whose_route_vanished_is_removed_and_another_clusters_stays(shop):
    legacy.lay_out(shop, "theirs", {"/": []}, cluster="other")
    for name in ("kept", "vanished"):
        shop.deploy(m.route(name, m.rule("a")))
    shop.delete("HTTPRoute", "vanished", force=True)
    shop.collect()
    shop.collect()
    assert sorted(found["name"].split("-")[0] for found in shop.state("services")) == [
        "kept",
        "theirs",
    ]
    assert len(group_ids(shop)) == 2


def test_a_group_that_changed_hands_since_it_was_listed_stays(shop):
    group = leave_garbage(shop)
    arn = shop.aws.get_target_group(targetGroupIdentifier=group)["arn"]
    shop.aws.tag_resource(resourceArn=arn, tags={m.P + "ManagedBy": legacy.managed_by("other")})
    shop.collect()
    assert group in group_ids(shop)


def test_more_garbage_than_one_hold_takes_is_collected_in_several(shop, monkeypatch):
    monkeypatch.setattr("tasks.lattice.reconcile.collector._BATCH_SIZE", 2)
    monkeypatch.setattr("tasks.lattice.reconcile.collector._MAX_PAUSE_SECONDS", 0)
    for _ in range(5):
        legacy.group(shop, "HTTPRoute", "gone", "a", ["10.9.9.9"])
    left = []
    with shop.before_write_lock(lambda: left.append(len(group_ids(shop)))):
        shop.collect()
    assert (left, group_ids(shop)) == ([5, 3, 1], set())


@pytest.mark.parametrize("kind", ["HTTPRoute", "Gateway", "GatewayClass"])
def test_a_missing_crd_never_passes_for_a_deleted_object(shop, kind):
    shop.deploy(m.route("r", m.rule("a")))
    with shop.calls() as calls, shop.without_crd(kind):
        if kind != "HTTPRoute":
            with pytest.raises(KindNotServed):
                shop.reconcile("r")
        shop.collect()
    assert calls.writes == []


def test_a_hold_that_runs_out_of_time_stops_and_the_next_takes_fewer(shop, monkeypatch):
    monkeypatch.setattr("tasks.lattice.reconcile.collector._MAX_PAUSE_SECONDS", 0)
    for _ in range(4):
        legacy.group(shop, "HTTPRoute", "gone", "a", ["10.9.9.9"])
    # This is also the Kubernetes client's timeout, which cannot be 0.
    no_time = mock.patch("tasks.lattice.reconcile.context.FAIL_FAST_SECONDS", 1e-6)
    with shop.calls() as calls, no_time:
        shop.collect()
    assert calls.writes == []
    left = []
    with shop.before_write_lock(lambda: left.append(len(group_ids(shop)))):
        shop.collect()
    assert (left, group_ids(shop)) == ([4, 2], set())
