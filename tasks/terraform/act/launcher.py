"""Set up the environment, and the files that it names, before a module is fetched."""

import os
import shutil
from pathlib import Path

from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.workdir import WorkDir, write_private
from tasks.terraform.decide.environment import (
    inherited_environment,
    is_ssh_key,
    launch_environment,
)
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import Inputs


def make_launcher(workdir: WorkDir, inputs: Inputs) -> Launcher:
    """Build the environment that the CLI and git get for this Workspace."""
    folder, credentials = workdir.private / "credentials", inputs.credentials
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)

    def written(name: str) -> Path:
        # ssh refuses a key that has a BOM or CRLFs, or that lacks its last newline.
        lines = credentials[name].removeprefix(b"\xef\xbb\xbf").splitlines()
        write_private(folder / name, b"".join(line + b"\n" for line in lines))
        return folder / name

    def if_given(name: str) -> Path | None:
        return written(name) if name in credentials else None

    env = launch_environment(
        inherited_environment(os.environ),
        inputs.env,
        plugin_cache=workdir.module.parent / "plugin-cache" if inputs.config.plugin_cache else None,
        cli_config=if_given(".terraformrc"),
        git_credentials=if_given(".git-credentials"),
        ssh_keys=[written(name) for name, data in credentials.items() if is_ssh_key(name, data)],
        known_hosts=if_given("known_hosts"),
    )
    if cache := env.get("TF_PLUGIN_CACHE_DIR"):
        if not Path(cache).is_absolute():
            raise WorkspaceError(f"TF_PLUGIN_CACHE_DIR is {cache!r}. Give an absolute path.")
        Path(cache).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Launcher(env, workdir.private, (workdir.descriptor,))
