"""Name the objects that this controller reads and writes."""

from typing import Any

from app.api import Key, Kind
from tasks.terraform.model import kinds

Json = dict[str, Any]

SECRET = Kind("", "Secret")
CONFIG_MAP = Kind("", "ConfigMap")
NAMESPACE = Kind("", "Namespace")
POD = Kind("", "Pod")
LEASE = Kind.of(kinds.LEASE_API, "Lease")

_API_VERSIONS = {
    api_version.rpartition("/")[0]: api_version
    for api_version in ("v1", kinds.LEASE_API, kinds.FLUX_API, *kinds.CONFIG_KINDS)
}


def api_version_of(kind: Kind) -> str:
    """Return the one version in which this controller uses the kind's API group."""
    return _API_VERSIONS[kind.group]


def key_of(found: Json) -> Key:
    metadata = found["metadata"]
    kind = Kind.of(found["apiVersion"], found["kind"])
    return kind.key(metadata.get("namespace", ""), metadata["name"])


def terraform_kind(name: str, *, namespaced: bool) -> Kind:
    """Return a kind in the API group of namespaced Workspaces, or of cluster-scoped ones."""
    return Kind.of(kinds.NAMESPACED_API if namespaced else kinds.CLUSTER_API, name)


def workspace_key(namespace: str, name: str) -> Key:
    return terraform_kind(kinds.WORKSPACE, namespaced=bool(namespace)).key(namespace, name)


def workspace_named(identity: str) -> Key | None:
    """Return the Workspace that has this `Workspace.identity`."""
    namespace, _, name = identity.partition("/")
    return workspace_key(namespace, name) if name else None
