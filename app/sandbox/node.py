"""Stand in for the scheduler and the kubelet, so that Services get real EndpointSlices.

A pod's address is only data: nothing listens there. No container runs unless the node is given
a `runtime`.
"""

import contextlib
import ipaddress
import itertools
import logging
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, Self

from app.kube.client import Kube
from app.kube.errors import KubeError
from app.sandbox import pods

NAME = "sandbox"
_POD_NETWORK = ipaddress.ip_network("10.244.0.0/14")
log = logging.getLogger(__name__)


class PodRuntime(Protocol):
    """Runs pods. Its methods must not block: it calls `Node.refresh` when an answer changes."""

    def run(self, pod: dict[str, Any]) -> bool:
        """Start the pod if it is new. Return whether it is ready."""

    def stop(self, pod: dict[str, Any]) -> bool:
        """End the pod within its grace period. Return whether it has ended."""


class Node:
    def __init__(self, kubeconfig: Path) -> None:
        self.runtime: PodRuntime | None = None
        self._kube = Kube(str(kubeconfig))
        self._hosts = itertools.count(1)
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._kube.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}})
        threading.Thread(target=self._run, name="node", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def refresh(self, pod: dict[str, Any]) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        with contextlib.suppress(KubeError):
            if fresh := self._kube.get("v1", "Pod", namespace, name):
                self._step(fresh)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                for page in self._kube.pages("v1", "Pod"):
                    for pod in page["items"]:
                        self._step(pod)
                version = page["metadata"]["resourceVersion"]
                for event in self._kube.watch("v1", "Pod", "", "", since=version, seconds=600):
                    if event["type"] in ("ADDED", "MODIFIED"):
                        self._step(event["object"])
            except Exception as error:
                log.debug("The node lost the API server: %s", error)
                time.sleep(0.5)

    def _step(self, pod: dict[str, Any]) -> None:
        meta, spec = pod["metadata"], pod["spec"]
        name, namespace = meta["name"], meta["namespace"]
        if spec["schedulerName"] != "default-scheduler" or spec.get("nodeName", NAME) != NAME:
            return
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        send, runtime = self._kube.transport.send, self.runtime
        with contextlib.suppress(KubeError):
            if "deletionTimestamp" in meta:
                ended = runtime is None or runtime.stop(pod)
                if ended and meta.get("deletionGracePeriodSeconds"):
                    send("DELETE", path, body={"gracePeriodSeconds": 0})
            elif "nodeName" not in spec:
                body = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NAME}}
                send("POST", f"{path}/binding", body=body)
            else:
                address = pod["status"].get("podIP") or str(_POD_NETWORK[next(self._hosts)])
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                healthy = runtime is None or runtime.run(pod)
                status = pods.wanted_status(pod, address, healthy=healthy, now=now)
                if pods.differs(pod, status):
                    version = {"resourceVersion": meta["resourceVersion"]}
                    patch = {"metadata": version, "status": status}
                    self._kube.patch("v1", "Pod", namespace, name, patch, "status")
