"""The Kubernetes API as this controller uses it: by `Name`, and with or without a lease."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.api.fleet import Fleet
from app.kube.client import Kube
from app.kube.events import record_event
from app.kube.transport import Json
from tasks.terraform import kinds


class Name(NamedTuple):
    """Names any object. A cluster-scoped one has the namespace ""."""

    api_version: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, found: Json) -> "Name":
        metadata = found["metadata"]
        namespace = metadata.get("namespace", "")
        return cls(found["apiVersion"], found["kind"], namespace, metadata["name"])

    @classmethod
    def of_workspace(cls, namespace: str, name: str) -> "Name":
        api_version = kinds.NAMESPACED_API if namespace else kinds.CLUSTER_API
        return cls(api_version, kinds.WORKSPACE, namespace, name)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}"


@dataclass(frozen=True)
class Cluster:
    kube: Kube
    fleet: Fleet

    @property
    def unguarded(self) -> "Cluster":
        """For recording what a command has done, which must not stop with the run's lease."""
        return Cluster(self.fleet.kube, self.fleet)

    def get(self, name: Name) -> Json | None:
        return self.kube.get(*name)

    def list(self, api_version: str, kind: str, namespace: str, labels: str) -> Sequence[Json]:
        return self.kube.list(api_version, kind, namespace, labels)

    def create(self, name: Name, metadata: Json, **fields: object) -> None:
        place = {"name": name.name} | ({"namespace": name.namespace} if name.namespace else {})
        head = {"apiVersion": name.api_version, "kind": name.kind, "metadata": metadata | place}
        self.kube.create(head | fields)

    def patch(self, name: Name, patch: Json) -> Json:
        return self.kube.patch(*name, patch)

    def put_status(self, name: Name, uid: str, status: Json) -> Json:
        return self.kube.put_status(*name, uid, status)

    def delete(self, name: Name, seen: Json) -> None:
        """Raises Conflict if the object has changed since it was `seen`."""
        self.kube.delete(*name, resourceVersion=seen["metadata"]["resourceVersion"])

    def event(self, about: Json, reason: str, message: str, *, warning: bool) -> None:
        replica = self.fleet.settings.replica
        record_event(self.fleet.kube, about, reason, message, warning=warning, replica=replica)
