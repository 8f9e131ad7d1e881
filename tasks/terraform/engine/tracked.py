"""The Workspace of one pass, kept current as we write to it. No write is sent if it is a no-op."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

from app.kube.errors import KubeError, NotFound
from tasks.terraform.engine.client import Cluster
from tasks.terraform.model import kinds
from tasks.terraform.model.conditions import Condition, merged
from tasks.terraform.model.errors import Gone, Postponed
from tasks.terraform.model.records import RUN_PREFIX
from tasks.terraform.model.workspace import Workspace


class Subject:
    def __init__(self, workspace: Workspace, cluster: Cluster) -> None:
        self.first = workspace
        """As the pass first read it. Every decision is made on this spec."""
        self.latest = workspace
        self.own_runs: set[str] = set()
        """The annotations of the runs that this pass has started or taken over."""
        self._cluster = cluster

    def commit(self, annotations: Mapping[str, str | None], *, finalizer: bool = True) -> None:
        """Write, provided that nothing on which the pass has decided has changed since.

        So of two replicas that both believe the Workspace to be theirs, only one can go on.
        """

        def change(latest: Workspace) -> dict[str, Any] | None:
            self._check_undisturbed()
            changes = self._changes(annotations)
            metadata: dict[str, Any] = {"annotations": changes} if changes else {}
            if finalizer != (kinds.FINALIZER in latest.finalizers):
                others = [name for name in latest.finalizers if name != kinds.FINALIZER]
                metadata["finalizers"] = [*others, kinds.FINALIZER] if finalizer else others
            return {"metadata": metadata} if metadata else None

        self._edit(change)

    def record(self, annotations: Mapping[str, str | None]) -> None:
        """Write down what has happened, whatever has changed and even with the lease lost."""
        if changes := self._changes(annotations):
            patch = {"metadata": {"uid": self.first.uid, "annotations": changes}}
            self._take(lambda: self._cluster.unguarded.patch(self.first.name, patch))

    def report(self, *conditions: Condition, at_provider: dict[str, Any] | None = None) -> None:
        generation = self.first.metadata["generation"]

        def change(latest: Workspace) -> dict[str, Any] | None:
            old = latest.status
            new = {
                **old,
                "conditions": merged(old.get("conditions") or [], conditions, generation),
                "observedGeneration": generation,
            }
            if at_provider is not None:
                new["atProvider"] = at_provider
            return None if new == old else new

        self._edit(change, "status")

    def tell(self, reason: str, message: str) -> None:
        self._cluster.event(self.first.raw, reason, message, warning=False)

    def warn(self, reason: str, message: str) -> None:
        self._cluster.event(self.first.raw, reason, message, warning=True)

    def _changes(self, annotations: Mapping[str, str | None]) -> dict[str, str | None]:
        return {k: v for k, v in annotations.items() if self.latest.annotations.get(k) != v}

    def _edit(self, change: Callable[[Workspace], dict[str, Any] | None], part: str = "") -> None:
        def on_latest(found: dict[str, Any]) -> dict[str, Any] | None:
            self.latest = Workspace(found)
            return change(self.latest)

        self._take(lambda: self._cluster.edit(self.latest.raw, on_latest, part))

    def _take(self, write: Callable[[], dict[str, Any]]) -> None:
        try:
            self.latest = Workspace(write())
        except NotFound:
            raise Gone(str(self.first.name)) from None
        except KubeError as error:
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                self._reread()  # A failed precondition may mean that a namesake replaced it.
            raise

    def _reread(self) -> Workspace:
        raw = self._cluster.unguarded.get(self.first.name)
        if raw is None or raw["metadata"]["uid"] != self.first.uid:
            raise Gone(str(self.first.name))
        return Workspace(raw)

    def _check_undisturbed(self) -> None:
        if _grounds(self.latest) != _grounds(self.first):
            raise Postponed("it changed during the pass")
        for key, value in self.latest.annotations.items():
            foreign = key.startswith(RUN_PREFIX) and key not in self.own_runs
            if foreign and self.first.annotations.get(key) != value:
                raise Postponed("another replica is running it")


def _grounds(workspace: Workspace) -> object:
    generation = workspace.metadata["generation"]
    return generation, workspace.deleting, workspace.paused, workspace.external_name
