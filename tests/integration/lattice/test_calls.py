"""Each change costs only the AWS calls that it needs, however many routes there are."""

from app.api import Object
from tasks.lattice.read.watches import calls_to_verify
from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m


def costs(shop, name):
    """The calls of a create, a verify and an endpoint change of one more route."""
    shop.apply(m.service(name), m.endpoints(name, ["10.0.1.1"]))
    with shop.calls() as create:
        shop.deploy(m.route(name, m.rule(name)))
    with shop.calls() as verify:
        shop.reconcile(name, verify=True)
    shop.apply(m.endpoints(name, ["10.0.1.2"]))
    with shop.calls() as change:
        shop.reconcile(name)
    assert (verify.writes, shop.reaches(name, path="/x")) == ([], {"10.0.1.2:8080"})
    return len(create.names), len(verify.names), len(change.names)


def test_a_route_costs_the_same_in_a_full_account_as_in_an_empty_one(shop):
    shop.deploy(m.route("first", m.rule("a")))
    assert costs(shop, "early") == (6, 7, 2)
    for index in range(110):
        legacy.lay_out(shop, f"other{index}", {"/": []}, cluster="other")
    shop.collect()
    assert costs(shop, "late") == (6, 7, 2)
    with shop.calls() as calls:
        shop.collect()
    assert sorted(calls.names) == ["ListServices"] * 2 + ["ListTargetGroups"] * 2


def test_a_resync_costs_what_the_watcher_allows_for(shop):
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS]))
    rules = m.rule("a", path="/x"), m.rule("a", "b")
    one_listener = [{"name": "mesh", "sectionName": "http"}]
    for options in ({}, {"annotations": {"tags": "team=cart"}}, {"parents": one_listener}):
        shop.deploy(m.route("r", *rules, **options))
        with shop.calls() as calls:
            shop.reconcile("r", verify=True)
        assert len(calls.names) == calls_to_verify(Object(shop.get("HTTPRoute", "r"))), options


def test_verifying_after_losing_redis_stays_within_eight_reads_per_route(shop):
    names = [f"r{index}" for index in range(6)]
    for name in names:
        shop.deploy(m.route(name, m.rule("a")))
    shop.lose_redis()
    with shop.calls() as calls:
        for name in names:
            shop.reconcile(name, verify=True)
    assert calls.writes == []
    assert len(calls.names) <= 8 * len(names)


def test_an_unchanged_route_costs_no_call_and_no_kubernetes_write(shop):
    shop.apply(m.route("r", m.rule("a")))
    shop.settle()
    with shop.calls() as calls, shop.kubernetes_writes() as writes:
        shop.reconcile("r")
        assert calls.names == []
        shop.settle(verify=True)
    assert (calls.writes, writes) == ([], [])


def test_a_weight_change_costs_two_checks_and_one_write(shop):
    shop.deploy(m.route("r", m.rule("a", "b")))
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule(m.backend("a", weight=9), "b")))
    assert calls.names == ["ListTargets", "ListTagsForResource", "UpdateRule"]
    assert sorted(group["weight"] for group in shop.resolve("r")["targetGroups"]) == [1, 9]


def test_every_request_names_its_run(shop):
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("a")))
    [run] = {call["run"] for call in calls.log}
    assert run
