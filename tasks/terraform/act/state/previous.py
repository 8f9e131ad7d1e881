"""Find a state in the place where it was before, so that it can be copied to the present one.

Once a backend has been edited, nothing in the spec leads to the old one. A state on the worker's
own cluster is found by its labels. For any other, a Secret keeps the backend's last settings.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from app.api import Key
from tasks.terraform.act.cli import commands
from tasks.terraform.act.prepare import CliContext, PreparedModule
from tasks.terraform.act.state.backend import HOSTED, StateSecret, own_cluster_config
from tasks.terraform.act.workdir import write_private
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model.keys import SECRET, Json
from tasks.terraform.model.state import TerraformState, state_in_secret
from tasks.terraform.model.workspace import Workspace

_VARIABLE_PREFIXES = {
    "azurerm": ("ARM_",),
    "consul": ("CONSUL_",),
    "gcs": ("GOOGLE_",),
    "http": ("TF_HTTP_",),
    "kubernetes": ("KUBE",),
    "pg": ("PG",),
    "s3": ("AWS_",),
}
_SUPPLIED_SUFFIX = re.compile(r"ws[0-9a-f]{20}")


@dataclass(frozen=True)
class StatePlace:
    """All that the CLI needs in order to read one state."""

    type: str
    config: Mapping[str, Any] = field(repr=False)
    workspace: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The backend's variables among the Workspace's own `env`."""

    def pull(self, cli: CliContext, prepared: PreparedModule) -> bytes:
        cli.redactor.add_json(dict(self.env))
        cli.redactor.add_settings(json.dumps(self.config, indent=0))
        launcher, prefixes = prepared.terraform.launcher, _VARIABLE_PREFIXES.get(self.type, ())
        newer = [name for name in prepared.inputs.env if name.startswith(prefixes)]
        env = {
            name: value
            for name, value in launcher.env.items()
            if name not in newer and not name.startswith("TF_CLI_ARGS")
        }
        with cli.workdir.scratch() as scratch:
            for name, content in prepared.inputs.credentials.items():
                write_private(scratch / name, content)
            declaration = {"terraform": {"backend": {self.type: self.config}}}
            write_private(scratch / "backend.tf.json", json.dumps(declaration).encode())
            launcher = replace(launcher, env={**env, **self.env})
            old = replace(
                prepared.terraform, launcher=launcher, directory=scratch, workspace=self.workspace
            )
            old.run(commands.init(None, [], self.workspace), cli.deadline.while_reading)
            return old.run(commands.pull(), cli.deadline.while_reading).stdout


@dataclass(frozen=True)
class PreviousStates:
    cluster: ClusterClient
    namespace: str
    workspace: Workspace

    def remember(self, prepared: PreparedModule, *, moved: bool) -> None:
        """Keep the settings of the backend that the Workspace is using, if they have changed."""
        backend = prepared.backend
        if backend.own_secret or backend.type in ("local", "inmem", *HOSTED):
            if moved:
                self.forget()
            return
        prefixes = _VARIABLE_PREFIXES.get(backend.type, ())
        env = {k: v for k, v in prepared.inputs.env.items() if k.startswith(prefixes)}
        place = [backend.type, _without_nulls(backend.config), backend.workspace, env]
        data = {"backend": base64.b64encode(json.dumps(place, sort_keys=True).encode()).decode()}
        kept = self.cluster.get(self._key)
        if kept is None:
            annotations = {"reconfleet.io/workspace": self.workspace.identity}
            self.cluster.create(self._key, {"annotations": annotations}, data=data)
        elif kept.get("data") != data:
            self.cluster.patch(self._key, {"data": data})

    def forget(self) -> None:
        if kept := self.cluster.get(self._key):
            self.cluster.delete(self._key, kept)

    def find(self, address: str) -> StatePlace | None:
        """Return the place that the Workspace used when its state had this address."""
        for found in self.cluster.kube.list_metadata("v1", "Secret", labels="tfstate=true"):
            if (secret := StateSecret.labelled_on(found)).address() == address:
                return place_of(secret)
        kept = self.cluster.get(self._key)
        return StatePlace(*json.loads(base64.b64decode(kept["data"]["backend"]))) if kept else None

    def namesakes(self, own: StateSecret) -> Iterator[tuple[StateSecret, TerraformState]]:
        """Yield the other supplied states that have this external name, and hold something."""
        selector = f"tfstate=true,tfstateWorkspace={own.workspace}"
        for found in self.cluster.list(SECRET, own.namespace, selector):
            secret, state = StateSecret.labelled_on(found), state_in_secret(found)
            is_supplied = secret != own and _SUPPLIED_SUFFIX.fullmatch(secret.suffix)
            if is_supplied and state and state.populated:
                yield secret, state

    @property
    def _key(self) -> Key:
        digest = hashlib.sha256(self.workspace.identity.encode()).hexdigest()
        return SECRET.key(self.namespace, f"reconfleet-backend-{digest[:32]}")


def place_of(secret: StateSecret) -> StatePlace:
    return StatePlace("kubernetes", own_cluster_config(secret), secret.workspace)


def _without_nulls(config: Mapping[str, Any]) -> Json:
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if value is not None
    }
