"""Decide what a kubelet would report for a pod. No I/O."""

from collections.abc import Mapping
from typing import Any

READY_ANNOTATION = "sandbox.reconfleet.io/ready"


def wanted_status(
    pod: Mapping[str, Any], address: str, *, healthy: bool, now: str
) -> dict[str, Any]:
    """Return the status fields of a running pod. Conditions that others wrote are kept."""
    annotations = pod["metadata"].get("annotations") or {}
    containers_ready = healthy and annotations.get(READY_ANNOTATION) != "false"
    conditions = {c["type"]: c for c in pod.get("status", {}).get("conditions") or []}
    gates_open = all(
        conditions.get(gate["conditionType"], {}).get("status") == "True"
        for gate in pod["spec"].get("readinessGates") or []
    )
    for kind, holds in (
        ("Initialized", True),
        ("ContainersReady", containers_ready),
        ("Ready", containers_ready and gates_open),
    ):
        if conditions.get(kind, {}).get("status") != str(holds):
            conditions[kind] = {"type": kind, "status": str(holds), "lastTransitionTime": now}
    started = pod.get("status", {}).get("startTime", now)
    return {
        "phase": "Running",
        "startTime": started,
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": list(conditions.values()),
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "ready": containers_ready,
                "restartCount": 0,
                "state": {"running": {"startedAt": started}},
            }
            for container in pod["spec"]["containers"]
        ],
    }


def differs(pod: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    status = pod.get("status", {})
    return any(status.get(field) != wanted[field] for field in ("phase", "podIP", "conditions"))
