"""Adapt Celery and kombu where they have no public way. No other module uses their private parts.

tests/unit/engine/test_celery_internals.py names the versions that this holds for. The format of a
message, which `app/fleet/lua/wakeups.lua` writes, depends on those versions too.

Most of this gives each lane its own limit inside one worker. Prefetch is counted per broker channel
and acknowledgements are late, so a channel's prefetch is its lane's limit. A full lane asks Redis
for nothing, which leaves its messages there for whoever owns the shard next. Only the event loop's
thread may touch kombu.
"""

import contextlib
import gc
import logging
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from queue import Empty
from typing import Any

import kombu
from celery import bootsteps, concurrency
from celery.utils.nodenames import default_nodename
from celery.worker import state
from kombu.transport import virtual

from app.core.sharding import queue_name
from app.worker.events import RunEvents
from app.worker.lanes import Assignment

log = logging.getLogger(__name__)

_SYNC_SECONDS = 0.2
_RECONNECT_SECONDS = 1
_BUFFERED_EVENTS = 3000


def configure_worker(worker: Any, replica: str) -> None:
    """Name the worker after the replica, drop its banner, and keep passwords out of its stats."""
    worker.quiet = True
    worker.stats = partial(_without_secrets, worker.stats)
    if worker.hostname == default_nodename(None):
        worker.hostname = f"celery@{replica}"


def is_threads_pool(pool: object) -> bool:
    """Whether the value of `--pool`, which is a name, a class or None, means threads."""
    find = concurrency.get_implementation
    return find(pool or "threads") is find("threads")


def disable_mingle_and_gossip(sender: Any, **_: object) -> None:
    """Turn off Celery's discovery of other workers. Replicas use the roster instead."""
    sender.options.update(without_mingle=True, without_gossip=True)


def deselect_queues(celery: Any) -> None:
    """Leave Celery's own consumer no queues, because it would ignore the lanes' limits."""
    queues = celery.amqp.queues
    queues.deselect(list(queues))


def _without_secrets(stats: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return the stats, which Flower shows, without the options that hold Sentinel's password."""
    found = stats()
    found.get("broker", {}).pop("transport_options", None)
    return found


class _LaneConsumer:
    """Consumes one lane's shards, on a broker channel of its own."""

    def __init__(self, name: str, parent: Any) -> None:
        self._name = name
        self._queues = parent.app.amqp.queues
        self._shards: frozenset[int] = frozenset()
        self._slots = 0
        self._channel = parent.connection.channel()
        # Otherwise losing the connection would requeue the messages of running tasks.
        self._channel.do_restore = False
        errors = {*parent.connection.connection_errors, *parent.connection.channel_errors}
        self._errors = tuple(errors - {KeyError})  # Here that is a message with a part missing.
        self._pop, self._handle = self._channel.handlers["BRPOP"], parent.create_task_handler()
        self._channel.handlers["BRPOP"] = self._pop_or_drop
        self._consumer = kombu.Consumer(
            self._channel,
            queues=[],
            auto_declare=False,
            accept=["json"],
            on_decode_error=parent.on_decode_error,
            on_message=self._handle_or_drop,
        )

    def sync(self, shards: frozenset[int], slots: int) -> None:
        if slots <= 0:
            shards = frozenset()  # A prefetch of 0 would mean no limit at all.
        elif slots != self._slots:
            self._consumer.qos(prefetch_count=slots)
            self._slots = slots
        for shard in self._shards - shards:
            self._consumer.cancel_by_queue(queue_name(self._name, shard))
        if added := shards - self._shards:
            for shard in added:
                self._consumer.add_queue(self._queues[queue_name(self._name, shard)])
            self._consumer.consume()
        self._shards = shards

    def _pop_or_drop(self) -> None:
        """Read BRPOP's answer. Drop an entry that is not a message, or it would end the worker."""
        try:
            self._pop()
        except (Empty, *self._errors):
            raise
        except Exception as error:
            log.warning("Dropped an entry of the lane %s that is no message: %r", self._name, error)

    def _handle_or_drop(self, message: Any) -> None:
        try:
            self._handle(message)
        except Exception:
            if not message.acknowledged:
                message.ack()  # Or it would keep its slot for ever.
            raise

    def close(self) -> None:
        """Close the channel. That ends an outstanding BRPOP, which would take one more message."""
        with contextlib.suppress(Exception):  # The connection may be gone already.
            self._consumer.cancel()
        for _ in range(2):  # If that BRPOP's answer cannot be read, the first try gets no further.
            with contextlib.suppress(Exception):
                self._channel.close()


class _QoS(virtual.QoS):  # type: ignore[misc]
    """Cancels kombu's exit hook, which would keep a broken channel and its sockets for ever."""

    def __init__(self, channel: Any) -> None:
        super().__init__(channel)
        self._on_collect.cancel()


def lanes_step(assignment: Assignment, run_events: RunEvents) -> type:
    """Return the consumer bootstep that runs the lanes."""
    virtual.QoS = _QoS  # Which a Redis channel takes when it does not emulate acknowledgements.

    class Lanes(bootsteps.StartStopStep):  # type: ignore[misc]
        requires = ("celery.worker.consumer.tasks:Tasks", "celery.worker.consumer.events:Events")

        def __init__(self, parent: Any, **options: Any) -> None:
            super().__init__(parent, **options)
            parent.ensure_connected = _connect_every_second
            self._lanes: dict[str, _LaneConsumer] = {}
            self._running_at_start: set[Any] = set()
            self._timer: Any = None
            self._events: Any = None
            self._poller: Any = None

        def start(self, parent: Any) -> None:
            gc.collect()  # A lost connection leaves nearly 1 MB in cycles.
            # After a reconnect the channels are new, and know nothing of tasks that still run.
            self._running_at_start = set(state.active_requests)
            self._poller = parent.connection.transport.cycle
            self._lanes = {name: _LaneConsumer(name, parent) for name in assignment.limits}
            # Sending each of Flower's events alone would cost more than a trivial reconcile.
            self._events = run_events.dispatcher = parent.event_dispatcher
            self._events.on_send_buffered, self._events.buffer_limit = None, _BUFFERED_EVENTS
            self._sync()
            self._timer = parent.timer.call_repeatedly(_SYNC_SECONDS, self._sync)

        def stop(self, parent: Any) -> None:
            if self._timer:
                self._timer.cancel()
            lanes, self._lanes = self._lanes, {}
            for lane in lanes.values():
                lane.close()
            if self._poller:
                _cancel_callbacks(self._poller, parent.hub)

        def shutdown(self, parent: Any) -> None:
            self.stop(parent)
            if self._events:
                self._events.flush()

        def _sync(self) -> None:
            self._running_at_start = {
                task for task in self._running_at_start if task in state.active_requests
            }
            busy = Counter(_lane_of(task) for task in self._running_at_start)
            wanted = assignment.wanted
            for name, lane in self._lanes.items():
                lane.sync(wanted.get(name, frozenset()), assignment.limits[name] - busy[name])
            self._events.flush()
            assignment.confirm(wanted)

    return Lanes


def _cancel_callbacks(poller: Any, hub: Any) -> None:
    """Cancel a lost connection's callbacks, which would keep running and keep its channels."""
    hub.on_tick -= {tick for tick in hub.on_tick if tick.__name__ == "on_poll_start"}
    for name, timer in vars(poller).items():
        if name.endswith("_tref") and timer:
            timer.cancel()


def _connect_every_second(connection: Any) -> Any:
    """Try to connect until Redis answers. Celery's own pause between attempts grows to 30 s."""
    warn_once = cache(partial(log.warning, "Cannot consume from Redis, and will keep trying: %s"))
    return connection.ensure_connection(
        lambda error, _: warn_once(str(error)),
        interval_start=_RECONNECT_SECONDS,
        interval_step=0,
        callback=state.maybe_shutdown,
    )


def _lane_of(task: Any) -> str:
    return str(task.delivery_info.get("routing_key", "")).rpartition(".")[0]
