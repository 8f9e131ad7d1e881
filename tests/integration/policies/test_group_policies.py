"""A TargetGroupPolicy's status agrees with what the routes make of it."""

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b

KIND = "TargetGroupPolicy"


def probed_path(shop):
    [group] = shop.state("targetGroups")
    return group["config"]["healthCheck"]["path"]


@b.on_both_crds
def test_the_accepted_policy_is_the_one_that_applies(shop):
    misaimed = b.policy(KIND, "a", "Service/a", {"healthCheck": {"path": "/a"}}, group="apps")
    shop.apply(m.route("r", m.rule("a")), misaimed)
    shop.apply(*(m.group_policy(name, "a", healthCheck={"path": f"/{name}"}) for name in "pq"))
    shop.settle()
    assert [b.reason(shop, KIND, name) for name in "apq"] == ["Invalid", "Accepted", "Conflicted"]
    assert probed_path(shop) == "/p"

    shop.delete(KIND, "p")
    shop.set_status(KIND, "q", {"conditions": []})
    shop.settle()
    assert b.reason(shop, KIND, "q") == "Accepted"
    assert probed_path(shop) == "/q"


def test_status_follows_the_target_and_the_spec(shop):
    shop.deploy(m.group_policy("p", "a", "ServiceExport"))
    assert b.reason(shop, KIND, "p") == "TargetNotFound"
    shop.apply(m.export("a"))
    shop.reconcile("p", KIND)
    assert b.reason(shop, KIND, "p") == "Accepted"
    shop.deploy(m.group_policy("p", "a", "ServiceExport", protocol="TCP", protocolVersion="HTTP1"))
    assert b.reason(shop, KIND, "p") == "Invalid"
    assert b.conditions(shop, KIND, "p")["Accepted"]["observedGeneration"] == 2


@pytest.mark.parametrize("spec", [{"protocol": "HTTPS"}, {"healthCheck": {"path": "/healthz"}}])
def test_a_group_stays_as_it_is_when_its_policy_goes_with_the_crd(shop, spec):
    shop.apply(m.group_policy("p", "a", **spec))
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.endpoints("a", ["10.0.0.1", "10.0.0.7"]))
    with shop.without_crd("TargetGroupPolicy"), shop.calls() as calls:
        shop.reconcile("r")
        shop.collect()
    assert calls.writes == ["RegisterTargets"]
