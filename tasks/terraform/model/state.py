"""Read what we need of a Terraform state: its identity, whether it holds anything, its outputs."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError

ERRORED_STATE = "errored.tfstate"
"""Where the CLI writes a state that it could not save to its backend."""


@dataclass(frozen=True)
class Output:
    value: Any = field(repr=False)
    sensitive: bool


@dataclass(frozen=True)
class TerraformState:
    """A state at one moment. The default is a state that does not exist."""

    lineage: str = ""
    serial: int = 0
    resources: list[Any] = field(default_factory=list, repr=False)
    """Managed resources only: a data source leaves nothing behind."""
    outputs: dict[str, Output] = field(default_factory=dict)

    @property
    def populated(self) -> bool:
        return bool(self.resources or self.outputs)

    @property
    def ids(self) -> dict[str, str]:
        """The ID of each resource instance, by the address that the CLI prints for it."""
        return {address: str(found.get("id") or "") for address, found in self.attributes.items()}

    @property
    def attributes(self) -> dict[str, dict[str, Any]]:
        return {
            _address(resource, instance): instance.get("attributes") or {}
            for resource in self.resources
            for instance in resource["instances"]
            if "deposed" not in instance
        }


def _address(resource: dict[str, Any], instance: dict[str, Any]) -> str:
    path = ".".join(filter(None, (resource.get("module"), resource["type"], resource["name"])))
    if "index_key" not in instance:
        return path
    return f"{path}[{json.dumps(instance['index_key'], ensure_ascii=False)}]"


def parse_state(document: bytes) -> TerraformState | None:
    """Return None for anything but a plain version 4 state, such as an encrypted one."""
    if not document.strip():
        return TerraformState()
    try:
        state = json.loads(document)
        if state["version"] != 4:
            return None
        resources = [
            resource
            for resource in state.get("resources") or []
            if resource["mode"] == "managed" and resource["instances"]
        ]
        outputs = {
            name: Output(output["value"], bool(output.get("sensitive")))
            for name, output in (state.get("outputs") or {}).items()
        }
        return TerraformState(state["lineage"], state["serial"], resources, outputs)
    except (ValueError, KeyError, TypeError):
        return None


class GzipReader:
    """Unpacks a state that comes in parts, as in the Secrets of the `kubernetes` backend."""

    def __init__(self) -> None:
        self._gzip, self._document = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16), bytearray()

    def add(self, part: bytes) -> bytes | None:
        """Return the state, if this was its last part."""
        self._document += self._gzip.decompress(part, limits.STATE_BYTES + 1)
        if len(self._document) > limits.STATE_BYTES:
            self._document.clear()
            raise self.too_large()
        return bytes(self._document) if self._gzip.eof else None

    @staticmethod
    def too_large() -> WorkspaceError:
        return WorkspaceError(
            f"the state is over the limit of {limits.in_words(limits.STATE_BYTES)} for the "
            "supplied backend. Declare another backend, such as s3."
        )
