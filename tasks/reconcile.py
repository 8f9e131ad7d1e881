"""The one Celery task. Its message wakes a replica, which then runs a lane's keys in order."""

from typing import Any

from app.fleet.broker import TASK
from app.worker.runner import Runner


def register(celery: Any, runner: Runner) -> None:
    def reconcile(lane: str) -> None:
        runner.drain(lane)

    # Flower is told of each run, and not of the task that drains them.
    celery.task(reconcile, name=TASK, send_events=False)
