"""Keep a ProviderConfig for as long as a Workspace uses it, since a destroy needs it too."""

from collections.abc import Iterable
from http import HTTPStatus

from app.api import Key, KubeError, NotFound, Pending
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.provider_config import check_accepts_user
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import Json, key_of
from tasks.terraform.model.provider_config import config_of, usage_for
from tasks.terraform.model.resources import ProviderConfigSpec
from tasks.terraform.model.workspace import Workspace


def use_config(workspace: Workspace, cluster: Cluster) -> ProviderConfigSpec:
    """Return the Workspace's ProviderConfig, having made sure that it outlives the Workspace."""
    key = workspace.config_key
    # A namespace that is being deleted takes no new usage, and the destroy must still run.
    config = _read(key, cluster) if workspace.deleting else _protect(workspace, cluster)
    return ProviderConfigSpec.model_validate(config.get("spec") or {})


def read_config(workspace: Workspace, cluster: Cluster) -> ProviderConfigSpec:
    """Return the Workspace's ProviderConfig, and record no usage."""
    return ProviderConfigSpec.model_validate(_read(workspace.config_key, cluster).get("spec") or {})


def delete_usages(usages: Iterable[Json], cluster: Cluster) -> None:
    for usage in usages:
        cluster.delete(key_of(usage), usage)


def _protect(workspace: Workspace, cluster: Cluster) -> Json:
    """Record the usage, and only then check that the ProviderConfig is not being deleted.

    Its controller works in the opposite order: it sees the deletion, then counts the usages. So
    either it counts this one, or this check fails.
    """
    key, usage = workspace.config_key, cluster.get(workspace.usage_key)

    def read_with_finalizer() -> Json:
        config = _read(key, cluster)
        if "deletionTimestamp" not in config["metadata"]:
            config = _add_finalizer(config, cluster)
        check_accepts_user(config, workspace, usage)
        return config

    try:
        config = read_with_finalizer()
        if usage is not None and config_of(usage) == key:
            return config
        metadata, fields = usage_for(workspace)
        if usage is None:
            cluster.create(workspace.usage_key, metadata, **fields)
        else:
            cluster.patch(workspace.usage_key, {"metadata": metadata, **fields})
        return read_with_finalizer()
    except NotFound:
        raise Pending(f"{key.label} was deleted just now") from None
    except WorkspaceError:
        # A Workspace that has applied nothing must not hold up the deletion.
        if not workspace.history.has_run and (recorded := cluster.get(workspace.usage_key)):
            cluster.delete(workspace.usage_key, recorded)
        raise


def _add_finalizer(config: Json, cluster: Cluster) -> Json:
    try:
        return cluster.kube.set_finalizer(config, kinds.IN_USE_FINALIZER, present=True)
    except KubeError as error:
        # An object whose deletion has just begun takes no new finalizer.
        if error.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
            raise Pending(f"{key_of(config).label} changed just now: {error}") from None
        raise


def _read(key: Key, cluster: Cluster) -> Json:
    config = cluster.get(key)
    if config is None:
        raise WorkspaceError(
            f"{key.label} does not exist. Create it, or change spec.providerConfigRef."
        )
    return config
