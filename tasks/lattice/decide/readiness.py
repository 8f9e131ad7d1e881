"""Decide from Lattice's probes whether a pod may count as ready. No I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from app.api import Condition, Object
from tasks.lattice.model import names
from tasks.lattice.model.conditions import ACCEPTED, RESOLVED_REFS
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import is_our_entry

GATE = names.PREFIX + "pod-readiness-gate"

NOT_SERVED = Condition(GATE, True, "NotServed", "No route sends to the pod, so nothing probes it.")

SERVING = ("HEALTHY", "UNAVAILABLE")
INITIAL = "INITIAL"
_ABSENT = "ABSENT"
_REASONS = {  # The best first.
    "HEALTHY": ("Healthy", "is healthy in"),
    "UNAVAILABLE": ("HealthCheckUnavailable", "is not probed by"),
    INITIAL: ("Initial", "awaits its first probes from"),
    "UNHEALTHY": ("Unhealthy", "fails the health check of"),
    "UNUSED": ("Unused", "gets no probes, because no route uses"),
    _ABSENT: ("TargetNotFound", "is not yet a target of"),
}


def gate_condition(addresses: Collection[str], groups: Mapping[str, Sequence[Json]]) -> Condition:
    """Return the condition of a pod's gate.

    `groups` holds the targets of each target group of the pod's Services, by its name. The pod must
    serve in one group, and in every group where another pod does: a rollout is about to remove that
    pod. A group in which no pod serves keeps no gate closed.
    """
    if not groups:
        return Condition(GATE, False, "TargetNotFound", "Its target group does not exist yet.")
    states = {name: _state(addresses, targets) for name, targets in sorted(groups.items())}
    for name, state in states.items():
        others_serve = any(target["status"] in SERVING for target in groups[name])
        if state not in SERVING and others_serve:
            return _condition(name, state)
    best = min(states, key=lambda name: list(_REASONS).index(states[name]))
    return _condition(best, states[best])


def is_idle(groups: Mapping[str, Sequence[Json]]) -> bool:
    """Whether Lattice says of each of these groups that no service uses it."""
    return all(any(one["status"] == "UNUSED" for one in targets) for targets in groups.values())


def is_faulty(route: Object) -> bool:
    """Whether the route's latest spec, or a backend, is refused. No group may then be coming."""
    faults = {(type_, "False", route.metadata["generation"]) for type_ in (ACCEPTED, RESOLVED_REFS)}
    said = [
        {(c["type"], c["status"], c.get("observedGeneration")) for c in entry["conditions"]}
        for entry in filter(is_our_entry, route.status.get("parents") or [])
    ]
    return bool(said) and all(faults & conditions for conditions in said)


def _state(addresses: Collection[str], targets: Sequence[Json]) -> str:
    """Return the best status among the targets that have one of these addresses."""
    found = {target["status"] for target in targets if target["id"] in addresses}
    return next((state for state in _REASONS if state in found), _ABSENT)


def _condition(group: str, state: str) -> Condition:
    reason, phrase = _REASONS[state]
    return Condition(GATE, state in SERVING, reason, f"The pod {phrase} target group {group}.")


def unready_pods(endpoint_slice: Json) -> dict[str, str]:
    """The name and uid of each pod that is neither ready nor going away."""
    return {
        endpoint["targetRef"]["name"]: endpoint["targetRef"].get("uid", "")
        for endpoint in pod_endpoints(endpoint_slice)
        # With publishNotReadyAddresses, only `serving` tells the truth.
        if False in map((state := endpoint.get("conditions") or {}).get, ("ready", "serving"))
        and not state.get("terminating")
    }


def pod_endpoints(endpoint_slice: Json) -> Iterator[Json]:
    for endpoint in endpoint_slice.get("endpoints") or []:
        if (ref := endpoint.get("targetRef") or {}).get("kind") == "Pod" and ref.get("name"):
            yield endpoint


def is_gated(pod: Object) -> bool:
    has_gate = {"conditionType": GATE} in pod.spec.get("readinessGates", [])
    return has_gate and GATE not in true_conditions(pod)


def true_conditions(pod: Object) -> set[str]:
    return {c["type"] for c in pod.status.get("conditions", []) if c["status"] == "True"}
