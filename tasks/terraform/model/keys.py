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


def workspace_key(namespace: str, name: str, group: str = "") -> Key:
    """Name a Workspace. Without a `group`, it is one of provider-terraform's."""
    api_version = kinds.NAMESPACED_API if namespace else kinds.CLUSTER_API
    return Key(group or api_version.partition("/")[0], kinds.WORKSPACE, namespace, name)


def workspace_named(identity: str) -> Key | None:
    """Return the Workspace that has this `Workspace.identity`."""
    group, namespace, name = ["", "", *identity.split("/")][-3:]
    is_valid = "/" in identity and name and group in _API_VERSIONS
    return workspace_key(namespace, name, group) if is_valid else None
