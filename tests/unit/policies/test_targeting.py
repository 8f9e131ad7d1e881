"""Every kind of policy is aimed and ranked by the same rules."""

import pytest

from tasks.lattice.decide.targeting import ranked, require_first, target_ref_problem
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.policies import IAMAuthPolicy


def policy(name, year=2020, deleting=False, **ref):
    metadata = {"name": name, "namespace": "shop", "uid": name, "creationTimestamp": str(year)}
    metadata["deletionTimestamp"] = "2030" if deleting else None
    ref = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "r"} | ref
    spec = {"targetRef": ref, "policy": "{}"}
    return IAMAuthPolicy.model_validate({"metadata": metadata, "spec": spec})


def test_the_oldest_wins_and_then_the_first_by_name():
    out = [policy("gone", 2000, deleting=True), policy("far", 2000, namespace="far")]
    out += [policy("grpc", 2000, kind="GRPCRoute")]
    found = ranked([policy("a", 2022), policy("c"), policy("b"), *out], "HTTPRoute", "r")
    assert [p.metadata.name for p in found] == ["b", "c", "a"]


def test_a_policy_does_not_lose_to_its_own_copy():
    require_first(policy("a"), [policy("a"), policy("b")])
    with pytest.raises(Refusal, match="IAMAuthPolicy shop/a"):
        require_first(policy("b"), [policy("a"), policy("b")])


@pytest.mark.parametrize(
    ("ref", "remedy"),
    [
        ({"kind": "TLSRoute"}, "Use one of Gateway, HTTPRoute, GRPCRoute"),
        ({"group": ""}, "use 'gateway.networking.k8s.io'"),
        ({"namespace": "far"}, "Move the policy to far"),
    ],
)
def test_a_bad_target_ref_comes_with_its_remedy(ref, remedy):
    assert remedy in target_ref_problem(policy("p", **ref))
    assert target_ref_problem(policy("p", namespace="shop")) is None
