"""Stand in for the scheduler and the kubelet, so that Services get real EndpointSlices.

No container runs, and a pod's address is only data: nothing listens there.
"""

import contextlib
import ipaddress
import json
import logging
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from kubernetes import client, config

from app.sandbox import pods

NAME = "sandbox"
log = logging.getLogger(__name__)


class Node:
    def __init__(self, kubeconfig: Path) -> None:
        self._api = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
        self._api.api_client.configuration.retries = False
        self._addresses = ipaddress.ip_network("10.244.0.0/14").hosts()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._api.create_node({"metadata": {"name": NAME}}, _preload_content=False).read()
        threading.Thread(target=self._run, name="node", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()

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
        raw = {"_preload_content": False}
        with contextlib.suppress(client.ApiException):
            if "deletionTimestamp" in meta:
                if meta.get("deletionGracePeriodSeconds"):
                    self._api.delete_namespaced_pod(
                        name, namespace, grace_period_seconds=0, **raw
                    ).read()
            elif "nodeName" not in spec:
                body = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NAME}}
                self._api.create_namespaced_pod_binding(name, namespace, body, **raw).read()
            else:
                address = pod["status"].get("podIP") or str(next(self._addresses))
                now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
                status = pods.wanted_status(pod, address, healthy=True, now=now)
                if pods.differs(pod, status):
                    version = {"resourceVersion": meta["resourceVersion"]}
                    self._api.patch_namespaced_pod_status(
                        name,
                        namespace,
                        {"metadata": version, "status": status},
                        _content_type="application/merge-patch+json",
                        **raw,
                    ).read()
