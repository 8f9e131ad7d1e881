"""Find the CLI and learn what it can do."""

import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tasks.terraform.decide.environment import inherited_environment
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace


@dataclass(frozen=True)
class Binary:
    path: str
    product: str
    version: tuple[int, ...]

    @property
    def is_tofu(self) -> bool:
        return self.product == "OpenTofu"

    @property
    def locks_plugin_cache(self) -> bool:
        """Whether inits may share a plugin cache without our help."""
        return self.is_tofu and self.version >= (1, 10)

    @property
    def has_ephemeral_variables(self) -> bool:
        """Whether the apply of a saved plan takes variables, since the plan leaves some out."""
        return self.version >= ((1, 11) if self.is_tofu else (1, 10))

    @property
    def early_evaluators(self) -> tuple[str, ...]:
        """The commands that make no plan and yet take variables, as for a module's source."""
        shared = ("init", "state pull", "state push")
        if self.is_tofu and self.version >= (1, 8):
            return *shared, "show", "workspace list", "workspace delete", "force-unlock"
        return shared if not self.is_tofu and self.version >= (1, 15) else ()

    def __str__(self) -> str:
        return f"{self.product} {'.'.join(map(str, self.version))} at {self.path}"


@functools.cache
def find_binary(setting: str) -> Binary:
    """Return the CLI that TERRAFORM_BINARY names, or else `terraform`, or else `tofu`."""
    names = [setting] if setting else ["terraform", "tofu"]
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        raise WorkspaceError(
            f"Cannot find {' or '.join(names)}. Install one of terraform and tofu, set "
            "TERRAFORM_BINARY to its path, or leave terraform out of CONTROLLERS."
        )
    path = str(Path(found).absolute())
    banner = re.search(r"(Terraform|OpenTofu) v(\d+)\.(\d+)\.(\d+)", _version_text(path))
    if banner is None:
        raise WorkspaceError(
            f"{path} does not report a Terraform or OpenTofu version. Check TERRAFORM_BINARY."
        )
    return Binary(path, banner[1], tuple(map(int, banner.groups()[1:])))


def binary_for(workspace: Workspace, setting: str) -> Binary:
    """Return the CLI that runs a Workspace. For provider-opentofu's, that is always OpenTofu."""
    binary = find_binary(setting)
    if binary.is_tofu or not workspace.is_tofu:
        return binary
    if shutil.which("tofu") is None:
        raise WorkspaceError(
            f"a Workspace of {workspace.key.group} needs OpenTofu. Put tofu on the worker's PATH."
        )
    return find_binary("tofu")


def _version_text(path: str) -> str:
    env = {**inherited_environment(os.environ), "CHECKPOINT_DISABLE": "1"}
    try:
        return subprocess.run(
            [path, "version"], env=env, capture_output=True, text=True, timeout=120, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise WorkspaceError(f"Cannot run {path}: {error}. Check TERRAFORM_BINARY.") from error
