"""Find where the cluster serves a kind.

Only what was found is remembered, so a CRD installed later is picked up.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

from app.kube.errors import KindNotServed, NotFound
from app.kube.transport import Json, Transport


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool
    has_status: bool
    short_names: tuple[str, ...]

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        scope = ["namespaces", namespace] if self.namespaced and namespace else []
        parts = filter(None, [*scope, self.plural, name, subresource])
        return "/".join([_root(self.api_version), *(quote(part, safe="") for part in parts)])


class Discovery:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._found: dict[tuple[str, str], Resource] = {}

    def find(self, api_version: str, kind: str) -> Resource:
        """Prefer the version asked for, and fall back on any other that serves the kind."""
        if known := self._found.get((api_version, kind)):
            return known
        for version in self._versions(api_version):
            if resource := self._look_in(version, kind):
                self._found[api_version, kind] = resource
                return resource
        raise KindNotServed(
            f"The cluster does not serve {kind} ({api_version}). Install its CRD.", 404
        )

    def forget(self, api_version: str, kind: str) -> None:
        self._found.pop((api_version, kind), None)

    def _versions(self, api_version: str) -> Iterator[str]:
        yield api_version
        if group := api_version.rpartition("/")[0]:
            offered = self._listing(f"/apis/{quote(group)}", "versions")
            yield from (v for entry in offered if (v := entry["groupVersion"]) != api_version)

    def _look_in(self, api_version: str, kind: str) -> Resource | None:
        entries = self._listing(_root(api_version), "resources")
        names = {entry["name"] for entry in entries}
        for entry in entries:
            if entry["kind"] == kind and "/" not in (plural := entry["name"]):
                has_status, short = f"{plural}/status" in names, tuple(entry.get("shortNames", ()))
                return Resource(api_version, kind, plural, entry["namespaced"], has_status, short)
        return None

    def _listing(self, path: str, field: str) -> list[Json]:
        try:
            return list(self._transport.send("GET", path)[field])
        except (KindNotServed, NotFound):
            return []


def _root(api_version: str) -> str:
    return f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
