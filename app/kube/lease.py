"""Hold a Kubernetes Lease, in the way that client-go's election does.

Another holder's claim lapses when the Lease has not changed for its duration on our own
monotonic clock, so clocks need not agree. Time in which the API server did not answer us is not
counted: the holder could probably not renew either, and a needless takeover runs every key.
"""

import time
from datetime import UTC, datetime

from app.kube.client import Kube
from app.kube.errors import Conflict
from app.kube.transport import Json

LEASE = ("coordination.k8s.io/v1", "Lease")
WATCHER_LEASE = "reconfleet-watcher"

_KEPT_UIDS = 4


class KubeLease:
    def __init__(self, kube: Kube, namespace: str, name: str, identity: str, seconds: int) -> None:
        self.namespace, self.name = namespace, name
        self.holder = ""
        self.annotations: dict[str, str] = {}
        self.uids: list[str] = []
        """The last few that it has had, the current one last. Deleting it gives it another."""
        self._kube = kube.with_timeout(2)
        self._identity = identity
        self._seconds = seconds
        self._seen: Json = {}
        self._unchanged_seconds = 0.0
        self._looked_at: float | None = None
        """When the last read was answered, or None if it was not."""

    def hold(self, annotations: dict[str, str] | None = None) -> bool:
        """Take or renew the Lease if that is allowed. Raises KubeError if the API is away."""
        # A Lease that was deleted comes back with the annotations that we last saw on it.
        metadata = {"namespace": self.namespace, "name": self.name, "annotations": self.annotations}
        looked_at, self._looked_at = self._looked_at, None
        found = self._kube.get(*LEASE, self.namespace, self.name)
        self._looked_at = time.monotonic()
        self._unchanged_seconds += self._looked_at - (looked_at or self._looked_at)
        if found:
            self._note_uid(found)
        lease = found or {"apiVersion": LEASE[0], "kind": LEASE[1], "metadata": metadata}
        spec = lease.get("spec") or {}
        self.holder = spec.get("holderIdentity") or ""
        self.annotations = {**(lease["metadata"].get("annotations") or {}), **(annotations or {})}
        if self.holder not in ("", self._identity) and not self._lapsed(spec):
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self.holder != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        ours = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds}
        lease["spec"] = {**spec, **ours, "renewTime": now}
        lease["metadata"]["annotations"] = self.annotations
        try:
            self._note_uid(self._kube.replace(lease) if found else self._kube.create(lease))
        except Conflict:
            return False
        self.holder = self._identity
        return True

    def release(self) -> None:
        """Give the Lease up, so that a successor can take over at once."""
        lease = self._kube.get(*LEASE, self.namespace, self.name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            lease["spec"]["holderIdentity"] = ""
            self._kube.replace(lease)

    def _note_uid(self, lease: Json) -> None:
        if (uid := lease["metadata"]["uid"]) not in self.uids[-1:]:
            self.uids = [*self.uids[-_KEPT_UIDS:], uid]

    def _lapsed(self, spec: Json) -> bool:
        if spec != self._seen:
            self._seen, self._unchanged_seconds = spec, 0
        return bool(self._unchanged_seconds > spec.get("leaseDurationSeconds", 15))


def looks_held(lease: Json) -> bool:
    """Whether the Lease is held, by the wall clock. Show this, but never take over on it."""
    spec = lease.get("spec") or {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return False
    age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
    return bool(age.total_seconds() < 2 * spec.get("leaseDurationSeconds", 15))
