"""Find where the cluster serves a kind.

Only what was found is remembered, so a CRD installed later is picked up.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import quote

from app.kube.errors import KindNotServed, KubeError, NotFound
from app.kube.transport import JSON, Json, Transport

_ALL_AT_ONCE = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")
)


@dataclass(frozen=True)
class ApiResource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool
    short_names: tuple[str, ...]
    verbs: tuple[str, ...]

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = ["namespaces", namespace] if self.namespaced and namespace else []
        parts = filter(None, [*scope, self.plural, name, subresource])
        return "/".join([_root(self.api_version), *(quote(part, safe="") for part in parts)])


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._found: dict[tuple[str, str], ApiResource] = {}

    def find(self, api_version: str, kind: str) -> ApiResource:
        """Find a kind at the version asked for, or else at any other that serves it."""
        if known := self._found.get((api_version, kind)):
            return known
        return self.find_again(api_version, kind)

    def find_again(self, api_version: str, kind: str) -> ApiResource:
        """Ask the server, whatever it has said before."""
        for version, entries in self._listings(api_version):
            if resource := _look_in(entries, version, kind):
                self._found[api_version, kind] = resource
                return resource
        raise KindNotServed(
            f"The cluster does not serve {kind} ({api_version}). Install its CRD.", 404
        )

    def kinds_called(self, noun: str) -> list[tuple[str, str]]:
        """Return the API version and kind of all that kubectl would take this word to mean."""
        groups = (self._transport.send("GET", r, accept=_ALL_AT_ONCE) for r in ("/api", "/apis"))
        found: dict[tuple[str, str], str] = {}
        for group in (group for listing in groups for group in listing["items"]):
            name = group["metadata"].get("name", "")
            for version in group["versions"]:  # The preferred one comes first.
                for entry in version.get("resources", ()):
                    kind = entry.get("responseKind", {}).get("kind", "")
                    if noun in (kind.lower(), entry["resource"], *entry.get("shortNames", ())):
                        found.setdefault((name, kind), f"{name}/{version['version']}".lstrip("/"))
        return [(api_version, kind) for (_, kind), api_version in found.items()]

    @contextmanager
    def explaining_404(self, api_version: str, kind: str) -> Iterator[None]:
        """Raise KindNotServed for a 404 that names no object, if the kind has really gone.

        A proxy in front of the API server gives the same answer when it has lost its backend.
        """
        try:
            yield
        except KubeError as error:
            if error.status == 404 and not isinstance(error, NotFound):
                self._found.pop((api_version, kind), None)
                self.find(api_version, kind)
            raise

    def _listings(self, api_version: str) -> Iterator[tuple[str, list[Json]]]:
        """Yield each version of the group with its resources, the one asked for first."""
        group, answered = api_version.rpartition("/")[0], False
        try:
            yield api_version, self._resources(api_version)
            answered = True
        except KubeError as error:
            if error.status != 404 or not group:
                raise
        # Every API server has /apis, so only its answer can show that a version is absent.
        groups = self._transport.send("GET", "/apis")["groups"]
        versions = [v["groupVersion"] for g in groups if g["name"] == group for v in g["versions"]]
        for version in versions:
            if answered and version == api_version:
                continue
            try:
                yield version, self._resources(version)
            except KubeError as error:
                if error.status != 404:
                    raise
                # Not KindNotServed, on which callers take the kind's objects to be gone.
                raise KubeError(
                    f"The cluster lists {version}, but answers 404 for it. That passes within "
                    "seconds of a CRD's install or deletion. If not, check any proxy in between.",
                    404,
                ) from error

    def _resources(self, api_version: str) -> list[Json]:
        return list(self._transport.send("GET", _root(api_version))["resources"])


def _look_in(entries: list[Json], api_version: str, kind: str) -> ApiResource | None:
    names = {entry["name"] for entry in entries}
    for entry in entries:
        if entry["kind"] == kind and "/" not in (plural := entry["name"]):
            has_status, short = f"{plural}/status" in names, tuple(entry.get("shortNames", ()))
            namespaced, verbs = entry["namespaced"], tuple(entry.get("verbs", ()))
            return ApiResource(api_version, kind, plural, namespaced, has_status, short, verbs)
    return None


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
