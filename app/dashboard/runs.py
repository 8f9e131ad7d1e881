"""Keep Flower's tasks true and bounded, given that each is one run and is named for its object."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, NamedTuple

from celery import states
from flower.events import PrometheusMetrics

from app.core.keys import Key

_SHOWN = 10
_EVENT_SECONDS = 5
"""Longer than a run's last event takes to arrive."""


class Task(NamedTuple):
    id: str
    state: str
    started: datetime
    worker: str


class MetricsByKind(PrometheusMetrics):  # type: ignore[misc]
    """Labels a run with its kind. With its object's name, the metrics would grow for ever."""

    def observe_task(self, worker: str, event: dict[str, Any], task: Any) -> None:
        kind = (task.name or "").partition(" ")[0]
        times = SimpleNamespace(eta=task.eta, received=task.received, started=task.started)
        super().observe_task(worker, event | {"name": kind or "unknown"}, times)


def tasks_of(state: Any, key: Key) -> list[Task]:
    """Return the key's last runs, the newest first. Kinds of one name differ in the arguments."""
    named = state.tasks_by_type.get(key.label, ())
    own = [task for task in named if task.args == f"['{key}']" and task.received]
    return [
        Task(task.uuid, task.state, datetime.fromtimestamp(task.received, UTC), task.hostname)
        for task in sorted(own, key=lambda task: -task.received)[:_SHOWN]
    ]


class Sweeper:
    """Ends the tasks of killed workers, which send no last event."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._unleased_since: dict[str, float] = {}

    def sweep(self, leases: Collection[str | None]) -> None:
        """`leases` are the tokens of the runs in progress, which are also their tasks' ids."""
        state, now = self._state, time.monotonic()
        unleased = [
            task
            for task in state.tasks.values()
            if task.state == states.STARTED and task.uuid not in leases
        ]
        self._unleased_since = {t.uuid: self._unleased_since.get(t.uuid, now) for t in unleased}
        for task in unleased:
            if now - self._unleased_since[task.uuid] > _EVENT_SECONDS:
                why = "LeaseLost('Its worker died or lost Redis. The key runs again.')"
                task.event("failed", time.time(), time.time(), {"exception": why})
                state.search_engine.upsert(task)
        # Celery keeps each name after the last task of that name has been dropped.
        for name in [name for name, tasks in state.tasks_by_type.items() if not tasks]:
            del state.tasks_by_type[name]
            state._seen_types.discard(name)
