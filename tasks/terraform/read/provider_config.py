"""List the objects that may use a ProviderConfig."""

from collections.abc import Sequence

from app.api import Key, Kind
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import Json
from tasks.terraform.model.provider_config import config_label
from tasks.terraform.model.workspace import Workspace


def list_usages(config: Key, cluster: ClusterClient) -> Sequence[Json]:
    selector = f"{kinds.CONFIG_LABEL}={config_label(config)}"
    return cluster.list(Kind(config.group, kinds.USAGE), config.namespace, selector)


def list_workspaces(config: Key, cluster: ClusterClient) -> list[Workspace]:
    found = cluster.list(Kind(config.group, kinds.WORKSPACE), config.namespace)
    return [Workspace(raw) for raw in found]
