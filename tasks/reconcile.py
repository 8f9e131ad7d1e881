"""The one Celery task. Its message carries a key and nothing else."""

from typing import Any

from app.core.keys import Key
from app.fleet.broker import TASK
from app.worker.runner import Runner


class ReconcileFailed(Exception):
    """Marks the task as failed in Flower. The work queue has already scheduled the retry."""


def register(celery: Any, runner: Runner) -> None:
    def reconcile(key: str) -> str:
        outcome = runner.run(Key.parse(key))
        if outcome is None:
            return "skipped"
        if outcome.error is not None:
            raise ReconcileFailed(outcome.error)
        return outcome.result

    celery.task(reconcile, name=TASK, throws=(ReconcileFailed,))
