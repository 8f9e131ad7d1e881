"""Run a watcher: stand by until its Lease is free, then lead.

Two leaders for a moment are harmless, because adding a key twice is. So a leader that cannot
reach the API server carries on, and steps down only when it sees another holder.
"""

import contextlib
import logging
import secrets
import time
from collections.abc import Mapping

from prometheus_client import REGISTRY
from redis import RedisError

from app import telemetry
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.ownership import claim_database
from app.fleet.routes import read_routes
from app.kube.errors import Forbidden, KubeError, NotFound
from app.kube.lease import WATCHER_LEASE, KubeLease
from app.watcher import metrics
from app.watcher.term import LeaderTerm

log = logging.getLogger(__name__)

LEASE_NAME = WATCHER_LEASE
_EPOCH = "reconfleet.io/epoch"
_RENEWALS_PER_LEASE, _LOOKS_PER_LEASE = 5, 10


class Watcher:
    def __init__(self, fleet: Fleet, definitions: Mapping[Kind, Definition]) -> None:
        self._fleet, self._definitions = fleet, definitions
        identity = f"{fleet.settings.replica}_{secrets.token_hex(4)}"
        namespace, self._seconds = fleet.settings.namespace, fleet.settings.watcher_lease_seconds
        self._lease = KubeLease(fleet.kube, namespace, LEASE_NAME, identity, self._seconds)
        self._term: LeaderTerm | None = None
        self._refused = False
        self._problem: str | None = "The election has not begun."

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
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                self._try_to_lead()
                metrics.leading.labels(LEASE_NAME).set(bool(self._term))
                time.sleep(
                    self._seconds / (_RENEWALS_PER_LEASE if self._term else _LOOKS_PER_LEASE)
                )
        if self._term:
            self._term.end()
        with contextlib.suppress(KubeError):
            self._lease.release()

    def _try_to_lead(self) -> None:
        problem = None
        try:
            if self._lease.hold():
                problem = self._lead()
            elif self._term:
                log.warning("Another watcher leads now", extra={"leader": self._lease.holder})
                self._term.end()
                self._term = None
            elif self._problem:
                log.info("Standing by", extra={"leader": self._lease.holder})
        except (Forbidden, NotFound) as error:
            problem = f"Cannot hold the Lease {self._lease.namespace}/{LEASE_NAME}: {error}"
            if not self._term:
                raise FleetError(f"{problem} Its namespace comes from POD_NAMESPACE.") from None
        except KubeError as error:
            problem = str(error)
            if self._term:
                with contextlib.suppress(RedisError):
                    problem = self._claim_database() or problem
        except RedisError as error:
            problem = self._fleet.store.unreachable(error)
        if problem and problem != self._problem:
            log.warning("%s", problem)
        self._problem = problem

    def _lead(self) -> str | None:
        """Start a term or carry on with it, or else return why the database is not ours."""
        if self._term:
            return self._claim_database()
        self._fleet.store.require_supported()
        if refusal := self._claim_database():
            return refusal
        if _EPOCH not in self._lease.annotations:
            # No watcher has ever added a key, so no worker can hold a lease. Note the epoch
            # before opening it, so that this is never believed twice.
            epoch = current_epoch(self._fleet.store)
            if not self._lease.hold({_EPOCH: epoch.id}):
                return None
            open_epoch(self._fleet.store, epoch)
        log.info("Leading", extra={"kinds": sorted({kind.name for kind in self._definitions})})
        term = LeaderTerm(self._fleet, self._definitions)
        term.start()
        self._term = term
        return None

    def _claim_database(self) -> str | None:
        """Claim the Redis database. If it is another fleet's, stop leading and return why."""
        lease = self._lease
        found = claim_database(
            self._fleet.store,
            lease.uids,
            lease.namespace,
            was_refused=self._refused,
            occupied=_EPOCH not in lease.annotations and self._is_used_by_another_fleet(),
        )
        self._refused = found.uid != lease.uids[-1]
        if self._refused and self._term:
            self._term.end()
            self._term = None
        return found.refusal(lease.namespace) if self._refused else None

    def _is_used_by_another_fleet(self) -> bool:
        """Whether workers of the first release, which makes no claim, run kinds that we lack."""
        routes = read_routes(self._fleet.store)
        replicas = [replica for replica in self._fleet.roster.replicas() if not replica.kinds]
        theirs = routes.keys() - self._definitions.keys()
        return any(r.runs(kind, routes[kind].lane) for kind in theirs for r in replicas)

    def _liveness_problem(self) -> str | None:
        return term.liveness_problem() if (term := self._term) else None

    def _readiness_problem(self) -> str | None:
        return self._problem or (term.problem if (term := self._term) else None)
