"""Decide from Lattice's probes whether a pod may count as ready. No I/O."""

from collections.abc import Collection, Mapping, Sequence

from app.api import Condition
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json

GATE = names.PREFIX + "pod-readiness-gate"

_SERVING = ("HEALTHY", "UNAVAILABLE")
_ABSENT = "ABSENT"
_REASONS = {  # The best first.
    "HEALTHY": ("Healthy", "is healthy in"),
    "UNAVAILABLE": ("HealthCheckUnavailable", "is not probed by"),
    "INITIAL": ("Initial", "awaits its first probes from"),
    "UNHEALTHY": ("Unhealthy", "fails the health check of"),
    "UNUSED": ("Unused", "gets no probes, because no route uses"),
    _ABSENT: ("TargetNotFound", "is not yet a target of"),
}


def gate_condition(addresses: Collection[str], groups: Mapping[str, Sequence[Json]]) -> Condition:
    """`groups` holds the targets of each target group of the pod's Services, by its name.

    The pod must serve in one group, and in every group where another pod does: a rollout is about
    to remove that pod. A group in which no pod serves has nothing to lose, and holds nobody back.
    """
    if not groups:
        return Condition(
            GATE, False, "TargetNotFound", "No route or export has a target group for it."
        )
    states = {name: _state(addresses, targets) for name, targets in sorted(groups.items())}
    for name, state in states.items():
        others_serve = any(target["status"] in _SERVING for target in groups[name])
        if state not in _SERVING and others_serve:
            return _condition(name, state)
    best = min(states, key=lambda name: list(_REASONS).index(states[name]))
    return _condition(best, states[best])


def _state(addresses: Collection[str], targets: Sequence[Json]) -> str:
    """A pod with several ports in one group is as good as the best of them."""
    found = {target["status"] for target in targets if target["id"] in addresses}
    return next((state for state in _REASONS if state in found), _ABSENT)


def _condition(group: str, state: str) -> Condition:
    reason, phrase = _REASONS[state]
    return Condition(GATE, state in _SERVING, reason, f"The pod {phrase} target group {group}.")
