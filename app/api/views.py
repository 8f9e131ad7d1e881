"""Say which edits to an object count as a change. A view returns the parts that matter."""

from collections.abc import Callable

from app.api.objects import Object

View = Callable[[Object], object]

OUR_PREFIX = "reconfleet.io/"


def any_edit(found: Object) -> object:
    return found.metadata.get("resourceVersion")


def user_edits(found: Object, ignoring: tuple[str, ...] = (OUR_PREFIX,)) -> object:
    """All but what a controller writes: status, finalizers, and annotations with these prefixes.

    Finalizers do count during deletion, when a cleanup may be waiting for another's to go.
    """
    metadata = found.metadata
    content = metadata.get("generation") or {
        name: value for name, value in found.items() if name not in ("metadata", "status")
    }
    annotations = {k: v for k, v in found.annotations.items() if not k.startswith(ignoring)}
    deleting = "deletionTimestamp" in metadata and metadata.get("finalizers")
    return metadata.get("uid"), content, found.labels, annotations, deleting
