"""The part of the Kubernetes client that is public."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, Self

Json = dict[str, Any]


class KubeClient(Protocol):
    """Reads and writes objects of any kind, as dictionaries. Nothing is cached.

    The namespace is ignored for a cluster-scoped kind, and "" lists every namespace. A failure
    raises `KubeError`, or one of its subclasses.
    """

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        """Return the object. None means that the server said it is absent."""

    def list(
        self, api_version: str, kind: str, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Sequence[Json]:
        """Return the objects that match the label and field selectors."""

    def list_metadata(
        self, api_version: str, kind: str, namespace: str = "", labels: str = ""
    ) -> Iterator[Json]:
        """Yield objects with only their metadata, a page at a time, for kinds that have many."""

    def create(self, body: Json) -> Json:
        """Create an object. Raises `Conflict` if it exists."""

    def patch(
        self,
        api_version: str,
        kind: str,
        namespace: str,
        name: str,
        patch: Json | Sequence[Json],
        subresource: str = "",
    ) -> Json:
        """Send a merge patch, in which None removes a field, or a JSON patch given as a list."""

    def edit(
        self, found: Json, change: Callable[[Json], Json | None], subresource: str = ""
    ) -> Json:
        """Send the merge patch that `change` makes of `found`, if any, and return the object.

        `change` may instead edit the object that it is given, and return that. If someone else
        wrote first, it is asked again with what they wrote. Raises `NotFound` if the object has
        gone, or another has taken its name.
        """

    def edit_status(self, found: Json, change: Callable[[Json], Json]) -> Json:
        """Replace the status fields that `change` returns, as `edit` would. None removes one."""

    def set_finalizer(self, found: Json, name: str, *, present: bool) -> Json:
        """Add or remove a finalizer, as `edit` would."""

    def delete(
        self, api_version: str, kind: str, namespace: str, name: str, **preconditions: str
    ) -> bool:
        """Delete an object, and return whether it was there.

        Raises `Conflict` unless it has the `uid` and `resourceVersion` that are given.
        """

    def is_uninstalled(self, api_version: str, kind: str) -> bool:
        """Whether the kind's CRD is being deleted, or is gone.

        Kubernetes then deletes every object of the kind, though nobody asked for what they stand
        for to be destroyed. Ask this before acting on a deletion, or on an object's absence.
        """

    def request_token(self, namespace: str, name: str, seconds: int, audience: str = "") -> str:
        """Return a ServiceAccount's token. With no audience, it is for the API server."""

    @property
    def host(self) -> str:
        """The API server's URL."""

    def with_timeout(self, seconds: float) -> Self:
        """Return the same client, waiting this long for each answer instead of 10 s."""
