"""Read and write Kubernetes objects by `Key`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from app.api import Conflict, Key, Kind, KubeClient, NotFound, Runtime
from tasks.terraform.model.errors import Postponed
from tasks.terraform.model.keys import Json, api_version_of, key_of

_CONFLICT_ATTEMPTS = 5


@dataclass(frozen=True)
class ClusterClient:
    """During a run, each request first checks that the run still holds its lease."""

    kube: KubeClient
    runtime: Runtime

    @property
    def unguarded(self) -> "ClusterClient":
        """The same client without the lease check, for recording what a command has done."""
        return ClusterClient(self.runtime.kube, self.runtime)

    def get(self, key: Key) -> Json | None:
        return self.kube.get(*_address(key))

    def list(self, kind: Kind, namespace: str = "", labels: str = "") -> Sequence[Json]:
        return self.kube.list(api_version_of(kind), kind.name, namespace, labels)

    def create(self, key: Key, metadata: Json, **fields: object) -> None:
        place = {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})
        head = {"apiVersion": api_version_of(key.type), "kind": key.kind}
        self.kube.create({**head, "metadata": metadata | place, **fields})

    def patch(self, key: Key, patch: Json) -> Json:
        return self.kube.patch(*_address(key), patch)

    def edit(self, found: Json, change: Callable[[Json], Json | None], part: str = "") -> Json:
        """Write the change that `change` makes of `found`, if any, and return the new object.

        If someone else wrote first, `change` is asked again with what they wrote. It returns a
        merge patch, or for the part `status` the whole status, since a merge patch cannot carry
        an output that holds a null. Raises NotFound if the object has gone.
        """
        key, uid = key_of(found), found["metadata"]["uid"]
        for _ in range(_CONFLICT_ATTEMPTS):
            if not (wanted := change(found)):
                return found
            try:
                return self.kube.patch(*_address(key), _conditional(found, wanted, part), part)
            except Conflict:
                fresh = self.get(key)
            if fresh is None or fresh["metadata"]["uid"] != uid:
                raise NotFound(f"{key.label} was deleted.", 404)
            found = fresh
        raise Postponed(f"something else keeps changing {key.label}")

    def delete(self, key: Key, seen: Json) -> None:
        """Delete an object. Raises Conflict if it has changed since it was `seen`."""
        self.kube.delete(*_address(key), resourceVersion=seen["metadata"]["resourceVersion"])

    def event(self, about: Json, reason: str, message: str, *, warning: bool) -> None:
        self.runtime.event(about, reason, message, warning=warning)


def _address(key: Key) -> tuple[str, str, str, str]:
    return api_version_of(key.type), key.kind, key.namespace, key.name


def _conditional(found: Json, wanted: Json, part: str) -> Json | list[Json]:
    """Return a patch that the API server refuses with a conflict if `found` is out of date."""
    version = found["metadata"]["resourceVersion"]
    if part == "status":
        return [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/status", "value": wanted},
        ]
    return {**wanted, "metadata": wanted.get("metadata", {}) | {"resourceVersion": version}}
