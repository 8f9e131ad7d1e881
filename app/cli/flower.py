"""Run Flower. It loads no controller, so it needs no setting but REDIS_URL."""

import contextlib
import errno
import threading
import time
from typing import Any

from redis import RedisError

from app.core.errors import FleetError
from app.fleet.broker import make_celery
from app.fleet.routes import read_routes
from app.fleet.store import RedisStore
from app.settings import Settings
from app.worker.replica import declare_queues

_KEPT_TASKS = 10_000
_FOLLOW_SECONDS = 2


def run_flower(address: str, port: int) -> None:
    settings = Settings.load()
    celery = make_celery(settings)
    threading.Thread(target=_follow_lanes, args=[celery, RedisStore(settings)], daemon=True).start()
    options = [f"--address={address}", f"--port={port}", f"--max_tasks={_KEPT_TASKS}"]
    # A replica that restarts has a new name, so old names would pile up.
    options += ["--read_only", "--purge_offline_workers=60"]
    try:
        celery.start(["flower", *options])
    except OSError as error:
        remedy = "Choose another --port." if error.errno == errno.EADDRINUSE else "Check --address."
        raise FleetError(f"Flower cannot listen on {address}:{port}: {error}. {remedy}") from None


def _follow_lanes(celery: Any, store: RedisStore) -> None:
    """Workers do not report their lanes' queues, so Flower lists those that it is told of."""
    known: list[str] = []
    while True:
        with contextlib.suppress(RedisError):
            lanes = sorted({route.lane for route in read_routes(store).values()})
            if lanes and lanes != known:
                declare_queues(celery, known := lanes)
        time.sleep(_FOLLOW_SECONDS)
