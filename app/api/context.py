"""What a run may do to the cluster. Every call first checks that the run still holds its lease."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from app.api.objects import Object
from app.core.keys import Key
from app.kube.client import Kube
from app.kube.conditions import with_condition
from app.kube.errors import Conflict, NotFound
from app.kube.events import record_event
from app.kube.transport import Json

_CONFLICT_ATTEMPTS = 5


class Context:
    """Reads are always fresh. A namespace defaults to that of the object being reconciled."""

    def __init__(
        self, kube: Kube, subject: Object, check: Callable[[], None], replica: str
    ) -> None:
        self.log = logging.getLogger("controller")
        """Lines logged during a run carry its key, shard and replica."""
        self._kube = kube.guarded(check)
        self._check = check
        self._replica = replica
        self._subject = subject
        self._generation = subject.metadata.get("generation")

    def check(self) -> None:
        """End the run if it has lost its lease or passed its timeout.

        Call this before each side effect that does not go through the context.
        """
        self._check()

    def get(
        self, api_version: str, kind: str, name: str, *, namespace: str | None = None
    ) -> Object | None:
        """None means that it does not exist. Any other failure raises."""
        found = self._kube.get(api_version, kind, self._namespace(namespace), name)
        return None if found is None else Object(found)

    def apply(
        self,
        api_version: str,
        kind: str,
        name: str,
        /,
        *,
        namespace: str | None = None,
        owned: bool = False,
        **fields: Any,
    ) -> Object:
        """Create or update an object by server-side apply, with these top-level fields.

        A field that an earlier call set and this one omits is removed. With `owned`, Kubernetes
        deletes the object along with the one being reconciled.
        """
        namespace = self._namespace(namespace)
        metadata = {**fields.pop("metadata", {}), "name": name}
        if self._kube.resource(api_version, kind).namespaced:
            metadata["namespace"] = namespace
        if owned:
            if self._subject.namespace not in ("", metadata.get("namespace")):
                raise ValueError(f"{kind} {name} cannot be owned from another namespace.")
            owner = {key: self._subject[key] for key in ("apiVersion", "kind")}
            owner |= {"name": self._subject.name, "uid": self._subject.metadata["uid"]}
            metadata["ownerReferences"] = [owner]
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        return Object(self._kube.apply(body))

    def delete(
        self, api_version: str, kind: str, name: str, *, namespace: str | None = None
    ) -> None:
        """It is no error if the object does not exist."""
        self._kube.delete(api_version, kind, self._namespace(namespace), name)

    def set_status(self, **fields: Any) -> None:
        """Replace these fields of the object's status. None removes one.

        Nothing is written if nothing changes, and a write causes no new run. What others have
        written to other fields is kept.
        """
        self._edit_status(lambda _: fields)

    def set_condition(self, type: str, status: bool | None, reason: str, message: str = "") -> None:
        """Set one entry of `status.conditions`. A status of None is written as Unknown."""

        def fields(current: Json) -> Json:
            old = current.get("conditions") or []
            new = with_condition(old, type, status, reason, message, self._generation)
            return {"conditions": new}

        self._edit_status(fields)

    def event(self, reason: str, message: str, *, warning: bool = False) -> None:
        """Record an Event about the object, as `kubectl describe` shows."""
        about = self._subject
        record_event(self._kube, about, reason, message, warning=warning, replica=self._replica)

    def list(
        self,
        api_version: str,
        kind: str,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[Object]:
        """A namespace of "" lists all namespaces."""
        selector = ",".join(f"{name}={value}" for name, value in (labels or {}).items())
        found = self._kube.list(api_version, kind, self._namespace(namespace), selector)
        return [Object(item) for item in found]

    def _namespace(self, given: str | None) -> str:
        return self._subject.namespace if given is None else given

    def _edit_status(self, fields: Callable[[Json], Json]) -> None:
        """Replace the fields that `fields` makes of the latest status."""

        def change(found: Object) -> Sequence[Json] | None:
            merged = found.status | fields(found.status)
            new = {name: value for name, value in merged.items() if value is not None}
            return None if new == found.status else [{"op": "add", "path": "/status", "value": new}]

        resource = self._kube.resource(self._subject["apiVersion"], self._subject["kind"])
        self._edit(change, "status" if resource.has_status else "")

    def _edit(self, change: Callable[[Object], Json | Sequence[Json] | None], part: str) -> None:
        """Send the patch that `change` makes, and make it again if someone else wrote first."""
        subject = self._subject
        where = (subject["apiVersion"], subject["kind"], subject.namespace, subject.name)
        for attempt in range(1, _CONFLICT_ATTEMPTS + 1):
            if not (patch := change(self._subject)):
                return
            patch = _at_version(patch, self._subject.metadata["resourceVersion"])
            try:
                self._subject = Object(self._kube.patch(*where, patch, part))
                return
            except Conflict:
                if attempt == _CONFLICT_ATTEMPTS:
                    raise
            fresh = self._kube.get(*where)
            if fresh is None or fresh["metadata"]["uid"] != subject.metadata["uid"]:
                raise NotFound(f"{Key('', *where[1:]).label} was deleted during its run.", 404)
            self._subject = Object(fresh)


def _at_version(patch: Json | Sequence[Json], version: str) -> Json | Sequence[Json]:
    """Make a merge patch or a JSON patch fail with Conflict on any other version."""
    if isinstance(patch, dict):
        return {**patch, "metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
    return [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]
