"""Garbage collection removes all garbage, and nothing wanted or foreign."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest
from prometheus_client import REGISTRY

from app.api import Context
from app.kube.errors import KindNotServed, NotFound
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.reconcile import collector
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m
from tests.support.waiting import until


def leave_garbage(shop):
    """Move a route from Service a to b, and return a's group."""
    shop.deploy(m.route("r", m.rule("a")))
    [group] = shop.state("targetGroups")
    shop.deploy(m.route("r", m.rule("b")))
    return group["id"]


def group_ids(shop):
    return {group["id"] for group in shop.state("targetGroups")}


def elsewhere(action):
    """Run `action` in another thread, as a second run would be."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(action).result()


def test_a_route_runs_while_a_group_that_it_has_left_is_being_collected(shop):
    group = leave_garbage(shop)
    pending = [lambda: shop.deploy(m.route("r", m.rule("c")))]
    shop.apply(m.service("c"), m.endpoints("c", ["10.0.0.77"]))
    with shop.after_each_write(lambda: pending and elsewhere(pending.pop())):
        shop.collect()
    assert shop.reaches("r") == {"10.0.0.77:8080"}
    assert group not in group_ids(shop)


def test_a_group_is_collected_while_its_route_runs_with_another(shop):
    group = leave_garbage(shop)
    pending = [shop.collect]
    with shop.after_each_write(lambda: pending and elsewhere(pending.pop())):
        shop.deploy(m.route("r", m.rule("b", path="/more")))
    assert group not in group_ids(shop)


def test_a_group_that_a_run_has_yet_to_attach_stays_though_the_route_was_edited(shop, monkeypatch):
    monkeypatch.setattr(collector, "_LOCK_WAIT_SECONDS", 0)
    shop.deploy(m.route("r", m.rule("b")))
    steps = [lambda: None, lambda: (shop.apply(m.route("r", m.rule("b"))), shop.collect())]
    with shop.after_each_write(lambda: steps and elsewhere(steps.pop(0))), shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("a")))
    assert calls.writes == ["CreateTargetGroup", "RegisterTargets", "UpdateRule", "UpdateRule"]
    assert shop.reaches("r") == {"10.0.0.1:8080"}


@pytest.mark.parametrize("drain_seconds", [0, 3600])
def test_a_cached_group_that_is_collected_just_before_its_lock_is_read_again(shop, drain_seconds):
    shop.sim.configure(drain_seconds=drain_seconds)
    shop.deploy(m.route("r", m.rule("a")))
    [group] = group_ids(shop)
    # The cache outlives the rule, as it does while a route waits for AWS.
    [name] = shop.redis.keys("rf3:store:lattice:*:memory:*")
    facts = json.loads(shop.redis.hget(name, "facts"))
    shop.deploy(m.route("r", m.rule("b")))
    now = json.loads(shop.redis.hget(name, "facts"))
    shop.redis.hset(name, "facts", json.dumps(now | {"groups": now["groups"] | facts["groups"]}))
    pending = [group]

    def collect_meanwhile(lock):
        if pending and lock.endswith(group):
            pending.clear()
            shop.apply(m.route("r", m.rule("b")))
            elsewhere(shop.collect)

    with shop.before_lock("read", collect_meanwhile), shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("a")))
    assert "DeregisterTargets" in calls.writes
    assert shop.reaches("r") == {"10.0.0.1:8080"}


def test_an_export_and_its_importer_hold_themselves_and_the_group_and_no_more(shop):
    locks = []
    shop.apply(m.service_import("a"))
    with shop.before_lock("read", locks.append):
        shop.deploy(m.export("a"))
        shop.deploy(m.route("r", m.rule(m.imported("a"))))
    [group] = group_ids(shop)
    owners = [
        f"{kind} {shop.namespace}/{name}"
        for kind, name in (("ServiceExport", "a"), ("HTTPRoute", "r"))
    ]
    assert locks == [f"lattice:{name}" for owner in owners for name in (owner, group)]


def test_a_service_stays_while_its_route_is_running(shop, monkeypatch):
    monkeypatch.setattr(collector, "_LOCK_WAIT_SECONDS", 0)
    shop.deploy(m.route("r", m.rule("a")))
    [service] = shop.state("services")
    pending = [lambda: (shop.delete("HTTPRoute", "r", force=True), shop.collect())]
    with shop.after_each_write(lambda: pending and elsewhere(pending.pop())), suppress(NotFound):
        shop.deploy(m.route("r", m.rule("b")))
    assert [found["id"] for found in shop.state("services")] == [service["id"]]
    until(lambda: shop.collect() or not shop.state("services"))


def test_each_deletion_waits_for_its_share_of_the_aws_budget(shop):
    for _ in range(5):
        legacy.group(shop, "HTTPRoute", "gone", "a", ["10.9.9.9"])
    limit = mock.patch.object(Context, "rate_limit", autospec=True, side_effect=Context.rate_limit)
    with limit as spy, mock.patch.object(Context, "rate", return_value=400):
        shop.collect()
    turns = [call.args[1:] for call in spy.call_args_list if call.args[1] == "lattice-gc"]
    assert (turns, group_ids(shop)) == ([("lattice-gc", 20)] * 5, set())


def test_a_service_that_is_slow_to_go_is_counted_and_logged_once(shop, caplog):
    def counted():
        name, labels = "reconfleet_lattice_gc_deleted_total", {"resource": "service"}
        return REGISTRY.get_sample_value(name, labels) or 0

    shop.deploy(m.route("r", m.rule("a"), annotations={"standalone": "true"}))
    shop.delete("HTTPRoute", "r", force=True)
    shop.sim.configure(delete_seconds=3600)
    before = counted()
    with caplog.at_level("INFO"):
        shop.collect()
        shop.collect()
    assert shop.state("services")[0]["status"] == "DELETE_IN_PROGRESS"
    assert (counted() - before, caplog.text.count("Deleted service r-")) == (1, 1)


@pytest.mark.parametrize("comes_back", [False, True])
def test_a_deleted_route_is_run_only_if_it_comes_back_during_collection(shop, comes_back):
    legacy.group(shop, "HTTPRoute", "gone", "a", ["10.9.9.9"])
    with shop.after_each_write(lambda: comes_back and shop.apply(m.route("gone", m.rule("a")))):
        shop.collect()
    assert (("HTTPRoute", "gone") in shop.enqueued) == comes_back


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


@pytest.mark.parametrize("kind", ["HTTPRoute", "Gateway", "GatewayClass"])
def test_a_missing_crd_never_passes_for_a_deleted_object(shop, kind):
    shop.deploy(m.route("r", m.rule("a")))
    with shop.calls() as calls, shop.without_crd(kind):
        if kind != "HTTPRoute":
            with pytest.raises(KindNotServed):
                shop.reconcile("r")
        shop.collect()
    assert calls.writes == []
