"""Stand in for the scheduler and the kubelet, so that Services get real EndpointSlices.

A pod's address is only data: nothing listens there. No container runs unless the node is given
a `runtime`.
"""

import contextlib
import ipaddress
import itertools
import json
import logging
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, Self

from kubernetes import client, config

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
        self._api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
        self._api.api_client.configuration.retries = False
        self._hosts = itertools.count(1)
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._api.create_node({"metadata": {"name": NAME}}, _preload_content=False).read()
        threading.Thread(target=self._run, name="node", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

    def refresh(self, pod: dict[str, Any]) -> None:
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        with contextlib.suppress(client.ApiException):
            fresh = self._api.read_namespaced_pod(name, namespace, _preload_content=False)
            self._step(json.loads(fresh.read()))

    def _run(self) -> None:
        every = self._api.list_pod_for_all_namespaces
        while not self._stopping.is_set():
            try:
                listing = json.loads(every(_preload_content=False).read())
                for pod in listing["items"]:
                    self._step(pod)
                version = listing["metadata"]["resourceVersion"]
                for line in every(watch=True, resource_version=version, _preload_content=False):
                    event = json.loads(line)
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
        raw, runtime = {"_preload_content": False}, self.runtime
        with contextlib.suppress(client.ApiException):
            if "deletionTimestamp" in meta:
                ended = runtime is None or runtime.stop(pod)
                if ended and meta.get("deletionGracePeriodSeconds"):
                    self._api.delete_namespaced_pod(
                        name, namespace, grace_period_seconds=0, **raw
                    ).read()
            elif "nodeName" not in spec:
                body = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NAME}}
                self._api.create_namespaced_pod_binding(name, namespace, body, **raw).read()
            else:
                address = pod["status"].get("podIP") or str(_POD_NETWORK[next(self._hosts)])
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                healthy = runtime is None or runtime.run(pod)
                status = pods.wanted_status(pod, address, healthy=healthy, now=now)
                if pods.differs(pod, status):
                    version = {"resourceVersion": meta["resourceVersion"]}
                    self._api.patch_namespaced_pod_status(
                        name,
                        namespace,
                        {"metadata": version, "status": status},
                        _content_type="application/merge-patch+json",
                        **raw,
                    ).read()
