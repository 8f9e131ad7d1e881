"""Hold a Kubernetes Lease, in the way that client-go's election does.

Another holder's Lease lapses when it has not changed for its duration on our own monotonic clock,
so clocks need not agree. Time spent waiting for the API server is not counted: the holder probably
had to wait too.
"""

import threading
import time
from datetime import UTC, datetime

from app.kube.client import Kube
from app.kube.errors import Conflict
from app.kube.transport import Json

LEASE = ("coordination.k8s.io/v1", "Lease")
WATCHER_LEASE = "reconfleet-watcher"

_KEPT_UIDS = 4
_QUICK_SECONDS, _PATIENT_SECONDS = 2, 10


class KubeLease:
    def __init__(self, kube: Kube, namespace: str, name: str, identity: str, seconds: int) -> None:
        self.namespace, self.name = namespace, name
        self.holder = ""
        self.annotations: dict[str, str] = {}
        self.uids: list[str] = []
        """The last few that it has had, the current one last. Deleting it gives it another."""
        self._kube, self._guard = kube, threading.Lock()
        self._timeout_seconds = _QUICK_SECONDS
        self._identity = identity
        self._seconds = seconds
        self._seen: Json = {}
        self._unchanged_seconds = 0.0
        self._looked_at: float | None = None
        """When the last read was answered, or None if it was not."""

    def hold(self, annotations: dict[str, str] | None = None, *, create: bool = True) -> bool:
        """Take or renew the Lease if that is allowed. Raises KubeError if the API is away.

        False means that another holder has been seen, or without `create`, that there is no Lease.
        """
        with self._guard:
            began, kube = time.monotonic(), self._kube.with_timeout(self._timeout_seconds)
            try:
                try:
                    return self._hold(kube, annotations, create)
                except Conflict:  # That may be our own write, which timed out and landed late.
                    return self._hold(kube, annotations, create)
            finally:
                # A lost request must not cost the Lease, and nor must a slow server.
                is_slow = time.monotonic() - began >= _QUICK_SECONDS
                self._timeout_seconds = _PATIENT_SECONDS if is_slow else _QUICK_SECONDS

    def _hold(self, kube: Kube, annotations: dict[str, str] | None, create: bool) -> bool:
        # A Lease that was deleted comes back with the annotations that we last saw on it.
        metadata = {"namespace": self.namespace, "name": self.name, "annotations": self.annotations}
        # An update creates a Lease too, and RBAC can limit that to one name. Should the Lease
        # exist by then, this version makes it a conflict.
        metadata["resourceVersion"] = "1"
        looked_at, self._looked_at, asked_at = self._looked_at, None, time.monotonic()
        found = kube.get(*LEASE, self.namespace, self.name)
        self._looked_at = time.monotonic()
        self._unchanged_seconds += asked_at - (looked_at or asked_at)
        if found:
            self._note_uid(found)
        lease = found or {"apiVersion": LEASE[0], "kind": LEASE[1], "metadata": metadata}
        spec = lease.get("spec") or {}
        self.holder = spec.get("holderIdentity") or ""
        self.annotations = {**(lease["metadata"].get("annotations") or {}), **(annotations or {})}
        is_taken = self.holder not in ("", self._identity) and not self._lapsed(spec)
        if is_taken or not (found or create):
            return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self.holder != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        ours = {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds}
        lease["spec"] = {**spec, **ours, "renewTime": now}
        lease["metadata"]["annotations"] = self.annotations
        self._note_uid(kube.replace(lease))
        self.holder = self._identity
        return True

    def release(self) -> None:
        """Give the Lease up, so that a successor can take over at once."""
        kube = self._kube.with_timeout(self._timeout_seconds)
        lease = kube.get(*LEASE, self.namespace, self.name)
        if lease and lease["spec"].get("holderIdentity") == self._identity:
            lease["spec"]["holderIdentity"] = ""
            kube.replace(lease)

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
