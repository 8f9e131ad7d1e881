"""List the objects that may use a ProviderConfig."""

from collections.abc import Sequence

from app.api import Key, Kind, KindNotServed
from tasks.terraform.cluster import Cluster
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import Json
from tasks.terraform.model.provider_config import config_label
from tasks.terraform.model.workspace import Workspace


def list_usages(config: Key, cluster: Cluster) -> Sequence[Json]:
    selector = f"{kinds.CONFIG_LABEL}={config_label(config)}"
    return _list(Kind(config.group, kinds.USAGE), config, cluster, selector)


def list_workspaces(config: Key, cluster: Cluster) -> list[Workspace]:
    return list(map(Workspace, _list(Kind(config.group, kinds.WORKSPACE), config, cluster)))


def _list(kind: Kind, config: Key, cluster: Cluster, selector: str = "") -> Sequence[Json]:
    try:
        return cluster.list(kind, config.namespace, selector)
    except KindNotServed:  # An uninstall has removed that CRD first.
        return []
