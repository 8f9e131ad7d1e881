"""The versions of its providers that a Workspace keeps, so that every replica installs the same.

Checksums are left out, since those that one replica knows may not cover another's platform.
"""

import json
import re
from collections.abc import Mapping

from tasks.terraform.model import hcl
from tasks.terraform.model.errors import WorkspaceError

ANNOTATION = "reconfleet.io/provider-versions"

Versions = dict[str, str]
"""By the provider's full address."""

_ENTRY = re.compile(r"([\w.:-]+/[\w-]+/[\w-]+)=([\w.+-]+)")
_REFUSED = re.compile(r"locked\s+provider\s+(\S+)")


def from_annotations(annotations: Mapping[str, str]) -> Versions:
    words = annotations.get(ANNOTATION, "").replace(",", " ").split()
    entries = [entry for word in words if (entry := _ENTRY.fullmatch(word))]
    if len(entries) < len(words):
        raise WorkspaceError(
            f"the annotation {ANNOTATION} must list HOST/NAMESPACE/TYPE=VERSION, with commas "
            "between. Correct it, or remove it to get the newest versions that the module allows."
        )
    return {entry[1]: entry[2] for entry in entries}


def as_annotation(versions: Versions) -> str | None:
    return ",".join(map("=".join, sorted(versions.items()))) or None


def from_lock_file(content: bytes) -> Versions:
    blocks = (block for block in hcl.blocks(content) if block.type == "provider")
    return {name: block.string("version") or "" for block in blocks for name in block.labels}


def as_lock_file(versions: Versions) -> bytes:
    entries = (map(json.dumps, entry) for entry in versions.items())
    return "".join("provider {} {{\n  version = {}\n}}\n".format(*e) for e in entries).encode()


def still_allowed(versions: Versions, error: str) -> Versions:
    """Leave out each version that, by init's error, the module's constraints now refuse."""
    refused = _REFUSED.findall(error)
    return {name: version for name, version in versions.items() if name not in refused}
