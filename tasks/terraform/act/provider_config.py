"""Keep a ProviderConfig for as long as a Workspace uses it, since a destroy needs it too."""

from collections.abc import Iterable

from app.api import Key, NotFound
from tasks.terraform.decide.provider_config import check_accepts_user
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Postponed, WorkspaceError
from tasks.terraform.model.keys import Json, key_of
from tasks.terraform.model.provider_config import config_of, usage_for
from tasks.terraform.model.resources import ProviderConfigSpec
from tasks.terraform.model.workspace import Workspace


def use_config(workspace: Workspace, cluster: ClusterClient) -> ProviderConfigSpec:
    """Return the Workspace's ProviderConfig, having made sure that it outlives the Workspace."""
    key = workspace.config_key
    # A namespace that is being deleted takes no new usage, and the destroy must still run.
    config = _read(key, cluster) if workspace.deleting else _protect(workspace, cluster)
    return ProviderConfigSpec.model_validate(config.get("spec") or {})


def delete_usages(usages: Iterable[Json], cluster: ClusterClient) -> None:
    for usage in usages:
        cluster.delete(key_of(usage), usage)


def _protect(workspace: Workspace, cluster: ClusterClient) -> Json:
    """Record the usage, and only then check that the ProviderConfig is not being deleted.

    Its controller works in the opposite order: it sees the deletion, then counts the usages. So
    either it counts this one, or this check fails.
    """
    key, usage = workspace.config_key, cluster.get(workspace.usage_key)

    def add_finalizer(config: Json) -> Json | None:
        check_accepts_user(config, workspace, usage)
        finalizers = config["metadata"].get("finalizers", [])
        if kinds.IN_USE_FINALIZER in finalizers or "deletionTimestamp" in config["metadata"]:
            return None
        return {"metadata": {"finalizers": [*finalizers, kinds.IN_USE_FINALIZER]}}

    try:
        config = cluster.edit(_read(key, cluster), add_finalizer)
        if usage is not None and config_of(usage) == key:
            return config
        metadata, fields = usage_for(workspace)
        if usage is None:
            cluster.create(workspace.usage_key, metadata, **fields)
        else:
            cluster.patch(workspace.usage_key, {"metadata": metadata, **fields})
        return cluster.edit(_read(key, cluster), add_finalizer)
    except NotFound:
        raise Postponed(f"{key.label} was deleted just now") from None
    except WorkspaceError:
        # A Workspace that has applied nothing must not hold up the deletion.
        if not workspace.history.has_run and (recorded := cluster.get(workspace.usage_key)):
            cluster.delete(workspace.usage_key, recorded)
        raise


def _read(key: Key, cluster: ClusterClient) -> Json:
    config = cluster.get(key)
    if config is None:
        raise WorkspaceError(
            f"{key.label} does not exist. Create it, or change spec.providerConfigRef."
        )
    return config
