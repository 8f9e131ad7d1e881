"""Read and write Kubernetes objects by `Key`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from app.api import Forbidden, Key, Kind, KindNotServed, KubeClient, NotFound, Runtime
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import Json, api_version_of, key_of
from tasks.terraform.model.workspace import Workspace


@dataclass(frozen=True)
class Cluster:
    """Addresses objects by `Key`. In a run, each request first checks the run's lease."""

    kube: KubeClient
    runtime: Runtime

    @property
    def unguarded(self) -> "Cluster":
        """The same client without the lease check, for recording what a command has done."""
        return Cluster(self.runtime.kube, self.runtime)

    @property
    def namespaces(self) -> Sequence[str]:
        """Where the fleet may look, its own namespace included. "" is the whole cluster."""
        watched = self.runtime.watched_namespaces
        return [*dict.fromkeys([*watched, self.runtime.namespace])] if watched else [""]

    def get(self, key: Key) -> Json | None:
        return self.kube.get(*_address(key))

    def list(self, kind: Kind, namespace: str = "", labels: str = "") -> Sequence[Json]:
        return self.kube.list(api_version_of(kind), kind.name, namespace, labels)

    def list_metadata(self, kind: Kind, labels: str = "", namespace: str = "") -> Iterator[Json]:
        """Yield the metadata of a namespace's objects, or of all that the fleet watches."""
        for each in [namespace] if namespace else self.namespaces:
            # A fleet without the right to list a kind somewhere cannot be running it there.
            with suppress(KindNotServed, Forbidden):
                yield from self.kube.list_metadata(api_version_of(kind), kind.name, each, labels)

    def workspaces(self, *api_versions: str, namespace: str = "") -> Iterator[Workspace]:
        """Yield the Workspaces of these API groups, or of all, with only their metadata."""
        for api_version in api_versions or kinds.CONFIG_KINDS:
            kind = Kind.of(api_version, kinds.WORKSPACE)
            yield from map(Workspace, self.list_metadata(kind, namespace=namespace))

    def create(self, key: Key, metadata: Json, **fields: object) -> Json:
        place = {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})
        head = {"apiVersion": api_version_of(key.type), "kind": key.kind}
        return self.kube.create({**head, "metadata": metadata | place, **fields})

    def patch(self, key: Key, patch: Json) -> Json:
        return self.kube.patch(*_address(key), patch)

    def delete(self, key: Key, seen: Json) -> None:
        """Delete an object. Raises Conflict if it has changed since it was `seen`."""
        self.kube.delete(*_address(key), resourceVersion=seen["metadata"]["resourceVersion"])

    def remove(self, seen: Json, finalizer: str) -> None:
        """Take a finalizer of ours off an object, and delete it."""
        with suppress(NotFound):
            self.delete(key_of(seen), self.kube.set_finalizer(seen, finalizer, present=False))


def _address(key: Key) -> tuple[str, str, str, str]:
    return api_version_of(key.type), key.kind, key.namespace, key.name
