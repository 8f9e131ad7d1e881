"""The commands that run a process of the fleet."""

import logging
import signal
from collections.abc import Sequence
from typing import Annotated

import typer

from app.cli.flags import with_flags

log = logging.getLogger(__name__)


@with_flags("watch", also="worker")
def watch(idle_flags: Sequence[str]) -> None:
    """Run a watcher, which turns changes in Kubernetes into keys. One leads at a time."""
    from app import telemetry
    from app.api.fleet import Fleet
    from app.api.loading import load_controllers
    from app.settings import Settings
    from app.watcher.election import Watcher

    settings = Settings.load()
    telemetry.set_up_logging(settings)
    for flag in idle_flags:
        log.warning("%s acts on workers only", flag)
    definitions = load_controllers(settings.controllers)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    Watcher(Fleet(settings), definitions).run()


@with_flags("worker")
def worker(_: Sequence[str]) -> None:
    """Run one replica. `celery -A app worker` does the same."""
    from app.celery import app

    app.worker_main(["worker"])


def flower(
    address: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5555,
) -> None:
    """Run Flower and its Fleet page, read-only. FLOWER_BASIC_AUTH=user:password is its login."""
    from app.dashboard.flower import run_flower

    run_flower(address, port)
