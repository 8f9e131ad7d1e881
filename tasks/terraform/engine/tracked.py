"""Keep the Workspace of one pass up to date as the pass writes to it."""

from collections.abc import Callable, Mapping
from http import HTTPStatus

from app.api import Conflict, KubeError, NotFound, Pending
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model.errors import WorkspaceGone
from tasks.terraform.model.keys import Json
from tasks.terraform.model.kinds import FINALIZER
from tasks.terraform.model.workspace import Workspace


class TrackedWorkspace:
    """Writes to a Workspace, and keeps its latest version.

    Each write raises `WorkspaceGone` if the object was deleted or another took its name, and
    `Pending` if other writers keep getting there first.
    """

    def __init__(self, workspace: Workspace, cluster: ClusterClient) -> None:
        self.initial = workspace
        """As the pass first read it. Every decision is made on this spec."""
        self.latest = workspace
        """As of the pass's last write."""
        self._cluster = cluster

    def edit(self, change: Callable[[Workspace], Json | None]) -> None:
        """Send the merge patch that `change` makes. See `KubeClient.edit`."""

        def on_latest(found: Json) -> Json | None:
            self.latest = Workspace(found)
            return change(self.latest)

        self._write(lambda: self._cluster.kube.edit(self.latest.raw, on_latest))

    def edit_status(self, change: Callable[[Json], Json]) -> None:
        """Replace the status fields that `change` returns. See `KubeClient.edit_status`."""
        self._write(lambda: self._cluster.kube.edit_status(self.latest.raw, change))

    def add_finalizer(self) -> None:
        kube = self._cluster.kube
        self._write(lambda: kube.set_finalizer(self.latest.raw, FINALIZER, present=True))

    def annotate_unguarded(self, annotations: Mapping[str, str | None]) -> None:
        """Set annotations, even if the object has changed or the run has lost its lease."""
        patch = {"metadata": {"uid": self.initial.uid, "annotations": annotations}}
        self._write(lambda: self._cluster.unguarded.patch(self.initial.key, patch))

    def _write(self, request: Callable[[], Json]) -> None:
        try:
            self.latest = Workspace(request())
        except NotFound:
            raise WorkspaceGone(self.initial.key.label) from None
        except KubeError as error:
            # A failed precondition may mean that a namesake replaced it.
            if error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                found = self._cluster.unguarded.get(self.initial.key)
                if found is None or found["metadata"]["uid"] != self.initial.uid:
                    raise WorkspaceGone(self.initial.key.label) from None
                # An object that is being deleted takes no new finalizer.
                if isinstance(error, Conflict) or Workspace(found).deleting != self.latest.deleting:
                    raise Pending("it changed during the pass") from None
            raise
