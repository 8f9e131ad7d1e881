"""Keep a ProviderConfig for as long as a Workspace uses it, since a destroy needs it too."""

from contextlib import suppress
from typing import Any

from app.api import Requeue
from tasks.terraform import conditions, kinds
from tasks.terraform.cluster import Cluster, Name
from tasks.terraform.errors import WorkspaceError
from tasks.terraform.models import KeyRef, ProviderConfigSpec
from tasks.terraform.workspace import Workspace

_RECOUNT_SECONDS = 2


def use_config(workspace: Workspace, cluster: Cluster) -> ProviderConfigSpec:
    """Return the Workspace's ProviderConfig, having recorded that it is in use."""
    name = workspace.config_name
    config = cluster.get(name)
    if config is None:
        raise WorkspaceError(f"{name} does not exist. Create it, or change spec.providerConfigRef.")
    usage_name = Name(name.api_version, kinds.USAGE, workspace.name.namespace, workspace.uid)
    usage = cluster.get(usage_name)
    # A namespace that is being deleted takes no new usage, and the destroy must still run.
    if not workspace.deleting and (usage is None or config_of(usage) != name):
        if "deletionTimestamp" in config["metadata"] and not workspace.history.has_run:
            raise WorkspaceError(f"{name} is being deleted. Change spec.providerConfigRef.")
        metadata, fields = _usage(workspace)
        if usage is None:
            cluster.create(usage_name, metadata, **fields)
        else:
            cluster.patch(usage_name, {"metadata": metadata, **fields})
    return ProviderConfigSpec.model_validate(config.get("spec") or {})


def config_of(usage: dict[str, Any]) -> Name:
    """Name the ProviderConfig to which a usage refers."""
    ref, namespace = usage["providerConfigRef"], usage["metadata"].get("namespace", "")
    api_version = kinds.NAMESPACED_API if namespace else kinds.CLUSTER_API
    kind = ref.get("kind", kinds.CONFIG)
    return Name(api_version, kind, namespace if kind == kinds.CONFIG else "", ref["name"])


def locate_secret(config: Name, ref: KeyRef) -> Name:
    """A namespaced ProviderConfig reaches only its own namespace, whatever its reference says."""
    return Name("v1", "Secret", config.namespace or ref.namespace, ref.name)


def secrets_of(config: dict[str, Any]) -> list[Name]:
    credentials = ProviderConfigSpec.model_validate(config.get("spec") or {}).credentials
    refs = [item.secret_ref for item in credentials if item.source == "Secret"]
    return [locate_secret(Name.of(config), ref) for ref in refs if ref]


def reconcile_config(config: dict[str, Any], cluster: Cluster) -> Requeue | None:
    """Count a ProviderConfig's users, and let it go only when it has none."""
    name, metadata = Name.of(config), config["metadata"]
    deleting, finalizers = "deletionTimestamp" in metadata, metadata.get("finalizers", [])
    users = _count_users(name, cluster)
    unlisted = _count_workspaces(name, cluster) if deleting and not users else 0
    needed = bool(not deleting or users or unlisted)
    held = kinds.IN_USE_FINALIZER in finalizers
    # A finalizer cannot be added during deletion.
    if needed != held and not (deleting and needed):
        others = [finalizer for finalizer in finalizers if finalizer != kinds.IN_USE_FINALIZER]
        change = {"finalizers": others + [kinds.IN_USE_FINALIZER] * needed}
        cluster.patch(name, {"metadata": change | {"resourceVersion": metadata["resourceVersion"]}})
    old = config.get("status") or {}
    new = {**old, "users": users or unlisted}
    if deleting:
        existing = old.get("conditions", [])
        new["conditions"] = conditions.merged(existing, [conditions.IN_USE], metadata["generation"])
    if needed and new != old:
        cluster.put_status(name, metadata["uid"], new)
    return Requeue(_RECOUNT_SECONDS) if unlisted else None


def _count_workspaces(name: Name, cluster: Cluster) -> int:
    """Deleting a namespace, or deleting in the foreground, removes usages before the destroy."""
    count = 0
    for found in cluster.list(name.api_version, kinds.WORKSPACE, name.namespace, ""):
        workspace = Workspace(found)
        with suppress(WorkspaceError):
            count += workspace.config_name == name and workspace.history.has_run
    return count


def _count_users(name: Name, cluster: Cluster) -> int:
    selector = f"{kinds.CONFIG_LABEL}={_label_value(name.name)}"
    users = 0
    for usage in cluster.list(name.api_version, kinds.USAGE, name.namespace, selector):
        metadata = usage["metadata"]
        if not metadata.get("ownerReferences"):
            # Its Workspace was deleted without cascading, so nothing else will collect it.
            namespace = metadata.get("namespace", "")
            cluster.delete(Name(name.api_version, kinds.USAGE, namespace, metadata["name"]), usage)
        elif config_of(usage) == name:
            users += 1
    return users


def _usage(workspace: Workspace) -> tuple[dict[str, Any], dict[str, Any]]:
    config = workspace.config_name
    labels, ref = {kinds.CONFIG_LABEL: _label_value(config.name)}, {"name": config.name}
    if workspace.name.namespace:
        labels[kinds.CONFIG_KIND_LABEL] = ref["kind"] = config.kind
    owner = workspace.owner_reference
    resource = {key: owner[key] for key in ("apiVersion", "kind", "name")}
    metadata = {"labels": labels, "ownerReferences": [owner]}
    return metadata, {"providerConfigRef": ref, "resourceRef": resource}


def _label_value(name: str) -> str:
    return name[:63].rstrip("-.")
