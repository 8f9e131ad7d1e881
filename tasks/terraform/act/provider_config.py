"""Keep a ProviderConfig for as long as a Workspace uses it, since a destroy needs it too."""

from contextlib import suppress
from typing import Any

from app.api import Object, Requeue
from app.api.builtin import FleetContext
from app.kube.errors import NotFound
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import Postponed, WorkspaceError
from tasks.terraform.model.resources import KeyRef, ProviderConfigSpec
from tasks.terraform.model.workspace import Workspace

_RECOUNT_SECONDS = 2


def use_config(workspace: Workspace, cluster: Cluster) -> ProviderConfigSpec:
    """Return the Workspace's ProviderConfig, having made sure that it outlives the Workspace."""
    name = workspace.config_name
    # A namespace that is being deleted takes no new usage, and the destroy must still run.
    config = _read(name, cluster) if workspace.deleting else _protect(workspace, cluster)
    return ProviderConfigSpec.model_validate(config.get("spec") or {})


def _protect(workspace: Workspace, cluster: Cluster) -> dict[str, Any]:
    """Record the usage, and only then check that the ProviderConfig is not being deleted.

    Its controller works in the opposite order: it sees the deletion, then counts the usages. So
    either it counts this one, or this check fails.
    """
    name, has_run = workspace.config_name, workspace.history.has_run
    usage_name = Name(name.api_version, kinds.USAGE, workspace.name.namespace, workspace.uid)
    usage = cluster.get(usage_name)
    recorded = usage is not None and config_of(usage) == name
    is_new_user = not has_run or (usage is not None and not recorded)

    def add_finalizer(config: dict[str, Any]) -> dict[str, Any] | None:
        finalizers = config["metadata"].get("finalizers", [])
        if "deletionTimestamp" in config["metadata"]:
            if is_new_user:
                raise WorkspaceError(f"{name} is being deleted. Change spec.providerConfigRef.")
            return None
        if kinds.IN_USE_FINALIZER in finalizers:
            return None
        return {"metadata": {"finalizers": [*finalizers, kinds.IN_USE_FINALIZER]}}

    try:
        config = cluster.edit(_read(name, cluster), add_finalizer)
        if recorded:
            return config
        metadata, fields = _usage(workspace)
        if usage is None:
            cluster.create(usage_name, metadata, **fields)
        else:
            cluster.patch(usage_name, {"metadata": metadata, **fields})
        return cluster.edit(_read(name, cluster), add_finalizer)
    except NotFound:
        raise Postponed(f"{name} was deleted just now") from None
    except WorkspaceError:
        # A Workspace that has applied nothing must not hold up the deletion.
        if not has_run and (usage := cluster.get(usage_name)):
            cluster.delete(usage_name, usage)
        raise


def _read(name: Name, cluster: Cluster) -> dict[str, Any]:
    config = cluster.get(name)
    if config is None:
        raise WorkspaceError(f"{name} does not exist. Create it, or change spec.providerConfigRef.")
    return config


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


def reconcile_config(config: Object, ctx: FleetContext) -> Requeue | None:
    """Count a ProviderConfig's users, and let it go only when it has none."""
    name, cluster = Name.of(config), Cluster(ctx.kube, ctx.fleet)
    deleting = "deletionTimestamp" in config.metadata
    users = _count_users(name, cluster)
    unlisted = _count_workspaces(name, cluster) if deleting and not users else 0
    if deleting and not (users or unlisted):
        ctx.set_finalizer(kinds.IN_USE_FINALIZER, present=False)
        return None
    if not deleting:
        ctx.set_finalizer(kinds.IN_USE_FINALIZER, present=True)

    def change(latest: Object) -> dict[str, Any] | None:
        new = {**latest.status, "users": users or unlisted}
        if deleting:
            existing, generation = new.get("conditions", []), config.metadata["generation"]
            new["conditions"] = conditions.merged(existing, [conditions.IN_USE], generation)
        return None if new == latest.status else {"status": new}

    ctx.edit(change, "status")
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
