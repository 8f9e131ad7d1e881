"""Write a Workspace's annotations and finalizer. A write that would change nothing is not sent."""

from collections.abc import Mapping

from tasks.terraform.decide.steps import check_unchanged
from tasks.terraform.engine.tracked import TrackedWorkspace
from tasks.terraform.model.keys import Json
from tasks.terraform.model.workspace import Workspace


class AnnotationWriter:
    """An annotation whose value is None is removed."""

    def __init__(self, tracked: TrackedWorkspace) -> None:
        self.tracked = tracked
        self.own_runs: set[str] = set()
        """The annotations of the runs that this pass has started or taken over."""

    def write_if_unchanged(self, annotations: Mapping[str, str | None]) -> None:
        """Add the finalizer and write, or raise `Pending` if what the pass decided on has changed.

        If two replicas both believe that the Workspace is theirs, only one gets past this.
        """

        def change(latest: Workspace) -> Json | None:
            check_unchanged(self.tracked.initial, latest, self.own_runs)
            changes = _changes(latest, annotations)
            return {"metadata": {"annotations": changes}} if changes else None

        self.tracked.add_finalizer()
        self.tracked.edit(change)

    def finish_deletion(self) -> None:
        """Let a deleted Workspace go, or raise `Pending` if what the pass decided on has changed.

        `set_finalizer` would not do: after a conflict it tries again without that check. Ours is
        the only finalizer, since a destroy waits for the others and no more can be added.
        """

        def change(latest: Workspace) -> Json:
            check_unchanged(self.tracked.initial, latest, self.own_runs)
            return {"metadata": {"finalizers": []}}

        self.tracked.edit(change)

    def write(self, annotations: Mapping[str, str | None]) -> None:
        """Record what has happened, even if the Workspace has changed or the lease is lost."""
        if changes := _changes(self.tracked.latest, annotations):
            self.tracked.annotate_unguarded(changes)


def _changes(workspace: Workspace, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if workspace.annotations.get(key) != value}
