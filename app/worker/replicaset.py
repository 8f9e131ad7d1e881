"""Follow the pods of this worker's Deployment, across all of its ReplicaSets.

Readiness is never consulted, and the last list is kept while the API server is away.
"""

import logging
import time
from collections.abc import Iterator

from app.core.errors import FleetError
from app.kube.client import Kube
from app.kube.errors import Forbidden, KubeError
from app.kube.informer import Informer
from app.kube.transport import Json

log = logging.getLogger(__name__)

_POD, _REPLICA_SET = ("v1", "Pod"), ("apps/v1", "ReplicaSet")
_PER_REPLICA_SET = "pod-template-hash"  # Argo Rollouts puts a prefix on it.
_PATIENCE_SECONDS = 60


class _Owners:
    """The controller of each object of one kind that is not terminating."""

    def __init__(self) -> None:
        self.of: dict[str, str | None] | None = None

    def listed(self, objects: Iterator[Json]) -> None:
        self.of = {o["metadata"]["name"]: _controller(o) for o in objects if not _terminating(o)}

    def changed(self, current: Json) -> None:
        if _terminating(current):
            self.deleted(current)
        else:
            self.of = {**(self.of or {}), current["metadata"]["name"]: _controller(current)}

    def deleted(self, last: Json) -> None:
        self.of = {k: v for k, v in (self.of or {}).items() if k != last["metadata"]["name"]}


class DeploymentPods:
    def __init__(self, kube: Kube, namespace: str, pod_name: str) -> None:
        self.deployment = ""
        """`namespace/Kind/name` of the ReplicaSet's owner, or of the ReplicaSet if it has none."""
        self._replica_set = ""
        self._kube, self._namespace, self._pod_name = kube, namespace, pod_name
        self._pods, self._replica_sets = _Owners(), _Owners()

    def start(self) -> None:
        """Start watching, after a short wait for the API server. Raises if RBAC forbids it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._start()
            except Forbidden as error:
                raise FleetError(
                    f"POD_NAME is set, so the worker needs get, list and watch on pods and "
                    f"replicasets in the namespace {self._namespace}. {error}"
                ) from None
            except KubeError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def names(self) -> frozenset[str] | None:
        """Return the live pods' names. None until both lists have come, or with no ReplicaSet."""
        pods, replica_sets = self._pods.of, self._replica_sets.of
        if pods is None or replica_sets is None:
            return None
        top = self.deployment.partition("/")[2]
        # Our own always counts. If its Deployment is deleted and it is left, its pods must go on.
        ours = {self._replica_set, *(name for name, owner in replica_sets.items() if owner == top)}
        owners = {f"ReplicaSet/{name}" for name in ours}
        return frozenset(name for name, owner in pods.items() if owner in owners)

    def _start(self) -> None:
        pod = self._kube.get(*_POD, self._namespace, self._pod_name)
        if pod is None:
            raise FleetError(
                f"POD_NAME={self._pod_name} is not a pod in the namespace {self._namespace}. "
                "Set POD_NAME and POD_NAMESPACE from the downward API, or leave POD_NAME unset."
            )
        kind, _, name = (owner := _controller(pod) or "").partition("/")
        found = (
            self._kube.get(*_REPLICA_SET, self._namespace, name) if kind == "ReplicaSet" else None
        )
        if found is None:
            log.info("The pod has no ReplicaSet, so heartbeats alone make the roster")
            return
        self._replica_set = name
        self.deployment = f"{self._namespace}/{_controller(found) or owner}"
        selector = found["spec"]["selector"].get("matchLabels") or {}
        labels = ",".join(f"{k}={v}" for k, v in selector.items() if _PER_REPLICA_SET not in k)
        for resource in (_POD, _REPLICA_SET):
            self._try_watching(resource, labels)
        for resource, owners in ((_POD, self._pods), (_REPLICA_SET, self._replica_sets)):
            scope = {"namespace": self._namespace, "labels": labels}
            Informer(self._kube, *resource, owners, metadata_only=True, **scope).start()
        log.info("Following the pods of %s", self.deployment, extra={"replicaset": name})

    def _try_watching(self, resource: tuple[str, str], labels: str) -> None:
        """List and watch once to check RBAC, since an informer would only log a refusal."""
        next(self._kube.pages(*resource, self._namespace, labels, metadata_only=True))
        events = self._kube.watch(*resource, self._namespace, labels, since="0", seconds=1)
        next(events, None)


def _controller(found: Json) -> str | None:
    owners = found["metadata"].get("ownerReferences") or []
    return next((f"{o['kind']}/{o['name']}" for o in owners if o.get("controller")), None)


def _terminating(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]
