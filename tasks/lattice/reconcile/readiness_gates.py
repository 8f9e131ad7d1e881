"""Open a pod's readiness gate once Lattice would send it traffic. An open gate is never closed.

The key is an EndpointSlice, so no pod is watched and a route's run never waits for a probe.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from app.api import Condition, Object, Requeue
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, list_targets
from tasks.lattice.decide.groups import exported_service
from tasks.lattice.decide.readiness import (
    NOT_SERVED,
    gate_condition,
    is_faulty,
    is_gated,
    is_idle,
    pod_endpoints,
    unready_pods,
)
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.read.cluster import SLICE_API, SLICE_LABEL
from tasks.lattice.reconcile.admission import is_routed
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.report.pods import write_gate

_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 0.5, 10


def reconcile_gates(endpoint_slice: Object, run: LatticeContext) -> Requeue | None:
    pods = (run.ctx.get("v1", "Pod", name) for name in unready_pods(endpoint_slice))
    waiting = [pod for pod in pods if pod and is_gated(pod)]
    if not waiting:
        return None
    probes = _Probes(run, endpoint_slice.namespace)
    closed = [pod for pod in waiting if not write_gate(run.ctx, pod, probes.condition(pod))]
    if not closed:
        return None
    newest = max(pod.metadata["creationTimestamp"] for pod in closed)
    age = datetime.now(UTC) - datetime.fromisoformat(newest)
    return Requeue(min(max(age.total_seconds() / 10, _LEAST_POLL_SECONDS), _MOST_POLL_SECONDS))


class _Probes:
    """What Lattice says of one namespace's pods. Each target group is read once."""

    def __init__(self, run: LatticeContext, namespace: str) -> None:
        self._run, self._namespace = run, namespace
        self._targets: dict[str, list[Json]] = {}
        self._services: dict[str, set[str]] = {}
        for endpoint_slice in run.cluster.list(SLICE_API, "EndpointSlice", namespace):
            for endpoint in pod_endpoints(endpoint_slice):
                service = Object(endpoint_slice).labels.get(SLICE_LABEL, "")
                self._services.setdefault(endpoint["targetRef"]["name"], set()).add(service)
        settings = run.settings
        self._groups = [
            entry
            for entry in run.inventory.everything(GROUPS, USUAL_AGE_SECONDS)
            if entry["vpcIdentifier"] == settings.cluster_vpc_id
            and entry["tags"].get(names.CLUSTER_NAME) == settings.cluster_name
            and entry["tags"].get(names.SERVICE_NAMESPACE) == namespace
        ]

    def condition(self, pod: Object) -> Condition:
        services = self._services.get(pod.name, set())
        groups = {
            entry["name"]: self._read(entry)
            for entry in self._groups
            if self._service_of(entry["tags"]) in services
        }
        cluster = self._run.cluster
        if is_idle(groups) and not is_routed(self._namespace, services, cluster, unless=is_faulty):
            return NOT_SERVED
        return gate_condition({address["ip"] for address in pod.status.get("podIPs", [])}, groups)

    def _service_of(self, tags: Mapping[str, str]) -> str:
        name = tags.get(names.SERVICE_NAME, "")
        if tags.get(names.SOURCE_TYPE) != names.EXPORT:
            return name
        export = self._run.cluster.get(names.AWS_API, names.EXPORT, self._namespace, name)
        return exported_service(name, Object(export or {}).annotations)

    def _read(self, group: Json) -> Sequence[Json]:
        if (id_ := group["id"]) not in self._targets:
            self._targets[id_] = []
            with tolerating(NOT_FOUND):
                self._targets[id_] = list_targets(self._run.aws, group)
        return self._targets[id_]
