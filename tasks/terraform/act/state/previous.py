"""Find a state in the place where it was before, so that it can be copied to the present one.

Once a backend has been edited, nothing in the spec leads to the old one. A state on the worker's
own cluster is found by its labels. For any other, a Secret keeps the backend's last settings.
"""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from app.api import Key
from tasks.terraform.act.cli import commands
from tasks.terraform.act.prepare import Module
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state.backend import HOSTED, Backend, StateSecret, supplied_secret
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.model.keys import SECRET, Json

_VARIABLE_PREFIXES = {
    "azurerm": ("ARM_",),
    "consul": ("CONSUL_",),
    "gcs": ("GOOGLE_",),
    "http": ("TF_HTTP_",),
    "kubernetes": ("KUBE",),
    "pg": ("PG",),
    "s3": ("AWS_",),
}


def remember(run: WorkspaceRun, module: Module, backend: Backend, *, moved: bool) -> None:
    """Keep the settings of the backend that the Workspace is using, if they have changed."""
    if backend.own_secret or backend.type in ("local", "inmem", *HOSTED):
        if moved:
            forget(run)
        return
    prefixes = _VARIABLE_PREFIXES.get(backend.type, ())
    env = {k: v for k, v in module.inputs.env.items() if k.startswith(prefixes)}
    place = [backend.type, _without_nulls(backend.config), backend.workspace, env]
    data = {"backend": base64.b64encode(json.dumps(place, sort_keys=True).encode()).decode()}
    kept = run.cluster.get(_key(run))
    if kept is None:
        annotations = {"reconfleet.io/workspace": run.workspace.identity}
        run.cluster.create(_key(run), {"annotations": annotations}, data=data)
    elif kept.get("data") != data:
        run.cluster.patch(_key(run), {"data": data})


def forget(run: WorkspaceRun) -> None:
    if kept := run.cluster.get(_key(run)):
        run.cluster.delete(_key(run), kept)


def find_in_cluster(run: WorkspaceRun, address: str) -> StateStore | None:
    """Return the state that has this address, if it is in a Secret that the run may read.

    A team can write any address into its Workspace's record, so it reaches only its own.
    """
    for found in run.cluster.list_metadata(SECRET, "tfstate=true"):
        place = StateSecret.labelled_on(found)
        own = supplied_secret(run.workspace.identity, place.namespace, place.workspace)
        may_read = place == own or not run.settings.confines(run.workspace.key.namespace)
        if may_read and place.address() == address:
            return StateStore(run.cluster, place)
    return None


def pull_remembered(run: WorkspaceRun, module: Module) -> bytes | None:
    """Have the CLI read the state, with the settings that `remember` kept."""
    if (kept := run.cluster.get(_key(run))) is None:
        return None
    type, config, workspace, old_env = json.loads(base64.b64decode(kept["data"]["backend"]))
    run.redactor.add_json(old_env)
    run.redactor.add_settings(json.dumps(config, indent=0))
    launcher, prefixes = module.terraform.launcher, _VARIABLE_PREFIXES.get(type, ())
    newer = [name for name in module.inputs.env if name.startswith(prefixes)]
    env = {
        name: value
        for name, value in launcher.env.items()
        if name not in newer and not name.startswith("TF_CLI_ARGS")
    }
    with run.workdir.scratch() as scratch:
        declaration = json.dumps({"terraform": {"backend": {type: config}}}).encode()
        for name, content in (module.inputs.credentials | {"backend.tf.json": declaration}).items():
            run.workdir.write(scratch / name, content)
        launcher = replace(launcher, env=env | old_env)
        old = replace(module.terraform, launcher=launcher, directory=scratch, workspace=workspace)
        old = replace(old, variables={})  # Their files are beside the module, not here.
        old.run(commands.init(None, [], workspace), run.deadline.while_reading)
        return old.run(commands.pull(), run.deadline.while_reading).stdout


def _key(run: WorkspaceRun) -> Key:
    digest = hashlib.sha256(run.workspace.identity.encode()).hexdigest()
    return SECRET.key(run.worker.state_namespace, f"reconfleet-backend-{digest[:32]}")


def _without_nulls(config: Mapping[str, Any]) -> Json:
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if value is not None
    }
