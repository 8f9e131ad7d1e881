"""Gather the CustomResourceDefinitions that a sandbox installs, and tell when they work."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from app.api.loading import known_plugins
from app.kube import approvals
from app.kube.client import Kube
from app.kube.discovery import Discovery
from app.kube.errors import KubeError
from app.sandbox.errors import SandboxError

OURS = (
    Path(__file__).with_name("crds"),
    approvals.CRD,
    *(plugin.crds for plugin in known_plugins() if plugin.crds),
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def gather(supplied: Sequence[Path]) -> list[dict[str, Any]]:
    """Return our CRDs and those found under `supplied`, which replace ours of the same name."""
    found = [crd for folder in OURS for crd in _under(folder)]
    for path in supplied:
        theirs = list(_under(path))
        if not theirs:
            raise SandboxError(
                f"Found no CustomResourceDefinition under {path}. "
                "Give --crds a folder that holds them as .yaml, .yml or .json files."
            )
        found += theirs
    return list({crd["metadata"]["name"]: crd for crd in found}.values())


def is_served(kube: Kube, crd: dict[str, Any]) -> bool:
    """Whether a client can find the CRD's kind. That comes a moment after `Established`."""
    group, kind = crd["spec"]["group"], crd["spec"]["names"]["kind"]
    wanted = [f"{group}/{v['name']}" for v in crd["spec"]["versions"] if v["served"]]
    discovery = Discovery(kube.transport)
    try:
        found = [discovery.find(api_version, kind) for api_version in wanted]
    except KubeError:
        return False
    # What is left of an earlier CRD of that name offers no `create`.
    return [resource.api_version for resource in found if "create" in resource.verbs] == wanted


def _under(path: Path) -> Iterator[dict[str, Any]]:
    for file in [path] if path.is_file() else sorted(path.rglob("*")):
        if file.is_file() and file.suffix in (".yaml", ".yml", ".json"):
            yield from _read(file)


def _read(file: Path) -> Iterator[dict[str, Any]]:
    try:
        documents = list(yaml.load_all(file.read_bytes(), _LOADER))
    except (OSError, yaml.YAMLError) as error:
        raise SandboxError(f"Cannot read {file}: {error}\nCorrect it, or move it away.") from error
    for document in documents:
        if isinstance(document, dict) and document.get("kind") == "CustomResourceDefinition":
            if not (document.get("metadata") or {}).get("name"):
                raise SandboxError(f"A CustomResourceDefinition in {file} needs a metadata.name.")
            yield document
