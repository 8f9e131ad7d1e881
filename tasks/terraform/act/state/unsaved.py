"""Carry a state that a command could not save to wherever the Workspace runs next.

The CLI leaves it in `errored.tfstate`, which dies with the Pod, and the next plan would ignore
it. We keep it in Secrets that have no owner, so that they outlive even the Workspace.
"""

import base64
import gzip
from dataclasses import dataclass

from app.api import Key
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.model import limits
from tasks.terraform.model.keys import SECRET

_PART_BYTES = 900 * limits.KIB


@dataclass(frozen=True)
class UnsavedStateStore:
    """Holds one run's unsaved state, gzipped and split to fit."""

    cluster: ClusterClient
    namespace: str
    run_id: str

    def part(self, index: int) -> Key:
        return SECRET.key(self.namespace, f"reconfleet-unsaved-{self.run_id}-{index}")

    def save(self, state: bytes, workspace: str) -> None:
        packed = gzip.compress(state, mtime=0)
        parts = [packed[at : at + _PART_BYTES] for at in range(0, len(packed), _PART_BYTES)]
        annotations = {"reconfleet.io/workspace": workspace}
        # Part 0 goes last, so that whoever finds it finds the rest.
        for index, part in reversed(list(enumerate(parts))):
            if self.cluster.get(self.part(index)) is None:
                data = {"tfstate.gz": base64.b64encode(part).decode()}
                self.cluster.create(self.part(index), {"annotations": annotations}, data=data)

    def load(self) -> bytes | None:
        parts: list[bytes] = []
        while secret := self.cluster.get(self.part(len(parts))):
            parts.append(base64.b64decode(secret["data"]["tfstate.gz"]))
        return gzip.decompress(b"".join(parts)) if parts else None

    def discard(self) -> None:
        index = 0
        while secret := self.cluster.get(self.part(index)):
            self.cluster.delete(self.part(index), secret)
            index += 1
