"""Run Flower with the Fleet page. It loads no controller, so it needs no setting but REDIS_URL."""

import contextlib
import errno
import os
import re
import time
from pathlib import Path
from typing import Any

from flower import events, urls
from redis import RedisError
from tornado.ioloop import PeriodicCallback
from tornado.template import Loader, Template

from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.threads import keep_running
from app.dashboard.handlers import addresses
from app.dashboard.login import choose_login, guard_addresses
from app.dashboard.observer import Observer
from app.dashboard.runs import MetricsByKind, Sweeper
from app.fleet.broker import make_celery
from app.fleet.placement import read_placements
from app.fleet.store import RedisStore
from app.fleet.survey import Survey
from app.settings import Settings
from app.telemetry import set_up_logging
from app.worker.replica import declare_queues

_KEPT_TASKS = 10_000
_FOLLOW_SECONDS = 2
_SWEEP_MS = 3000
_TEMPLATES = Path(__file__).with_name("templates")
_FIRST_TAB = re.compile(r'(?=<li class="nav-item")')


def run_flower(address: str, port: int) -> None:
    settings = Settings.load()
    set_up_logging(settings)
    # Flower sets the level again. At debug it would print its cookie and OAuth secrets.
    os.environ.setdefault("FLOWER_LOGGING", settings.log_level.replace("debug", "info"))
    choose_login()
    celery, fleet = make_celery(settings), Fleet(settings)
    keep_running("lanes", lambda: _follow_lanes(celery, fleet.store))
    _add_fleet_page(fleet)
    options = [f"--address={address}", f"--port={port}", f"--max_tasks={_KEPT_TASKS}"]
    # A replica that restarts has a new name, so old names would pile up.
    options += ["--read_only", "--purge_offline_workers=60"]
    try:
        celery.start(["flower", *options])
    except OSError as error:
        remedy = "Choose another --port." if error.errno == errno.EADDRINUSE else "Check --address."
        raise FleetError(f"Flower cannot listen on {address}:{port}: {error}. {remedy}") from None


def _add_fleet_page(fleet: Fleet) -> None:
    """Flower builds its application from these two, and gives each address its URL prefix."""
    observer = Observer(fleet)
    keep_running("history", observer.history.record)
    urls.handlers[:0] = addresses(observer)
    urls.settings["template_loader"] = _Templates(urls.settings["template_path"])
    guard_addresses()
    _follow_runs(observer)


def _follow_runs(observer: Observer) -> None:
    """Flower has no hook for its metrics or its start, so both are replaced."""
    start = events.Events.start

    def start_sweeping(self: Any) -> None:
        sweeper = Sweeper(self.state)

        async def sweep() -> None:
            with contextlib.suppress(FleetError):
                running = await observer.call(lambda fleet: Survey(fleet.store).running())
                sweeper.sweep({record.token for record in running})

        start(self)
        PeriodicCallback(sweep, _SWEEP_MS).start()

    events.PrometheusMetrics, events.Events.start = MetricsByKind, start_sweeping


class _Templates(Loader):
    """Flower's templates, with our tab in its navigation bar, and our own under `fleet/`."""

    def resolve_path(self, name: str, parent_path: str | None = None) -> str:
        return name

    def _create_template(self, name: str) -> Template:
        if name.startswith("fleet/"):
            text = (_TEMPLATES / name.removeprefix("fleet/")).read_text("utf-8")
        else:
            text = Path(self.root, name).read_text("utf-8")
        if name == "navbar.html":
            text = _FIRST_TAB.sub('{% include "fleet/tab.html" %}', text, count=1)
        return Template(text, name=name, loader=self)


def _follow_lanes(celery: Any, store: RedisStore) -> None:
    """Workers do not report their lanes' queues, so Flower lists those that it is told of."""
    known: list[str] = []
    while True:
        with contextlib.suppress(RedisError):
            lanes = sorted({placement.lane for placement in read_placements(store).values()})
            if lanes and lanes != known:
                declare_queues(celery, known := lanes)
        time.sleep(_FOLLOW_SECONDS)
