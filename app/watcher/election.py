"""Run a watcher: stand by until its Lease is free, then lead.

Two leaders for a moment are harmless, because adding a key twice is. So a leader that cannot
reach the API server carries on, and steps down only when it sees another holder.
"""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Mapping

from prometheus_client import REGISTRY
from redis import RedisError

from app import telemetry
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Kind
from app.core.threads import keep_running
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.ownership import take_database
from app.kube.errors import Forbidden, KubeError, NotFound
from app.kube.lease import WATCHER_LEASE, KubeLease
from app.watcher import metrics
from app.watcher.fingerprint import fingerprint
from app.watcher.term import LeaderTerm

log = logging.getLogger(__name__)

_EPOCH = "reconfleet.io/epoch"
_RENEWALS_PER_LEASE, _LOOKS_PER_LEASE = 5, 10


class Watcher:
    def __init__(self, fleet: Fleet, definitions: Mapping[Kind, Definition]) -> None:
        self._fleet, self._definitions = fleet, definitions
        self._fingerprint = fingerprint()
        identity = f"{fleet.settings.replica}_{secrets.token_hex(4)}"
        namespace, self._seconds = fleet.settings.namespace, fleet.settings.watcher_lease_seconds
        self._lease = KubeLease(fleet.kube, namespace, WATCHER_LEASE, identity, self._seconds)
        self._elected, self._refused = False, False
        self._voted = threading.Event()
        """Set after each look at the Lease."""
        self._term: LeaderTerm | None = None
        self._problems: dict[str, str | None] = {"lease": "The election has not begun."}

    def run(self) -> None:
        """Run until KeyboardInterrupt, then hand the Lease over."""
        with contextlib.suppress(RedisError):
            self._fleet.store.require_supported()
        REGISTRY.register(
            metrics.QueueCollector(self._fleet, self._definitions, lambda: self._term)
        )
        telemetry.serve(
            self._fleet.settings, alive=self._liveness_problem, ready=self._readiness_problem
        )
        # Only that thread calls Redis, so that a stall there does not cost the Lease.
        keep_running("term", self._follow_election)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                self._note("lease", self._vote())
                self._voted.set()
                pace = _RENEWALS_PER_LEASE if self._elected else _LOOKS_PER_LEASE
                time.sleep(self._seconds / pace)
        self._elected = False
        self._end_term()
        with contextlib.suppress(KubeError):
            self._lease.release()

    def _vote(self) -> str | None:
        """Take or renew the Lease if that is allowed, and return what went wrong."""
        try:
            elected = self._lease.hold()
        except (Forbidden, NotFound) as error:
            problem = f"Cannot hold the Lease {self._lease.namespace}/{WATCHER_LEASE}: {error}"
            if not self._elected:
                raise FleetError(f"{problem} Its namespace comes from POD_NAMESPACE.") from None
            return problem
        except KubeError as error:
            return str(error)
        if elected and not self._elected:
            self._problems["redis"] = "The term has not begun."
        elif self._elected and not elected:
            log.warning("Another watcher leads now", extra={"leader": self._lease.holder})
        elif not elected and self._problems["lease"]:
            log.info("Standing by", extra={"leader": self._lease.holder})
        self._elected = elected
        return None

    def _follow_election(self) -> None:
        while True:
            self._voted.wait(self._seconds / _RENEWALS_PER_LEASE)
            self._voted.clear()
            problem = None
            try:
                problem = self._lead() if self._elected else None
            except RedisError as error:
                problem = self._fleet.store.unreachable(error)
            except FleetError as error:
                problem = str(error)
            if self._refused or not self._elected:
                self._end_term()
            self._note("redis", problem)
            metrics.leading.labels(WATCHER_LEASE).set(bool(self._term))

    def _lead(self) -> str | None:
        """Start a term or carry on with it, or else return why the database is not ours."""
        store, lease = self._fleet.store, self._lease
        if not self._term:
            store.require_supported()
        found = take_database(store, lease.uids, lease.namespace, was_refused=self._refused)
        self._refused = found.uid not in lease.uids
        if self._refused:
            return found.refusal(lease.namespace)
        if self._term:
            return None
        if _EPOCH not in lease.annotations:
            # No watcher has ever added a key, so no worker can hold a lease. Note the epoch
            # before opening it, so that this is never believed twice.
            epoch = current_epoch(store)
            if not lease.hold({_EPOCH: epoch.id}):
                return None
            open_epoch(store, epoch)
        term = LeaderTerm(self._fleet, self._definitions, self._fingerprint)
        log.info("Leading", extra={"kinds": sorted({kind.name for kind in self._definitions})})
        term.start()
        self._term = term
        return None

    def _end_term(self) -> None:
        term, self._term = self._term, None
        if term:
            term.end()

    def _note(self, part: str, problem: str | None) -> None:
        if problem and problem != self._problems.get(part):
            log.warning("%s", problem)
        self._problems[part] = problem

    def _liveness_problem(self) -> str | None:
        return term.liveness_problem() if (term := self._term) else None

    def _readiness_problem(self) -> str | None:
        problem = self._problems["lease"] or self._problems.get("redis")
        return problem or (term.problem if (term := self._term) else None)
