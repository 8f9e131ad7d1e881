"""Write a Workspace's annotations and finalizer. A write that would change nothing is not sent."""

from collections.abc import Mapping

from tasks.terraform.decide.steps import check_unchanged
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import Json
from tasks.terraform.model.workspace import Workspace


class AnnotationWriter:
    """An annotation whose value is None is removed."""

    def __init__(self, tracked: TrackedWorkspace) -> None:
        self.tracked = tracked
        self.own_runs: set[str] = set()
        """The annotations of the runs that this pass has started or taken over."""

    def write_if_unchanged(
        self, annotations: Mapping[str, str | None], *, finalizer: bool = True
    ) -> None:
        """Write, or raise `Postponed` if something that the pass decided on has changed.

        If two replicas both believe that the Workspace is theirs, only one gets past this.
        """

        def change(latest: Workspace) -> Json | None:
            check_unchanged(self.tracked.initial, latest, self.own_runs)
            changes = _changes(latest, annotations)
            metadata: Json = {"annotations": changes} if changes else {}
            if finalizer != (kinds.FINALIZER in latest.finalizers):
                others = [name for name in latest.finalizers if name != kinds.FINALIZER]
                metadata["finalizers"] = [*others, kinds.FINALIZER] if finalizer else others
            return {"metadata": metadata} if metadata else None

        self.tracked.edit(change)

    def write(self, annotations: Mapping[str, str | None]) -> None:
        """Record what has happened, even if the Workspace has changed or the lease is lost."""
        if changes := _changes(self.tracked.latest, annotations):
            self.tracked.annotate_unguarded(changes)


def _changes(workspace: Workspace, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if workspace.annotations.get(key) != value}
