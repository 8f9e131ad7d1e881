"""Let a controller's keys run only while no other fleet, and no predecessor, runs the same objects.

We hold the Leases that keep those out, and renew a permit in Redis that workers need. The permit
ends before the Leases do, so the workers have stopped before anyone else may start. Only namespaces
that belong to administrators are looked at, or any team could stop the fleet with a Lease or a pod.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from redis import RedisError

from app.api.definition import Definition
from app.api.fleet import Fleet
from app.core.predecessor import Predecessor
from app.fleet.permits import FLEETS_NAMESPACE, fleet_lease, grant_permit, refuse_permit
from app.kube.errors import Forbidden, KubeError
from app.kube.lease import LEASE, KubeLease, looks_held
from app.kube.transport import Json

log = logging.getLogger(__name__)

_IDENTITY = "reconfleet"  # The same for all watchers, so that a failover is no gap.
_LEASE_SECONDS, _PERMIT_SECONDS = 60, 40
_EVERY_SECONDS = 2
_LOOK_SECONDS = 5
"""How long it is believed that nothing is in the way. The permit is renewed more often, since
Redis may lose it."""


class PermitKeeper:
    def __init__(self, fleet: Fleet, definition: Definition, regained: Callable[[], None]) -> None:
        """`regained` is called when a wait ends, since others have had the objects meanwhile."""
        self.reviewed = threading.Event()
        """Set once the first review has ended, in whatever way."""
        self._fleet, self._regained = fleet, regained
        self._permit, self._predecessor = definition.permit, definition.replaces
        self._leases: dict[tuple[str, str], KubeLease] = {}
        self._reason: str | None = None
        self._next_look = 0.0
        self._warnings: set[str] = set()

    def keep(self, stopped: threading.Event) -> None:
        was_failing = False
        while not stopped.is_set():
            try:
                self.review()
                was_failing = False
            except (KubeError, RedisError) as error:
                if not was_failing:
                    log.warning("Cannot renew the permit %s: %s", self._permit, error)
                was_failing = True
            if not self.reviewed.is_set():
                self.reviewed.set()
                self._warn_of_leases_elsewhere()
            stopped.wait(_EVERY_SECONDS)

    def review(self) -> None:
        if self._reason or time.monotonic() >= self._next_look:
            began = time.monotonic()
            self._note(self._running_predecessor() or self._other_fleet())
            self._next_look = began + _LOOK_SECONDS
        if self._reason:
            refuse_permit(self._fleet.store, self._permit, self._reason)
        else:
            grant_permit(self._fleet.store, self._permit, _PERMIT_SECONDS)

    def _note(self, reason: str | None) -> None:
        if reason and reason != self._reason:
            log.warning("Not acting. %s", reason)
        elif self._reason and not reason:
            log.info("Nothing else runs the objects now", extra={"permit": self._permit})
            self._regained()
        self._reason = reason

    def _running_predecessor(self) -> str | None:
        if not (old := self._predecessor):
            return None
        for namespace in self._namespaces_of(old):
            try:
                sign = self._running_pod(old, namespace) or self._held_lease(old, namespace)
            except Forbidden as error:
                blind = f"Cannot tell whether the controller of the Lease {old.lease} runs: {error}"
                if not self._fleet.settings.watch_namespaces:
                    return blind
                self._warn_once(blind)  # Such a fleet is meant to have no rights elsewhere.
            else:
                if sign:
                    return (
                        f"{sign}, so the controller that this fleet replaces is running. "
                        "Scale that controller to zero."
                    )
        return None

    def _running_pod(self, old: Predecessor, namespace: str) -> str | None:
        for pod in self._fleet.kube.list("v1", "Pod", namespace) if old.image else ():
            if _may_run(pod, old.image):
                return f"The pod {namespace}/{pod['metadata']['name']} has a {old.image} image"
        return None

    def _held_lease(self, old: Predecessor, namespace: str) -> str | None:
        """Once the predecessor lets go we hold its Lease, so that it cannot start unnoticed."""
        lease = self._lease(namespace, old.lease, _IDENTITY)
        if lease.hold(create=False) or lease.holder in ("", _IDENTITY):
            return None
        return f"The Lease {namespace}/{old.lease} is held by {lease.holder}"

    def _other_fleet(self) -> str | None:
        """A fleet that watches only some namespaces may share the cluster with others like it."""
        if self._fleet.settings.watch_namespaces:
            return None
        ours = self._fleet.settings.namespace
        lease = self._lease(FLEETS_NAMESPACE, fleet_lease(self._permit), ours)
        try:
            if lease.hold():
                return None
        except Forbidden as error:
            self._warn_once(f"Cannot tell whether another fleet runs the same objects: {error}")
            return None
        return (
            f"The Lease {lease.namespace}/{lease.name} is held by the fleet in the namespace "
            f"{lease.holder}, which runs the same objects. Take the controller out of one fleet's "
            f"CONTROLLERS, or stop the other fleet, and this one acts {_LEASE_SECONDS} s later."
        )

    def _warn_of_leases_elsewhere(self) -> None:
        if not (old := self._predecessor):
            return
        with suppress(KubeError):
            for lease in self._fleet.kube.list(*LEASE, fields=f"metadata.name={old.lease}"):
                namespace = lease["metadata"]["namespace"]
                if namespace not in self._namespaces_of(old) and looks_held(lease):
                    self._warn_once(
                        f"The Lease {namespace}/{old.lease} is ignored. If the controller that "
                        f"this fleet replaces runs there, set PREDECESSOR_NAMESPACES={namespace}."
                    )

    def _namespaces_of(self, old: Predecessor) -> tuple[str, ...]:
        settings = self._fleet.settings
        return settings.predecessors_live_in or tuple(old.namespaces) or (settings.namespace,)

    def _lease(self, namespace: str, name: str, identity: str) -> KubeLease:
        new = KubeLease(self._fleet.kube, namespace, name, identity, _LEASE_SECONDS)
        return self._leases.setdefault((namespace, name), new)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            log.warning("%s", text)


def _may_run(pod: Json, image: str) -> bool:
    """A pod that is terminating counts, since it may be finishing its work."""
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not has_ended and any(image in each["image"] for each in pod["spec"]["containers"])
