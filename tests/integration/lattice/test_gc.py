"""Garbage collection removes all garbage, and nothing wanted or foreign."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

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


def foreign_groups(shop):
    def stray(**options):
        return legacy.group(shop, "HTTPRoute", "gone", "a", ["10.9.9.9"], **options)

    found = [stray(cluster="other"), stray(vpcIdentifier="vpc-0fffffffffffffff0")]
    arns = {}
    for key in ("ManagedBy", "RouteName", "SourceTypeKey"):
        found.append(stray())
        arns[key] = shop.aws.get_target_group(targetGroupIdentifier=found[-1])["arn"]
        shop.aws.untag_resource(resourceArn=arns[key], tagKeys=[m.P + key])
    return {*found, *legacy.lay_out(shop, "theirs", {"/": ["10.9.9.9"]}, cluster="other").groups}


def test_under_route_churn_all_garbage_goes_and_nothing_wanted_or_foreign(shop):
    foreign = foreign_groups(shop)
    shop.sim.configure(latency_ms=2)
    addresses = {"a": {"10.0.0.1:8080"}, "b": {"10.0.0.2:8080"}}
    done = threading.Event()

    def churn(name):
        chance = random.Random(name)
        for _ in range(12):
            backend = chance.choice("ab")
            shop.apply(m.route(name, m.rule(backend)))
            while shop.reconcile(name):
                pass
            assert shop.reaches(name) == addresses[backend]
            if chance.random() < 0.3:
                shop.delete("HTTPRoute", name)
                shop.reconcile(name)
        shop.deploy(m.route(name, m.rule("a")))

    def collect():
        while not done.is_set():
            shop.collect()

    with shop.calls() as calls, ThreadPoolExecutor(5) as pool:
        collector = pool.submit(collect)
        try:
            list(pool.map(churn, ["r0", "r1", "r2", "r3"]))
        finally:
            done.set()
        collector.result()
    assert "DeleteTargetGroup" in calls.writes
    shop.collect()
    serving = {shop.resolve(f"r{i}")["targetGroups"][0]["id"] for i in range(4)}
    assert group_ids(shop) == foreign | serving
    assert all(shop.reaches(f"r{i}") == addresses["a"] for i in range(4))
    assert not any(foreign & set(call["resources"]) for call in calls.log if call["write"])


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
    shop.apply(m.group_policy("grpc", "a", protocolVersion="GRPC"))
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
