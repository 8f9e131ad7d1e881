"""Carry a state that a command could not save to wherever the Workspace runs next.

The CLI leaves it in `errored.tfstate`, which dies with the Pod, and the next plan would ignore
it. We keep it in Secrets that have no owner, so that they outlive even the Workspace.
"""

import base64
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from app.api import Key
from tasks.terraform.cluster import Cluster
from tasks.terraform.model import limits
from tasks.terraform.model.keys import SECRET, Json
from tasks.terraform.model.kinds import STATE_FINALIZER

_PART_BYTES = 900 * limits.KIB
_WORKSPACE = "reconfleet.io/workspace"


@dataclass(frozen=True)
class UnsavedStateStore:
    """Holds one command's unsaved state, gzipped and split to fit."""

    cluster: Cluster
    namespace: str
    command_id: str
    workspace: str

    def part(self, index: int) -> Key:
        return SECRET.key(self.namespace, f"reconfleet-unsaved-{self.command_id}-{index}")

    def save(self, state: bytes) -> None:
        packed = gzip.compress(state, mtime=0)
        metadata = {"annotations": {_WORKSPACE: self.workspace}, "finalizers": [STATE_FINALIZER]}
        # Part 0 goes last, so that whoever finds it finds the rest.
        for index, at in reversed(list(enumerate(range(0, len(packed), _PART_BYTES)))):
            if self.cluster.get(self.part(index)) is None:
                data = {"tfstate.gz": base64.b64encode(packed[at : at + _PART_BYTES]).decode()}
                self.cluster.create(self.part(index), metadata, data=data)

    def load(self) -> bytes | None:
        packed = b"".join(base64.b64decode(part["data"]["tfstate.gz"]) for part in self._parts())
        return gzip.decompress(packed) if packed else None

    def discard(self) -> None:
        for part in self._parts():
            self.cluster.remove(part, STATE_FINALIZER)

    def _parts(self) -> Iterator[Json]:
        """A team can write any command's ID on its Workspace, so each part's owner is checked."""
        for index in count():
            part = self.cluster.get(self.part(index))
            if (
                not part
                or part["metadata"].get("annotations", {}).get(_WORKSPACE) != self.workspace
            ):
                return
            yield part
