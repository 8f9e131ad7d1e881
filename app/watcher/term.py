"""Do the leader's work while it leads: deliver the keys to run, and note how far it got."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from prometheus_client.core import Metric
from redis import RedisError

from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.lanes import placements_of
from app.core.keys import Key, Kind
from app.core.priority import Priority
from app.core.threads import keep_running
from app.fleet.catalog import publish_objects
from app.fleet.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from app.fleet.epoch import Epoch, current_epoch
from app.fleet.placement import publish_placements, read_placements
from app.fleet.queue import RunRequest
from app.fleet.survey import Survey
from app.kube.errors import KubeError
from app.watcher import metrics
from app.watcher.outbox import Outbox
from app.watcher.permits import PermitKeeper
from app.watcher.resync import Rounds, periods
from app.watcher.watches import Watches

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.5
_CATALOG_KEYS_A_SECOND = 2000
"""Spaces out the writes of a large catalog, which is written whole."""


class LeaderTerm:
    def __init__(
        self, fleet: Fleet, definitions: Mapping[Kind, Definition], fingerprint: str
    ) -> None:
        self.problem: str | None = "The first lists have not ended."
        self._fleet, self._definitions, self._fingerprint = fleet, definitions, fingerprint
        self._placements = placements_of(definitions)
        self._outbox, self._ended = Outbox(), threading.Event()
        last = read_checkpoint(fleet.store)
        if not last or (last.epoch, last.fingerprint) != (
            current_epoch(fleet.store).id,
            fingerprint,
        ):
            last = Checkpoint("", fingerprint, {})
        self._epoch = last.epoch
        """The epoch that has been given every key, if there is one."""
        self._watches = Watches(fleet, definitions, self._outbox, last.versions)
        self._catalog, self._catalog_due = ("", 0), 0.0
        self._rounds = {kind: Rounds(partial(self._watches.keys, kind)) for kind in definitions}
        self._keepers = [
            PermitKeeper(fleet, definition, partial(self._verify_keys_of, permit))
            for permit, definition in {d.permit: d for d in definitions.values()}.items()
            if permit
        ]

    def start(self) -> None:
        self._watches.start()
        for keeper in self._keepers:
            keep_running("permit", partial(keeper.keep, self._ended))
        keep_running("outbox", self._deliver)

    def end(self) -> None:
        self._ended.set()
        self._watches.stop()

    def liveness_problem(self) -> str | None:
        silent = self._watches.silent()
        return f"The watch on {', '.join(silent)} has gone silent." if silent else None

    def failing_watches(self) -> dict[str, bool]:
        return self._watches.failing()

    def gauges(self) -> list[Metric]:
        return self._watches.gauges()

    def _deliver(self) -> None:
        for keeper in self._keepers:
            keeper.reviewed.wait()  # A key that comes before its permit is set aside for a while.
        is_restart = self._watches.settled.is_set()  # After an error, which may have lost keys.
        if self._watches.settle() and self._epoch and not is_restart:
            log.info("Resuming", extra={"epoch": self._epoch})
            jobs = (kind for kind, definition in self._definitions.items() if definition.job)
            self._add((key for kind in jobs for key in self._watches.keys(kind)), verify=False)
        else:
            self._epoch = ""
        reviewed_at, is_saved = time.monotonic() - _REVIEW_SECONDS, False
        while not self._ended.is_set():
            batch = []
            try:
                if (seconds := time.monotonic() - reviewed_at) >= _REVIEW_SECONDS:
                    self._follow_epoch()
                    self._publish_catalog()
                    self._resync(min(seconds, 10 * _REVIEW_SECONDS))
                    reviewed_at, is_saved = time.monotonic(), False
                is_saved = is_saved or self._save_checkpoint()
                batch = self._outbox.take(_REVIEW_SECONDS)
                self._fleet.queue.add_all(batch)
                for request in batch:
                    metrics.adds.labels(request.key.kind.lower()).inc()
                self.problem = None
            except RedisError as error:
                self._outbox.put(request._replace(snapshot=None) for request in batch)
                problem = self._fleet.store.unreachable(error)
                if problem != self.problem:
                    log.warning("%s Keys are held until it is back.", problem)
                self.problem = problem
                self._ended.wait(_REVIEW_SECONDS)

    def _save_checkpoint(self) -> bool:
        # The versions come first: a watch moves on only after it has put its keys in the outbox.
        versions = self._watches.versions()
        if not self._outbox.is_empty():
            return False
        save_checkpoint(self._fleet.store, Checkpoint(self._epoch, self._fingerprint, versions))
        return True

    def _follow_epoch(self) -> None:
        epoch, published = current_epoch(self._fleet.store), read_placements(self._fleet.store)
        if epoch.id == self._epoch and published == self._placements:
            return
        if epoch.id == self._epoch:
            log.warning("Another watcher changed the placements. Does it share our REDIS_URL?")
        if dropped := sorted(kind.label for kind in published.keys() - self._placements.keys()):
            log.warning("CONTROLLERS lacks %s, whose keys are dropped", ", ".join(dropped))
        self._add_every_key(epoch)

    def _add_every_key(self, epoch: Epoch) -> None:
        self._epoch = ""
        publish_placements(self._fleet.store, self._placements)
        # An object that was deleted while no watcher led must run once, to lose its mark.
        self._add(Survey(self._fleet.store).stalled(), verify=False)
        keys = [key for kind in self._definitions for key in self._watches.keys(kind)]
        self._add(keys, verify=True)
        with suppress(KubeError):  # And to lose its approval requests.
            approvals = self._fleet.approvals.with_client(self._fleet.kube.with_timeout(2))
            asking = {request.key for request in approvals.requests()}
            self._add((key for key in asking if key.type in self._definitions), verify=True)
        self._epoch = epoch.id
        details = {"epoch": epoch.id, "keys": len(keys), "wait_seconds": epoch.closed_seconds}
        log.info("Adding every key", extra=details)

    def _publish_catalog(self) -> None:
        current = self._epoch, self._watches.turnover()
        if current != self._catalog and time.monotonic() >= self._catalog_due:
            keys = [key for kind in self._definitions for key in self._watches.keys(kind)]
            publish_objects(self._fleet.store, keys)
            self._catalog = current
            self._catalog_due = time.monotonic() + len(keys) / _CATALOG_KEYS_A_SECOND

    def _resync(self, seconds: float) -> None:
        calls, rate = self._watches.resync_calls(), self._fleet.limiter.rate
        for kind, period in periods(self._definitions, calls, rate).items():
            keys = min(1, seconds / period) * self._watches.count(kind)
            self._add(list(self._rounds[kind].advance(keys)), verify=True)

    def _verify_keys_of(self, permit: str) -> None:
        for kind, definition in self._definitions.items():
            if definition.permit == permit:
                self._add(self._watches.keys(kind), verify=True)

    def _add(self, keys: Iterable[Key], *, verify: bool) -> None:
        self._outbox.put([RunRequest(key, Priority.ROUTINE, verify) for key in keys])
