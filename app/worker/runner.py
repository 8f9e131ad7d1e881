"""Run keys: claim each, read its object fresh, call its controller, and say how it went."""

import logging
import random
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import orjson
from redis import RedisError

from app.api import Context, Object, Pending, PermanentError, Requeue, Runtime
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.lanes import possible_lanes
from app.api.run import ActiveRun
from app.core.backoff import backoff_seconds
from app.core.errors import FleetError, Interrupted
from app.core.keys import Key, Kind
from app.fleet.queue import Drainer, Lease, Outcome
from app.fleet.survey import Survey
from app.kube.errors import Forbidden, KindNotServed, KubeError, NotFound
from app.telemetry import log_fields
from app.worker import metrics
from app.worker.events import RunEvents
from app.worker.lifecycle import call_controller

log = logging.getLogger(__name__)

_PERMANENT_WAIT_SECONDS = 10 * 3600
_UNSERVED_RETRIES = 9  # Their backoff adds up to about two minutes.
_LINGER_SECONDS = 0.5
"""How long an idle drainer waits for a key. Without it, each lone edit would cost a Celery task."""


class Runner:
    def __init__(self, fleet: Fleet, definitions: Mapping[Kind, Definition]) -> None:
        self._fleet, self._runtime = fleet, Runtime(fleet)
        self._definitions = definitions
        self.deadlines: dict[Lease, float] = {}
        """Of the runs in progress, on the monotonic clock."""
        self.events = RunEvents()
        # Prefetch keeps to the limits already, but miscounts after messages that share a tag.
        self._slots = {
            lane: threading.Semaphore(n) for lane, n in possible_lanes(definitions).items()
        }
        for definition in definitions.values():
            namesakes = {d.lane: d for d in definitions.values() if d.name == definition.name}
            metrics.limit.labels(definition.name).set(
                sum(d.concurrency for d in namesakes.values())
            )
            metrics.active.labels(definition.name)
            metrics.errors.labels(definition.name)
            metrics.leases_lost.labels(definition.name)
            for result in metrics.RESULTS:
                metrics.runs.labels(definition.name, result)

    def drain(self, lane: str) -> None:
        """Run the lane's keys on this thread, until none is left or the replica is stopping."""
        slot, queue, stopping = self._slots.get(lane), self._fleet.queue, self._fleet.stopping
        if slot is None or stopping.is_set() or not slot.acquire(blocking=False):
            return
        try:
            drainer = Drainer(self._fleet.store, lane, _LINGER_SECONDS)
            while lease := drainer.next():
                outcome = self._run_leased(lease)
                if stopping.is_set():
                    self._note_finish(lease, queue.finish(lease, **outcome._asdict()))
                else:
                    self._note_finish(lease, drainer.finish(lease, outcome))
        except RedisError as error:
            log.warning("%s", self._fleet.store.unreachable(error))
        finally:
            slot.release()

    def run(self, key: Key) -> Outcome | None:
        """Run one key out of turn. None means that it is not due, or that someone holds it."""
        if (lease := self._fleet.queue.claim(key)) is None:
            return None
        outcome = self._run_leased(lease)
        self._note_finish(lease, self._fleet.queue.finish(lease, **outcome._asdict()))
        return outcome

    def _run_leased(self, lease: Lease) -> Outcome:
        key, definition = lease.key, self._definitions[lease.key.type]
        name, began = definition.name, time.monotonic()
        metrics.wait_seconds.labels(name).observe(lease.waited_seconds)
        self.events.started(lease)
        with log_fields(controller=name, key=str(key), shard=key.shard):
            self.deadlines[lease] = began + definition.timeout_seconds
            try:
                with (
                    self._fleet.renewer.renewing(lease.hold),
                    metrics.active.labels(name).track_inprogress(),
                ):
                    outcome = self._attempt(definition, lease)
            finally:
                del self.deadlines[lease]
            seconds = time.monotonic() - began
            if outcome.error is None:
                details = {"result": outcome.result, "seconds": round(seconds, 3)}
                log.info("Reconciled", extra=details)
        self.events.ended(lease, outcome, seconds)
        metrics.run_seconds.labels(name).observe(seconds)
        metrics.runs.labels(name, outcome.result).inc()
        if outcome.after_seconds is not None:
            metrics.retries.labels(name).inc()
        if outcome.error is not None:
            metrics.errors.labels(name).inc()
        return outcome

    def _note_finish(self, lease: Lease, was_held: bool) -> None:
        if not was_held:
            name = self._definitions[lease.key.type].name
            metrics.leases_lost.labels(name).inc()
            details = {"controller": name, "key": str(lease.key)}
            log.warning(
                "The lease was lost during the run, so the key will run again", extra=details
            )

    def _attempt(self, definition: Definition, lease: Lease) -> Outcome:
        if not (definition.job or self._fleet.settings.covers(lease.key.namespace)):
            return Outcome()
        scope = definition.plugin.name if definition.plugin else "store"
        run = ActiveRun(self._runtime, lease, scope, self.deadlines[lease])
        outcome = self._outcome(definition, run)
        if not definition.snapshot_if:
            return outcome
        return outcome._replace(seen=run.subject.metadata.get("resourceVersion", "none"))

    def _outcome(self, definition: Definition, run: ActiveRun) -> Outcome:
        lease, context, gone = run.lease, None, False
        try:
            if lease.snapshot and definition.snapshot_if:
                snapshot = orjson.loads(lease.snapshot)
                subject, run.dependencies = Object(snapshot["object"]), snapshot["dependencies"]
            else:
                subject = self._read(definition, lease)
            gone = not (subject or definition.job)
            if gone:
                self._withdraw_approval_requests(lease)
            context = Context(run, subject)
            result = call_controller(definition, run, context)
            if not isinstance(result, Requeue | None):
                raise TypeError(
                    f"A reconciler returns None or Requeue, not {type(result).__name__}."
                )
            return Outcome(result.after if result else None, stalled=None if gone else run.stalled)
        except Pending as pending:
            log.info("Waiting: %s", pending)
            return Outcome(pending.requeue.after, stalled=run.stalled)
        except BaseException as error:  # Even a stray sys.exit() must only fail its own key.
            if isinstance(error, NotFound) and self._is_gone(definition, lease):
                return Outcome()
            failure = _failure(definition, run, context, error)
            if gone or (context is None and isinstance(error, KindNotServed)):
                return failure._replace(stalled=None, gone=True)
            return failure

    def _withdraw_approval_requests(self, lease: Lease) -> None:
        """Withdraw the approval requests of a key whose object has gone.

        Only a stalled key can have any, unless Redis has lost that mark.
        """
        if lease.verify or Survey(self._fleet.store).why_stalled(lease.key):
            with suppress(Forbidden):  # Then none can have been made.
                self._fleet.approvals.ask(lease.key, "", [])

    def _read(self, definition: Definition, lease: Lease) -> Object:
        """Return the key's object, which is empty for a job or if it does not exist."""
        if definition.job:
            return Object()
        key = lease.key
        try:
            found = self._fleet.kube.get(definition.api_version, key.kind, key.namespace, key.name)
        except KindNotServed:
            # Objects go with their CRD, but an API server that is starting may deny a kind too.
            if lease.absences < _UNSERVED_RETRIES:
                raise
            return Object()
        return Object(found or {})

    def _is_gone(self, definition: Definition, lease: Lease) -> bool:
        with suppress(FleetError):
            return not definition.job and not self._read(definition, lease)
        return False


def _failure(
    definition: Definition, run: ActiveRun, context: Context | None, error: BaseException
) -> Outcome:
    expected = isinstance(error, FleetError | PermanentError | Interrupted | RedisError)
    message = str(error) if expected else f"{type(error).__name__}: {error}"
    stalled = run.stalled
    if isinstance(error, PermanentError):
        stalled = stalled or message
        metrics.terminal_errors.labels(definition.name).inc()
        wait: float = _PERMANENT_WAIT_SECONDS
    else:
        wait = backoff_seconds(
            run.lease.failures + 1, definition.backoff_cap_seconds, random.random()
        )
    if isinstance(error, KubeError):
        wait = max(wait, error.retry_after_seconds)
    details = {"error": message, "retry_seconds": round(wait, 2)}
    log.error("Reconciler error", extra=details, exc_info=None if expected else error)
    if context and run.subject and not _has_event(run, message, error.__cause__):
        with suppress(Interrupted):
            context.event("ReconcileError", message, warning=True)
    return Outcome(wait, message, stalled)


def _has_event(run: ActiveRun, message: str, cause: BaseException | None) -> bool:
    """Whether the run has recorded a Warning that holds the error's text, or is its cause's."""
    is_cause_recorded = cause is not None and str(cause) in run.warnings
    return is_cause_recorded or any(message in warning for warning in run.warnings)
