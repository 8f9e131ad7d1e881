"""Give a team the worker's ways to install providers, but not the rest of its CLI configuration.

The rest may hold registries' tokens.
"""

from collections.abc import Mapping
from pathlib import Path

from tasks.terraform.model import hcl


def cli_config(env: Mapping[str, str]) -> str:
    return "".join(f"{block.text}\n" for block in _installation(env))


def folders(env: Mapping[str, str]) -> list[Path]:
    """List the filesystem mirrors, and the links in them, which may lead elsewhere."""
    methods = (method for block in _installation(env) for method in block.blocks)
    paths = (method.string("path") for method in methods if method.type == "filesystem_mirror")
    mirrors = [Path(path) for path in paths if path and Path(path).is_absolute()]
    links = (path for mirror in mirrors for path in mirror.rglob("*") if path.is_symlink())
    return [*mirrors, *links]


def _installation(env: Mapping[str, str]) -> list[hcl.Block]:
    named, home = env.get("TF_CLI_CONFIG_FILE"), Path(env.get("HOME", "/"))
    files = [Path(named)] if named else [home / ".tofurc", home / ".terraformrc"]
    text = next((file.read_bytes() for file in files if file.is_file()), b"")
    return [block for block in hcl.blocks(text) if block.type == "provider_installation"]
