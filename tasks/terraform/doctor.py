"""Check that this host and this cluster could run Workspaces, for `reconfleet doctor`."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from app.api import KubeError, Runtime
from tasks.terraform.act.cli import landlock
from tasks.terraform.act.cli.binary import find_binary
from tasks.terraform.cluster import Cluster
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import CONFIG_MAP, NAMESPACE
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.worker import LocalWorker


def checks(runtime: Runtime) -> Iterator[tuple[str, str | None]]:
    settings = TerraformSettings.load()
    yield "Terraform CLI", _cli(settings.terraform_binary)
    missing = "git is not on PATH. Install it, or modules in git cannot be fetched."
    yield "git", None if shutil.which("git") else missing
    yield "Work directories", _writable(settings.xp_tf_dir)
    yield "Confinement", _confinement(settings)
    namespace = LocalWorker(runtime, settings).state_namespace
    yield "State namespace", _namespace(Cluster(runtime.kube, runtime), namespace)


def _cli(setting: str) -> str | None:
    try:
        find_binary(setting)
    except WorkspaceError as error:
        return str(error)
    return None


def _confinement(settings: TerraformSettings) -> str | None:
    obstacle = landlock.obstacle()
    if obstacle is None or "*" in settings.workspace_trusted_namespaces:
        return None
    return (
        f"{obstacle} Namespaced Workspaces will halt. Move the workers to newer nodes, or list the "
        "namespaces that may act as the worker in WORKSPACE_TRUSTED_NAMESPACES, or give * for all."
    )


def _writable(root: Path) -> str | None:
    nearest = next(path for path in (root, *root.parents) if os.path.lexists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        return None
    return f"{root} cannot be written. Set XP_TF_DIR to a folder that the worker may write."


def _namespace(cluster: Cluster, name: str) -> str | None:
    try:
        # Every namespace has this ConfigMap, which a worker may read; the Namespace it may not.
        if cluster.get(CONFIG_MAP.key(name, "kube-root-ca.crt")):
            return None
        if cluster.get(NAMESPACE.key("", name)):
            return None
    except KubeError as error:
        return f"Cannot tell whether the namespace {name} exists: {error}"
    return f"The namespace {name} does not exist. Create it, or set WORKSPACE_STATE_NAMESPACE."
