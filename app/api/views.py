"""Say which edits to an object count as a change. A view returns the parts that matter."""

from collections.abc import Callable

from app.api.objects import Object

View = Callable[[Object], object]

OUR_PREFIX = "reconfleet.io/"
REQUEUE = f"{OUR_PREFIX}requeue"
"""A new value of this annotation runs its object, whatever its controller's view."""


def any_edit(found: Object) -> object:
    return found.metadata.get("resourceVersion")


def user_edits(found: Object, ignoring: tuple[str, ...] = ()) -> object:
    """The default view: all but what a controller writes, so that its own writes cause no run.

    It leaves out status, finalizers, and annotations under `reconfleet.io/` or those in `ignoring`.

    Finalizers do count during deletion, when a cleanup may be waiting for another's to go.
    """
    metadata = found.metadata
    content = metadata.get("generation") or {
        name: value for name, value in found.items() if name not in ("metadata", "status")
    }
    ours = (OUR_PREFIX, *ignoring)
    annotations = {k: v for k, v in found.annotations.items() if not k.startswith(ours)}
    deleting = "deletionTimestamp" in metadata and metadata.get("finalizers")
    return metadata.get("uid"), content, found.labels, annotations, deleting


def spec_version(found: Object, generation: int | None) -> str:
    """Changes when the spec is edited, or the object is deleted or replaced."""
    return f"{found.metadata.get('uid')}:{generation}"
