"""The Kubernetes API as this controller uses it: by `Name`, and with or without a lease."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.api.fleet import Fleet
from app.kube.client import Kube
from app.kube.errors import Conflict, NotFound
from app.kube.events import record_event
from app.kube.transport import Json
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Postponed

_CONFLICT_ATTEMPTS = 5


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

    def edit(self, found: Json, change: Callable[[Json], Json | None], part: str = "") -> Json:
        """Write the change that `change` makes of `found`, if any, and return the new object.

        If someone else wrote first, `change` is asked again with what they wrote. It returns a
        merge patch, or for the part `status` the whole status, since a merge patch cannot carry
        an output that holds a null. Raises NotFound if the object has gone.
        """
        name, uid = Name.of(found), found["metadata"]["uid"]
        for _ in range(_CONFLICT_ATTEMPTS):
            if not (wanted := change(found)):
                return found
            try:
                return self.kube.patch(*name, _conditional(found, wanted, part), part)
            except Conflict:
                fresh = self.get(name)
            if fresh is None or fresh["metadata"]["uid"] != uid:
                raise NotFound(f"{name} was deleted.", 404)
            found = fresh
        raise Postponed(f"something else keeps changing {name}")

    def delete(self, name: Name, seen: Json) -> None:
        """Raises Conflict if the object has changed since it was `seen`."""
        self.kube.delete(*name, resourceVersion=seen["metadata"]["resourceVersion"])

    def event(self, about: Json, reason: str, message: str, *, warning: bool) -> None:
        replica = self.fleet.settings.replica
        record_event(self.fleet.kube, about, reason, message, warning=warning, replica=replica)


def _conditional(found: Json, wanted: Json, part: str) -> Json | list[Json]:
    """Return a patch that the API server refuses with a conflict if `found` is out of date."""
    version = found["metadata"]["resourceVersion"]
    if part == "status":
        return [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": wanted},
        ]
    return {**wanted, "metadata": wanted.get("metadata", {}) | {"resourceVersion": version}}
