"""Keep the fleet from acting beside a controller that it replaces.

While the old controller holds its Lease, our keys wait. Once it lets go we hold that Lease, so
that it cannot start again unnoticed. Its namespace is unknown, so the Lease is found by name.
"""

import logging
import threading
from collections.abc import Collection

from redis import RedisError

from app.api.fleet import Fleet
from app.fleet.permits import grant_permit, refuse_permit
from app.kube.errors import Forbidden, KubeError
from app.kube.lease import LEASE, KubeLease

log = logging.getLogger(__name__)

# One identity for all watchers, so that a failover is no gap. The permit ends first, so the
# workers have stopped before the old controller may start.
_IDENTITY = "reconfleet"
_LEASE_SECONDS, _PERMIT_SECONDS = 60, 40
_EVERY_SECONDS = 2


class ReplacedControllers:
    def __init__(self, fleet: Fleet, names: Collection[str]) -> None:
        self._fleet = fleet
        self._reasons: dict[str, str | None] = dict.fromkeys(names)
        self._leases: dict[tuple[str, str], KubeLease] = {}

    def keep(self, stopped: threading.Event) -> None:
        while self._reasons and not stopped.is_set():
            for name in self._reasons:
                try:
                    self._review(name)
                except (KubeError, RedisError) as error:
                    log.debug("Cannot review the Lease %s: %s", name, error)
            stopped.wait(_EVERY_SECONDS)

    def _review(self, name: str) -> None:
        try:
            reason = self._obstacle(name)
        except Forbidden as error:
            reason = f"Cannot tell whether an older controller holds the Lease {name}: {error}"
        if reason and reason != self._reasons[name]:
            log.warning("Not acting. %s", reason)
        elif self._reasons[name] and not reason:
            log.info("The fleet now holds the Lease %s, and acts", name)
        self._reasons[name] = reason
        if reason:
            refuse_permit(self._fleet.store, name, reason)
        else:
            grant_permit(self._fleet.store, name, _PERMIT_SECONDS)

    def _obstacle(self, name: str) -> str | None:
        kube, reason = self._fleet.kube, None
        for found in kube.list(*LEASE, fields=f"metadata.name={name}"):
            where = (found["metadata"]["namespace"], name)
            if where not in self._leases:
                self._leases[where] = KubeLease(kube, *where, _IDENTITY, _LEASE_SECONDS)
            lease = self._leases[where]
            if not lease.hold() and lease.holder != _IDENTITY:
                reason = (
                    f"The Lease {'/'.join(where)} is held by {lease.holder}, so the controller "
                    "that this fleet replaces is running. Scale that controller to zero."
                )
        return reason
