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
    generation = None if _status_moves_generation(found) else metadata.get("generation")
    content = generation or content_of(found)
    deleting = "deletionTimestamp" in metadata and metadata.get("finalizers")
    return metadata.get("uid"), content, found.labels, user_annotations(found, ignoring), deleting


def user_annotations(found: Object, ignoring: tuple[str, ...] = ()) -> dict[str, str]:
    ours = (OUR_PREFIX, *ignoring)
    return {name: value for name, value in found.annotations.items() if not name.startswith(ours)}


def content_of(found: Object) -> dict[str, object]:
    return {name: value for name, value in found.items() if name not in ("metadata", "status")}


def without_values(view: View, secret: Object) -> object:
    """Apply a view to a Secret's metadata, which is all that the watcher is sent of it.

    A number that changes at each edit stands in for `data`. A view that looks at `data` returns
    that number or fails on it, and either way sees every edit.
    """
    if "data" in secret:  # Secrets have a controller of their own.
        return view(secret)
    edit = hash(any_edit(secret))
    try:
        return view(Object(secret, data=edit))
    except Exception:
        return edit


def _status_moves_generation(found: Object) -> bool:
    """Whether the status is written with the rest, as when the CRD has no status subresource."""
    entries = found.metadata.get("managedFields", ()) if "status" in found else ()
    return any("subresource" not in e and "f:status" in e.get("fieldsV1", ()) for e in entries)
