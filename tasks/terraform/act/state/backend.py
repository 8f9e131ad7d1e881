"""Say where a Workspace's state lives, and supply a place when its module names none."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from app.api import Key
from tasks.terraform.act.cli.commands import Terraform
from tasks.terraform.act.workdir import INIT_RECORD, WorkDir
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import LEASE, SECRET, Json

HOSTED = ("cloud", "remote")
"""HCP Terraform and its like, which have no `default` workspace and may not save a plan."""

# What tells one state from another in each backend, with the variable that stands in for it.
# Credentials are left out, so that rotating them does not move the state.
_LOCATORS: dict[str, dict[str, str]] = {
    "azurerm": {"storage_account_name": "", "container_name": "", "key": ""},
    "cloud": {"hostname": "TF_CLOUD_HOSTNAME", "organization": "TF_CLOUD_ORGANIZATION"},
    "consul": {"address": "CONSUL_HTTP_ADDR", "datacenter": "", "path": ""},
    "cos": {"bucket": "", "prefix": "", "key": ""},
    "gcs": {"bucket": "", "prefix": ""},
    "http": {"address": "TF_HTTP_ADDRESS"},
    "local": {"path": "", "workspace_dir": ""},
    "oci": {"namespace": "", "bucket": "", "key": "", "workspace_key_prefix": ""},
    "oss": {"bucket": "", "prefix": "", "key": ""},
    "pg": {"conn_str": "PG_CONN_STR", "schema_name": "PG_SCHEMA_NAME"},
    "remote": {"hostname": "", "organization": "", "workspaces": ""},
    "s3": {"bucket": "", "key": "", "workspace_key_prefix": "", "endpoints": "", "endpoint": ""},
}
# Variables that also lead to another state. A stored `address` never counted them.
_LOCATING_VARIABLES = {
    "pg": ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGSERVICE", "PG_TABLE_NAME"),
    "s3": ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT"),
}
_REDIRECTS = {
    "host": "KUBE_HOST",
    "config_context": "KUBE_CTX",
    "config_context_cluster": "KUBE_CTX_CLUSTER",
}
_ENDPOINT = "reconfleet"
_LOGIN = re.compile(r'(?<=://)[^/@\s"]*@|\b(?:user|password)=[^\s&"]*[\s&]?')
_KUBERNETES_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


@dataclass(frozen=True)
class StateSecret:
    """Where the `kubernetes` backend keeps one state."""

    namespace: str
    workspace: str
    suffix: str

    @classmethod
    def labelled_on(cls, found: Json) -> Self:
        """Return the state to which a Secret or a Lease of the backend belongs."""
        namespace, labels = found["metadata"]["namespace"], found["metadata"]["labels"]
        return cls(
            namespace, labels.get("tfstateWorkspace", ""), labels.get("tfstateSecretSuffix", "")
        )

    @property
    def name(self) -> str:
        return f"tfstate-{self.workspace}-{self.suffix}"

    @property
    def key(self) -> Key:
        return SECRET.key(self.namespace, self.name)

    @property
    def lock(self) -> Key:
        return LEASE.key(self.namespace, f"lock-{self.name}")

    @property
    def labels(self) -> dict[str, str]:
        """The CLI finds a state by these."""
        names = {"tfstateWorkspace": self.workspace, "tfstateSecretSuffix": self.suffix}
        return {"tfstate": "true", "app.kubernetes.io/managed-by": "terraform", **names}

    @property
    def is_supplied(self) -> bool:
        return bool(re.fullmatch(r"ws[0-9a-f]{20}", self.suffix))

    def address(self, other_cluster: Sequence[Any] = ()) -> str:
        # By the Secret's name: workspace `a` with suffix `b-c` is also `a-b` with `c`.
        place = {"cluster": other_cluster, "state": [self.namespace, self.name]}
        return _address("kubernetes", place)


@dataclass(frozen=True)
class Backend:
    """The backend that init settled on."""

    type: str
    config: Mapping[str, Any] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    workspace: str
    directory: Path
    confined: bool = False
    is_supplied: bool = False

    @property
    def secret(self) -> StateSecret | None:
        if self.type != "kubernetes":
            return None
        namespace = self._setting("namespace", "KUBE_NAMESPACE") or "default"
        return StateSecret(namespace, self.workspace, self._setting("secret_suffix", ""))

    @property
    def own_secret(self) -> StateSecret | None:
        """The state's Secret, if it is surely on the worker's cluster, and the worker may use it.

        A confined run could name another team's, so only its own CLI reaches what it declares.
        """
        return None if self.confined or self._other_cluster() else self.secret

    @property
    def address(self) -> str:
        """A digest of where the settings put the state. One state may have several."""
        if secret := self.secret:
            return secret.address(self._other_cluster())
        locators = _LOCATORS.get(self.type, dict.fromkeys(self.config, ""))
        place = {name: self._setting(name, variable) for name, variable in locators.items()}
        place["state"] = self.workspace
        if self.type == "local":
            named = place["path" if self.workspace == "default" else "workspace_dir"]
            place["directory"] = str(self.directory / named)
        return _address(self.type, place)

    @property
    def exact_address(self) -> str:
        """The address, told apart by the settings that it leaves out."""
        names = _LOCATING_VARIABLES.get(self.type, ())
        more = {name: self.env[name] for name in names if self.env.get(name)}
        if table := self.config.get("table_name"):
            more["PG_TABLE_NAME"] = table
        return _address(self.address, more) if more else self.address

    def _other_cluster(self) -> list[Any]:
        """Return the settings that may lead a `kubernetes` backend away from our cluster."""
        redirects = [self._setting(name, variable) for name, variable in _REDIRECTS.items()]
        if self._setting("in_cluster_config", "KUBE_IN_CLUSTER_CONFIG") in (True, "true"):
            return redirects if any(redirects) else []
        paths = self._setting("config_path", "KUBE_CONFIG_PATH")
        paths = paths or self._setting("config_paths", "KUBE_CONFIG_PATHS")
        paths = paths.split(os.pathsep) if isinstance(paths, str) else paths
        return [*redirects, paths] if any(redirects) or paths != _own_kubeconfigs() else []

    def _setting(self, name: str, variable: str) -> Any:
        return self.config.get(name) or self.env.get(variable) or ""


def _address(backend_type: str, place: Mapping[str, Any]) -> str:
    document = _LOGIN.sub("", json.dumps([backend_type, place], sort_keys=True))
    return hashlib.sha256(document.encode()).hexdigest()[:32]


def initialised_backend(workdir: WorkDir, terraform: Terraform, workspace: str) -> Backend:
    """Read the backend from init's own record. With none, state would be a local file."""
    directory, launcher = terraform.directory, terraform.launcher
    try:
        record = json.loads(workdir.read(directory / INIT_RECORD) or b"")["backend"]
        type, config = record["type"], record["config"]
    except (ValueError, KeyError, TypeError):
        type, config = "local", {}
    return Backend(type, config, launcher.env, workspace, directory, launcher.confined)


def supplied_secret(identity: str, namespace: str, workspace: str) -> StateSecret:
    """Place the state of a Workspace that declares no backend.

    The suffix comes from the object's name, not its UID, so that a Workspace restored from a
    backup, or orphaned and made again, finds its state.
    """
    digest = hashlib.sha256(f"{identity}/{workspace}".encode()).hexdigest()
    return StateSecret(namespace, workspace, f"ws{digest[:20]}")


def _own_kubeconfigs() -> list[str]:
    """Return the files through which the worker reaches its cluster; in a Pod, none."""
    named = os.environ.get("KUBECONFIG", "")
    if not named and "KUBERNETES_SERVICE_HOST" in os.environ:
        return []
    paths = [Path(path).expanduser() for path in (named or "~/.kube/config").split(os.pathsep)]
    return [str(path.absolute()) for path in paths if path.is_file()]


def supplied_backend(secret: StateSecret) -> Backend:
    """Describe the supplied backend as the worker reaches it, whatever init has recorded."""
    config = {"namespace": secret.namespace, "secret_suffix": secret.suffix}
    own_cluster = {"in_cluster_config": True}
    return Backend(
        "kubernetes", config | own_cluster, {}, secret.workspace, Path(), is_supplied=True
    )


def supplied_declaration(secret: StateSecret, kubeconfig: Path, env: Mapping[str, str]) -> bytes:
    """Return a `.tf.json` file that declares the backend, at the server in `kubeconfig`."""
    if env.get("KUBE_HOST"):
        raise WorkspaceError(
            "its environment sets KUBE_HOST, which would send the supplied state to that server. "
            "Configure the provider in HCL instead, or declare a backend."
        )
    config = {
        "namespace": secret.namespace,
        "secret_suffix": secret.suffix,
        # Each of these outranks a variable that may be meant for the kubernetes provider.
        "in_cluster_config": False,
        "config_path": str(kubeconfig),
        "config_context": _ENDPOINT,
        "config_context_cluster": _ENDPOINT,
        "config_context_auth_info": _ENDPOINT,
    }
    return json.dumps({"terraform": {"backend": {"kubernetes": config}}}, indent=2).encode()


def kubeconfig_for(url: str) -> bytes:
    entries = {"cluster": {"server": url}, "user": {}, "context": {}}
    config = {f"{kind}s": [{"name": _ENDPOINT, kind: value}] for kind, value in entries.items()}
    return json.dumps({"apiVersion": "v1", "kind": "Config", **config}).encode()


def check_workspace_name(name: str, backend_type: str) -> None:
    """Refuse a CLI workspace name before the CLI does so obscurely, or takes it for a path."""
    if backend_type == "http":
        valid, allowed = name == "default", "default, the only one that it has"
    elif backend_type == "kubernetes":
        valid = len(name) <= 63 and bool(_KUBERNETES_NAME.fullmatch(name))
        allowed = "at most 63 lower-case letters, digits, '-' and '.'"
    else:
        valid = bool(re.fullmatch(r"\w[\w.~$&+:=@-]*", name, re.ASCII))
        allowed = "letters, digits, '-', '_' and '.'"
    if not valid:
        raise WorkspaceError(
            f"{name!r} cannot name a CLI workspace on the {backend_type} backend. Set the "
            f"annotation crossplane.io/external-name to {allowed}."
        )
