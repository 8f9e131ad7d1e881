"""A gate opens only when removing an older pod would leave no target group without one."""

import pytest

from tasks.lattice.decide.readiness import gate_condition, unready_pods

POD, OTHER = "10.0.0.1", "10.0.0.2"


def group(*mine, other=None):
    targets = [{"id": POD, "status": status} for status in mine]
    return targets + ([{"id": OTHER, "status": other}] if other else [])


@pytest.mark.parametrize(
    ("groups", "opens", "reason"),
    [
        ([], False, "TargetNotFound"),
        ([group("HEALTHY")], True, "Healthy"),
        ([group("UNAVAILABLE")], True, "HealthCheckUnavailable"),
        ([group("INITIAL")], False, "Initial"),
        ([group("UNHEALTHY")], False, "Unhealthy"),
        ([group("UNUSED")], False, "Unused"),
        ([group("DRAINING")], False, "TargetNotFound"),
        ([group(other="HEALTHY")], False, "TargetNotFound"),
        ([group("UNHEALTHY", "HEALTHY")], True, "Healthy"),
        ([group("HEALTHY"), group("INITIAL", other="HEALTHY")], False, "Initial"),
        ([group("HEALTHY"), group(other="UNAVAILABLE")], False, "TargetNotFound"),
        ([group("HEALTHY"), group("UNHEALTHY", other="UNHEALTHY")], True, "Healthy"),
        ([group("HEALTHY"), group("UNUSED", other="UNUSED")], True, "Healthy"),
    ],
)
def test_the_verdict_follows_the_probes(groups, opens, reason):
    verdict = gate_condition({POD}, {f"group{n}": targets for n, targets in enumerate(groups)})
    assert (verdict.status, verdict.reason) == (opens, reason)


def test_only_pods_that_are_coming_up_are_looked_at():
    states = {
        "ready": {"ready": True, "serving": True},
        "starting": {"ready": False, "serving": False},
        "published-early": {"ready": True, "serving": False},
        "leaving": {"ready": False, "terminating": True},
        "unknown": {},
    }
    endpoints = [
        {"targetRef": {"kind": "Pod", "name": n}, "conditions": c} for n, c in states.items()
    ]
    endpoints.append({"conditions": {"ready": False}})
    assert list(unready_pods({"endpoints": endpoints})) == ["starting", "published-early"]
