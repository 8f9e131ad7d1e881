"""The Celery application that `celery -A app worker` and `reconfleet worker` both run."""

from typing import Any

from app.api.fleet import Fleet
from app.api.loading import load_controllers
from app.core.errors import FleetError
from app.fleet.broker import make_celery
from app.settings import Settings
from app.telemetry import set_up_logging
from app.worker.replica import ReplicaWorker
from tasks.reconcile import register


def _build() -> Any:
    settings = Settings.load()
    set_up_logging(settings)
    definitions = load_controllers(settings.controllers)
    celery = make_celery(settings)
    replica = ReplicaWorker(celery, Fleet(settings), definitions)
    register(celery, replica.runner)
    return celery


try:
    app = _build()
except FleetError as error:
    raise SystemExit(str(error)) from None  # Celery would print a traceback for an Exception.
