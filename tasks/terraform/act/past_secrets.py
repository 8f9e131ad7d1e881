"""Go on masking the values that a Workspace used to take from Secrets.

Its state still holds them after a rotation, and a plan or a destroy provisioner may print them.
They are kept in a Secret in the state namespace, newest first, until the Workspace goes.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from itertools import accumulate

from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model import limits
from tasks.terraform.model.keys import SECRET
from tasks.terraform.model.workspace import Workspace


class PastSecrets:
    def __init__(self, cluster: Cluster, namespace: str, workspace: Workspace) -> None:
        # By name and not by UID, since a restored Workspace has the same state.
        digest = hashlib.sha256(workspace.identity.encode()).hexdigest()[:20]
        self._cluster, self._identity = cluster, workspace.identity
        self._key = SECRET.key(namespace, f"reconfleet-masked-{digest}")

    def mask(self, redactor: Redactor, current: Sequence[str] = ()) -> None:
        """Give the redactor the earlier values, and keep the `current` ones for later."""
        found = self._cluster.get(self._key)
        past: list[str] = json.loads(base64.b64decode(found["data"]["values"])) if found else []
        for value in past:
            redactor.add_document(value)
        kept = _that_fit(list(dict.fromkeys([*current, *past])))
        if set(kept) <= set(past):
            return
        data = {"values": base64.b64encode(json.dumps(kept).encode()).decode()}
        if found:
            self._cluster.patch(self._key, {"data": data})
        else:
            metadata = {"annotations": {"reconfleet.io/workspace": self._identity}}
            self._cluster.create(self._key, metadata, data=data)

    def discard(self) -> None:
        if found := self._cluster.get(self._key):
            self._cluster.delete(self._key, found)


def _that_fit(values: list[str]) -> list[str]:
    small = [value for value in values if len(json.dumps(value)) <= limits.PAST_SECRET_BYTES]
    totals = accumulate(len(json.dumps(value)) for value in small)
    return small[: sum(total <= limits.PAST_SECRET_BYTES for total in totals)]
