"""Keep a copy of what a Workspace reads from other objects, in a Secret in the state namespace.

Its destroy may need a value whose object has gone, as happens when a namespace is deleted. And
its state still holds a Secret's value after a rotation, so that value must go on being masked.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate

from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.model import limits
from tasks.terraform.model.inputs import Inputs
from tasks.terraform.model.keys import SECRET


class KeptInputs:
    def __init__(self, run: WorkspaceRun) -> None:
        # By name and not by UID, since a restored Workspace has the same state.
        self._cluster, self._identity = run.cluster, run.workspace.identity
        digest = hashlib.sha256(self._identity.encode()).hexdigest()[:20]
        self._key = SECRET.key(run.worker.state_namespace, f"reconfleet-inputs-{digest}")
        self._found = self._cluster.get(self._key)
        kept = json.loads(base64.b64decode(self._found["data"]["inputs"])) if self._found else {}
        self.referenced: dict[str, str] = kept.get("referenced", {})
        """`Inputs.referenced`, as of the last run."""
        self.secrets: list[str] = kept.get("secrets", [])
        """Each value that it has taken from a Secret, the newest first."""

    def update(self, inputs: Inputs) -> None:
        secrets = _that_fit(list(dict.fromkeys([*inputs.secrets, *self.secrets])))
        is_small = len(json.dumps(inputs.referenced)) <= limits.KEPT_INPUT_BYTES
        self._save(inputs.referenced if is_small else {}, secrets)

    def discard(self, *, state_stays: bool) -> None:
        """Whoever takes over a state that stays must mask what it holds."""
        self._save({}, self.secrets if state_stays else [])

    def _save(self, referenced: dict[str, str], secrets: Sequence[str]) -> None:
        if (referenced, set(secrets)) == (self.referenced, set(self.secrets)):
            return
        text = json.dumps({"referenced": referenced, "secrets": secrets})
        data = {"inputs": base64.b64encode(text.encode()).decode()}
        if self._found is None:
            metadata = {"annotations": {"reconfleet.io/workspace": self._identity}}
            self._cluster.create(self._key, metadata, data=data)
        elif referenced or secrets:
            self._cluster.patch(self._key, {"data": data})
        else:
            self._cluster.delete(self._key, self._found)


def _that_fit(values: list[str]) -> list[str]:
    small = [value for value in values if len(json.dumps(value)) <= limits.KEPT_INPUT_BYTES]
    totals = accumulate(len(json.dumps(value)) + len(", ") for value in small)
    return small[: sum(total <= limits.KEPT_INPUT_BYTES for total in totals)]
