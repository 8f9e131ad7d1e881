"""Read and write objects of any kind, as plain dictionaries.

Nothing is cached but discovery. A namespace is ignored for cluster-scoped kinds.
"""

import copy
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import orjson

from app.core.keys import Key, Kind
from app.kube.discovery import ApiResource, Discovery
from app.kube.errors import Conflict, Forbidden, KindNotServed, KubeError, NotFound
from app.kube.transport import JSON, Json, Transport

log = logging.getLogger(__name__)

FIELD_MANAGER = "reconfleet"
CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_PAGE = 500
_CONFLICT_ATTEMPTS = 5
_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class Kube:
    def __init__(self, kubeconfig: str = "", writable: Collection[str] = ()) -> None:
        """With `writable`, it writes only in those namespaces, whatever RBAC would allow."""
        self.transport = Transport(kubeconfig)
        self._discovery = Discovery(self.transport)
        self._before_call: Callable[[], object] = lambda: None
        self._on_warning: Callable[[str], object] = _log_once
        self._timeout_seconds = 10.0
        self._writable = writable

    def with_check(
        self, check: Callable[[], object], on_warning: Callable[[str], object] | None = None
    ) -> Self:
        """Return the same client, calling `check` before each request.

        `on_warning` is given each warning with which the server answers a write.
        """
        twin = copy.copy(self)
        twin._before_call, twin._on_warning = check, on_warning or self._on_warning
        return twin

    def with_timeout(self, seconds: float) -> Self:
        """Return the same client, waiting this long for each answer."""
        twin = copy.copy(self)
        twin._timeout_seconds = seconds
        return twin

    @property
    def host(self) -> str:
        return self.transport.host

    def resource(self, api_version: str, kind: str) -> ApiResource:
        return self._discovery.find(api_version, kind)

    def kinds_called(self, noun: str) -> Sequence[tuple[str, str]]:
        return self._discovery.kinds_called(noun)

    def is_uninstalled(self, api_version: str, kind: str) -> bool:
        """Whether the kind's CRD is being deleted, or is gone. Any doubt raises."""
        group = Kind.of(api_version, kind).group
        if "." not in group:
            return False  # No CRD can have such a group.
        try:
            name = f"{self.resource(api_version, kind).plural}.{group}"
            with suppress(NotFound, Forbidden):
                crd = self._send("GET", *CRD, "", name, accept=_METADATA)
                return "deletionTimestamp" in crd["metadata"]
            # Discovery needs no rights. It stops offering `create` a moment after the CRD's
            # deletion, so the CRD itself is asked first.
            verbs = self._discovery.find_again(api_version, kind).verbs
        except KindNotServed:
            return True
        return "delete" in verbs and "create" not in verbs

    def get(self, api_version: str, kind: str, namespace: str, name: str) -> Json | None:
        """Return the object, or None if the server said that it is absent. Any doubt raises."""
        if not _can_name_an_object(name) or (namespace and not _can_name_an_object(namespace)):
            return None
        try:
            return self._send("GET", api_version, kind, namespace, name)
        except NotFound:
            return None

    def list(
        self, api_version: str, kind: str, namespace: str = "", labels: str = "", fields: str = ""
    ) -> Sequence[Json]:
        """Return the matching objects of one namespace, or of all if none is given."""
        pages = self.pages(api_version, kind, namespace, labels, fields)
        return [item for page in pages for item in page["items"]]

    def list_metadata(
        self, api_version: str, kind: str, namespace: str = "", labels: str = ""
    ) -> Iterator[Json]:
        for page in self.pages(api_version, kind, namespace, labels, metadata_only=True):
            yield from page["items"]

    def pages(
        self,
        api_version: str,
        kind: str,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        *,
        metadata_only: bool = False,
        version: str = "",
    ) -> Iterator[Json]:
        """Yield a list's pages. With `version`, they show the objects as they were at it."""
        served = self.resource(api_version, kind).api_version
        query = {"limit": _PAGE, "labelSelector": labels, "fieldSelector": fields}
        accept = _METADATA_LIST if metadata_only else JSON
        start = {"resourceVersion": version, "resourceVersionMatch": "Exact"} if version else {}
        while True:
            asked = query if query.get("continue") else query | start
            page = self._send("GET", api_version, kind, namespace, query=asked, accept=accept)
            page["items"] = page.get("items") or []
            for item in page["items"]:
                item.update(apiVersion=served, kind=kind)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def watch(
        self,
        api_version: str,
        kind: str,
        namespace: str,
        labels: str,
        *,
        since: str,
        seconds: int,
        metadata_only: bool = False,
    ) -> Iterator[Json]:
        """Yield events for `seconds`. A server that stays silent beyond them raises."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": since,
            "timeoutSeconds": seconds,
            "labelSelector": labels,
        }
        path = self.resource(api_version, kind).path(namespace)
        accept = _METADATA if metadata_only else JSON
        with self._discovery.explaining_404(api_version, kind):
            yield from self.transport.stream(path, query, accept, silence_seconds=seconds + 5)

    def create(self, body: Json) -> Json:
        api_version, kind, namespace, _ = _address(body)
        return self._write("POST", api_version, kind, namespace, "", body)

    def replace(self, body: Json, subresource: str = "") -> Json:
        """Replace an object. Raises Conflict if it has changed since `body` was read."""
        return self._write("PUT", *_address(body), body, subresource=subresource)

    def apply(self, body: Json, manager: str = FIELD_MANAGER) -> Json:
        """Server-side apply: create or update, taking the given fields over from other writers."""
        options = {"content_type": "application/apply-patch+yaml", "force": "true"}
        return self._write("PATCH", *_address(body), body, manager=manager, **options)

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
        style = "merge" if isinstance(patch, dict) else "json"
        return self._send(
            "PATCH",
            api_version,
            kind,
            namespace,
            name,
            subresource,
            body=patch,
            content_type=f"application/{style}-patch+json",
            query={"fieldManager": FIELD_MANAGER},
        )

    def edit(
        self,
        found: Json,
        change: Callable[[Json], Json | Sequence[Json] | None],
        subresource: str = "",
    ) -> Json:
        """Send the patch that `change` makes, and make it again if someone else wrote first.

        `change` is given a copy. If it returns that copy, the patch is what it did to it.
        """

        def patch(latest: Json) -> Json | Sequence[Json] | None:
            made = change(given := copy_of(latest))
            return _merge_patch(latest, given) if made is given else made

        return self._edit(found, patch, subresource)

    def _edit(
        self,
        found: Json,
        change: Callable[[Json], Json | Sequence[Json] | None],
        subresource: str = "",
    ) -> Json:
        where, uid = _address(found), found["metadata"]["uid"]
        for attempt in range(1, _CONFLICT_ATTEMPTS + 1):
            if not (patch := change(found)):
                break
            try:
                return self.patch(*where, _at_version(patch, found), subresource)
            except Conflict:
                if attempt == _CONFLICT_ATTEMPTS:
                    raise
            fresh = self.get(*where)
            if fresh is None or fresh["metadata"]["uid"] != uid:
                raise NotFound(f"{Key('', *where[1:]).label} was deleted during its run.", 404)
            found = fresh
        return found

    def edit_status(self, found: Json, change: Callable[[Json], Json]) -> Json:
        def patch(latest: Json) -> Sequence[Json] | None:
            old = latest.get("status") or {}
            made = change(given := copy_of(old))
            whole = made if made is given else old | made
            new = {name: value for name, value in whole.items() if value is not None}
            # A merge patch could not carry a null inside a field.
            return None if new == old else [{"op": "add", "path": "/status", "value": new}]

        has_status = self.resource(found["apiVersion"], found["kind"]).has_status
        return self._edit(found, patch, "status" if has_status else "")

    def set_finalizer(self, found: Json, name: str, *, present: bool) -> Json:
        def patch(latest: Json) -> Json | None:
            old = latest["metadata"].get("finalizers") or []
            if (name in old) == present:
                return None
            new = [*old, name] if present else [other for other in old if other != name]
            return {"metadata": {"finalizers": new}}

        return self._edit(found, patch)

    def delete(
        self, api_version: str, kind: str, namespace: str, name: str, **preconditions: str
    ) -> bool:
        """Delete an object, and return whether it was there.

        `uid` and `resourceVersion` are the preconditions.
        """
        if not _can_name_an_object(name):
            return False  # With no name, the request would delete the whole collection.
        options = {"propagationPolicy": "Background", "preconditions": preconditions}
        try:
            self._send("DELETE", api_version, kind, namespace, name, body=options)
        except NotFound:
            return False
        return True

    def request_token(self, namespace: str, name: str, seconds: int, audience: str = "") -> str:
        spec = {"expirationSeconds": seconds, "audiences": [audience] if audience else []}
        body = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec}
        answer = self._send("POST", "v1", "ServiceAccount", namespace, name, "token", body=body)
        return str(answer["status"]["token"])

    def _write(
        self,
        method: str,
        api_version: str,
        kind: str,
        namespace: str,
        name: str,
        body: Json,
        *,
        subresource: str = "",
        content_type: str = JSON,
        force: str = "",
        manager: str = FIELD_MANAGER,
    ) -> Json:
        served = {**body, "apiVersion": self.resource(api_version, kind).api_version}
        query = {"fieldManager": manager, "force": force}
        options = {"body": served, "content_type": content_type, "query": query}
        return self._send(method, api_version, kind, namespace, name, subresource, **options)

    def _send(
        self,
        method: str,
        api_version: str,
        kind: str,
        namespace: str,
        name: str = "",
        subresource: str = "",
        **options: Any,
    ) -> Json:
        resource = self.resource(api_version, kind)
        if name and resource.namespaced and not namespace:
            raise KubeError(f"{kind} {name} belongs to a namespace. Say which.")
        if self._writable and method != "GET":
            self._require_writable(resource, namespace)
        path = resource.path(namespace, name, subresource)
        with self._discovery.explaining_404(api_version, kind):
            return self.transport.send(
                method,
                path,
                timeout_seconds=self._timeout_seconds,
                before_attempt=self._before_call,
                on_warning=_log_once if method == "GET" else self._on_warning,
                **options,
            )

    def _require_writable(self, resource: ApiResource, namespace: str) -> None:
        is_question = resource.verbs == ("create",)  # Such as a SelfSubjectAccessReview.
        if not (is_question or (resource.namespaced and namespace in self._writable)):
            where = f"in {namespace}" if resource.namespaced else "that has no namespace"
            raise Forbidden(
                f"This fleet writes only in {', '.join(sorted(self._writable))}, so not to a "
                f"{resource.kind} {where}. See WATCH_NAMESPACES.",
                403,
            )


@lru_cache(maxsize=256)
def _log_once(warning: str) -> None:
    log.warning("The API server warns: %s", warning)


def _merge_patch(old: Json, new: Json) -> Json:
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != old.get(name):
            are_maps = isinstance(value, dict) and isinstance(old.get(name), dict)
            patch[name] = _merge_patch(old[name], value) if are_maps else value
    return patch


def copy_of(found: Json) -> Json:
    """Return a deep copy of what the server has sent, ten times as fast as `copy.deepcopy`."""
    twin: Json = orjson.loads(orjson.dumps(found))
    return twin


def _address(body: Json) -> tuple[str, str, str, str]:
    metadata = body["metadata"]
    return body["apiVersion"], body["kind"], metadata.get("namespace", ""), metadata.get("name", "")


def _at_version(patch: Json | Sequence[Json], found: Json) -> Json | Sequence[Json]:
    """Make a merge patch or a JSON patch fail with Conflict on any other version of the object."""
    version = found["metadata"]["resourceVersion"]
    if isinstance(patch, dict):
        return {**patch, "metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
    return [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]


def _can_name_an_object(text: str) -> bool:
    return text not in ("", ".", "..") and not {"/", "%"} & set(text)
