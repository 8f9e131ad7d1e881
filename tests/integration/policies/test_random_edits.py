"""Whatever the order of edits and runs, AWS ends as the specs say and nothing is left behind.

The expected answers are worked out here from the objects, without the controller's code.
"""

import json
import random

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.policies import builders as b
from tests.integration.policies.builders import AUTH, LOGS, VPC

TARGETS = ["HTTPRoute/r", "HTTPRoute/s", "Gateway/mesh"]
DESTINATIONS = {"p": [b.BUCKET, b.BUCKET + "2"], "q": [b.LOG_GROUP, b.LOG_GROUP + "2"]}


def some_policy(chance):
    pick, name = chance.choice, chance.choice("pq")
    return pick(
        [
            b.auth(name, pick(TARGETS), role=pick("xyz")),
            b.auth(pick("pqz"), pick(TARGETS), role=pick("xyz")),
            b.logs(name, pick(TARGETS), to=pick(DESTINATIONS[name])),
            b.vpc(name, associateWithVpc=chance.random() < 0.7),
        ]
    )


def specs(shop, kind, target):
    """Of the policies on a target, the oldest first."""
    found = shop.kube.list(m.AWS_API, kind, shop.namespace)
    found = sorted(found, key=lambda p: (p["metadata"]["creationTimestamp"], p["metadata"]["name"]))
    return [p["spec"] for p in found if "{kind}/{name}".format(**p["spec"]["targetRef"]) == target]


def check(shop):
    state = shop.sim.state()
    resources = {f"HTTPRoute/{found['name'][0]}": found for found in state["services"]}
    resources["Gateway/mesh"] = state["serviceNetworks"][0]
    # A policy that moved and lost keeps its earlier target guarded.
    kept = " ".join(
        str(found["metadata"].get("annotations"))
        for found in shop.kube.list(m.AWS_API, AUTH, shop.namespace)
        if b.reason(shop, AUTH, found["metadata"]["name"]) == "Conflicted"
    )
    for target, found in resources.items():
        wanted = [json.loads(spec["policy"]) for spec in specs(shop, AUTH, target)[:1]]
        if wanted or found["id"] not in kept:
            assert found["authType"] == ("AWS_IAM" if wanted else "NONE"), target
            assert [json.loads(text) for text in filter(None, [found["authPolicy"]])] == wanted
        logs = [s for s in state["accessLogSubscriptions"] if s["resourceId"] == found["id"]]
        wanted = [spec["destinationArn"] for spec in specs(shop, LOGS, target)]
        assert sorted(s["destinationArn"] for s in logs) == sorted(wanted)
    joins = [spec["associateWithVpc"] for spec in specs(shop, VPC, "Gateway/mesh")[:1]]
    assert len(state["vpcAssociations"]) == sum(joins)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_random_policies_converge(shop, seed):
    chance, paths = random.Random(seed), []
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(m.route("s", m.rule("b")))
    for _ in range(3):
        for _ in range(8):
            if paths and chance.random() < 0.3:
                print("delete", path := chance.choice(paths))
                shop.delete(*path)
            else:
                print("apply", found := some_policy(chance))
                shop.apply(found)
                paths.append((found["kind"], found["metadata"]["name"]))
            for kind, name in chance.choices(paths, k=chance.randint(0, 2)):
                print("run", kind, name)
                shop.reconcile(name, kind)
        shop.settle()
        check(shop)
    for path in set(paths):
        shop.delete(*path)
    shop.settle()
    assert not any(shop.get(*path) for path in set(paths))
    check(shop)
