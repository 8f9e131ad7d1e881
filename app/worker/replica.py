"""Turn a Celery worker into a replica of the fleet."""

import gc
import logging
import os
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from celery import signals
from kombu import Queue
from redis import RedisError

from app import telemetry
from app.api import Runtime
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.lanes import lane_limits, possible_lanes
from app.api.loading import plugins_of
from app.core.errors import FleetError
from app.core.keys import SHARDS, Kind
from app.core.sharding import queue_name
from app.core.threads import keep_running
from app.worker import celery_internals
from app.worker.lanes import Assignment
from app.worker.membership import Membership
from app.worker.ownership_check import OwnershipCheck
from app.worker.replicaset import DeploymentPods
from app.worker.runner import Runner

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.2
_STUCK_SECONDS = 60
_OVERDUE_SECONDS = 300
_EXIT_SECONDS = 10


def declare_queues(celery: Any, lanes: list[str]) -> None:
    names = [queue_name(lane, shard) for lane in lanes for shard in range(SHARDS)]
    celery.conf.task_queues = [Queue(name, routing_key=name) for name in names]
    celery.conf.task_default_queue = names[0]


class ReplicaWorker:
    def __init__(self, celery: Any, fleet: Fleet, definitions: Mapping[Kind, Definition]) -> None:
        self.runner = Runner(fleet, definitions)
        self._celery, self._fleet, self._definitions = celery, fleet, definitions
        self._assignment = Assignment(possible_lanes(definitions))
        self._threads = sum(lane_limits(definitions).values())
        self._redis_seen_away = 0.0
        declare_queues(celery, list(self._assignment.limits))
        celery.conf.worker_concurrency = self._threads
        celery.steps["consumer"].add(
            celery_internals.lanes_step(self._assignment, self.runner.events)
        )
        signals.setup_logging.connect(self._set_up_logging, weak=False)
        signals.celeryd_init.connect(self._prepare, weak=False)
        signals.worker_init.connect(celery_internals.disable_mingle_and_gossip, weak=False)
        signals.celeryd_after_setup.connect(self._deselect_queues, weak=False)
        signals.worker_shutting_down.connect(self._stop, weak=False)

    def _set_up_logging(self, **_: object) -> None:
        """Do nothing. Because the signal has a receiver, Celery installs no handlers of its own."""

    def _prepare(self, instance: Any, options: dict[str, Any], **_: object) -> None:
        celery_internals.configure_worker(instance, self._fleet.settings.replica)
        try:
            self._refuse_overrides(options)
            self._start()
        except FleetError as error:
            raise SystemExit(str(error)) from None  # Celery would log an Exception and go on.

    def _refuse_overrides(self, options: dict[str, Any]) -> None:
        if options.get("queues") or options.get("exclude_queues"):
            raise FleetError("A replica chooses its own queues from the roster. Drop -Q and -X.")
        if (options.get("concurrency") or self._threads) < self._threads:
            raise FleetError(
                f"The lanes' limits add up to {self._threads} threads. Drop -c, and set "
                "each controller's own limit instead, such as its ..._MAX_CONCURRENT_RECONCILES."
            )
        if not celery_internals.is_threads_pool(options.get("pool")) or options.get("autoscale"):
            raise FleetError("A replica needs Celery's threads pool. Drop -P and --autoscale.")

    def _start(self) -> None:
        fleet, settings = self._fleet, self._fleet.settings
        kube = fleet.kube
        try:
            fleet.store.require_supported()
            fleet.store.require_channels()
        except RedisError as error:
            log.warning("%s Waiting for it.", fleet.store.unreachable(error))
        siblings = None
        if settings.pod_name:
            siblings = DeploymentPods(kube, settings.namespace, settings.pod_name)
            siblings.start()
        ownership = OwnershipCheck(fleet)
        ownership.review()
        membership = Membership(fleet, self._definitions, self._assignment, siblings, ownership)
        telemetry.serve(settings, alive=self._liveness_problem, ready=lambda: membership.problem)
        for plugin in plugins_of(self._definitions):
            for start in plugin.starts:
                start(Runtime(fleet))
        gc.freeze()  # Or each full collection walks the SDKs' models, and every run waits for it.
        gc.set_threshold(10_000)  # Most of a run's objects are then freed before any walk.
        for name, limit in {d.name: d.concurrency for d in self._definitions.values()}.items():
            log.info("Starting workers", extra={"controller": name, "worker count": limit})
        self._membership = keep_running("roster", membership.keep)
        keep_running("ownership", ownership.keep)
        keep_running("timer", self._tick)
        keep_running("exit", self._exit_once_idle)
        fleet.keep_renewal_connection_open()

    def _deselect_queues(self, **_: object) -> None:
        celery_internals.deselect_queues(self._celery)

    def _stop(self, **_: object) -> None:
        log.info("Stopping", extra={"running": len(self.runner.deadlines)})
        self._fleet.stopping.set()
        self._membership.join(1)

    def _exit_once_idle(self) -> None:
        """End a stopping worker whose runs are over. Celery's own shutdown can wait for Redis."""
        self._fleet.stopping.wait()
        busy_at = time.monotonic()
        while time.monotonic() - busy_at < _EXIT_SECONDS:
            time.sleep(_TICK_SECONDS)
            if self.runner.deadlines:
                busy_at = time.monotonic()
        log.warning("No run is left, and Celery has not stopped. Exiting without it")
        os._exit(0)

    def _tick(self) -> None:
        while not self._fleet.stopping.wait(_TICK_SECONDS):
            try:
                self._fleet.queue.tick(self._free_lanes())
            except RedisError:
                self._redis_seen_away = time.monotonic()  # The roster's thread logs it.

    def _free_lanes(self) -> list[str]:
        lanes, limits = self._assignment.lanes, self._assignment.limits
        running = Counter(lanes.get(lease.key.type) for lease in list(self.runner.deadlines))
        return [lane for lane in self._assignment.wanted if running[lane] < limits[lane]]

    def _liveness_problem(self) -> str | None:
        """Return a problem that needs a restart. An outage of Redis or a drain does not."""
        now = time.monotonic()
        for lease, deadline in list(self.runner.deadlines.items()):
            if now > deadline + _OVERDUE_SECONDS:
                return f"The run of {lease.key.label} is stuck, long past its timeout."
        synced_at = self._assignment.synced_at
        if synced_at is None or self._fleet.stopping.is_set():
            return None
        if now - max(synced_at, self._redis_seen_away) > _STUCK_SECONDS:
            return "The consumer has stopped taking messages, although Redis answers."
        return None
