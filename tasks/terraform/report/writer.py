"""Write to the Workspace of one run, and keep its latest version.

A write that would change nothing is not sent. Each raises `WorkspaceGone` if the object was deleted
or another took its name, and `Pending` if other writers keep getting there first.
"""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from app.api import Conflict, KubeError, NotFound, Pending
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.steps import check_unchanged
from tasks.terraform.model.errors import WorkspaceGone
from tasks.terraform.model.keys import Json
from tasks.terraform.model.kinds import FINALIZER
from tasks.terraform.model.workspace import Workspace

Annotations = Mapping[str, str | None]
"""One whose value is None is removed."""


class WorkspaceWriter:
    def __init__(self, workspace: Workspace, cluster: Cluster) -> None:
        self.initial = workspace
        """As the run first read it. Every decision is made on this spec."""
        self.latest = workspace
        """As of the run's last write."""
        self.cluster = cluster
        self.own_commands: set[str] = set()
        """The annotations of the commands that this run has started or taken over."""

    def annotate(self, annotations: Annotations) -> None:
        """Record what has happened, even if the Workspace has changed or the lease is lost."""
        if changes := self._changes(annotations):
            patch = {"metadata": {"uid": self.initial.uid, "annotations": changes}}
            self._write(lambda: self.cluster.unguarded.patch(self.initial.key, patch))

    def annotate_if_unchanged(self, annotations: Annotations) -> None:
        """Add the finalizer and annotate, or raise `Pending` if what the run decided on changed.

        If two replicas both believe that the Workspace is theirs, only one gets past this.
        """

        def metadata() -> Json:
            found: Json = {"annotations": c} if (c := self._changes(annotations)) else {}
            if FINALIZER not in self.latest.finalizers:
                found["finalizers"] = [*self.latest.finalizers, FINALIZER]
            return found

        self._edit_if_unchanged(metadata)

    def finish_deletion(self) -> None:
        """Let a deleted Workspace go, or raise `Pending` if what the run decided on has changed.

        Ours is the only finalizer, since a destroy waits for the others and no more can be added.
        """
        self._edit_if_unchanged(lambda: {"finalizers": []})

    def edit_status(self, change: Callable[[Json], Json]) -> None:
        """Replace the status fields that `change` returns. See `KubeClient.edit_status`."""
        self._write(lambda: self.cluster.kube.edit_status(self.latest.raw, change))

    def ignore_lease(self) -> None:
        """Go on writing if the run loses its lease. An apply outlasts it, and must be reported."""
        self.cluster = self.cluster.unguarded

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.cluster.runtime.event(self.initial.raw, reason, message, warning=warning)

    def warn(self, reason: str, message: str) -> None:
        self.event(reason, message, warning=True)

    def _changes(self, wanted: Annotations) -> Annotations:
        present = self.latest.annotations
        return {key: value for key, value in wanted.items() if present.get(key) != value}

    def _edit_if_unchanged(self, metadata: Callable[[], Json]) -> None:
        def change(found: Json) -> Json | None:
            self.latest = Workspace(found)
            check_unchanged(self.initial, self.latest, self.own_commands)
            return {"metadata": patch} if (patch := metadata()) else None

        self._write(lambda: self.cluster.kube.edit(self.latest.raw, change))

    def _write(self, request: Callable[[], Json]) -> None:
        try:
            self.latest = Workspace(request())
        except NotFound:
            raise WorkspaceGone(self.initial.key.label) from None
        except KubeError as error:
            # A failed precondition may mean that a namesake replaced it.
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                found = self.cluster.unguarded.get(self.initial.key)
                if found is None or found["metadata"]["uid"] != self.initial.uid:
                    raise WorkspaceGone(self.initial.key.label) from None
                # An object that is being deleted takes no new finalizer.
                if isinstance(error, Conflict) or Workspace(found).deleting != self.latest.deleting:
                    raise Pending("it changed during the run") from None
            raise
