"""The commands that run a process of the fleet."""

import logging
import os
import signal
from typing import Annotated

import typer

log = logging.getLogger(__name__)

Sharding = Annotated[
    bool,
    typer.Option(
        "--enable-workspace-sharding",
        help="Spread Workspaces over all replicas. Without it, one replica runs them all.",
    ),
]


def _setting(name: str, example: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=f"Sets {name}.", metavar=example)
    return option


Poll = Annotated[str | None, _setting("WORKSPACE_POLL", "10m")]
Jitter = Annotated[str | None, _setting("WORKSPACE_POLL_JITTER", "1m")]
Timeout = Annotated[str | None, _setting("WORKSPACE_TIMEOUT", "20m")]
Rate = Annotated[str | None, _setting("WORKSPACE_MAX_CONCURRENT_RECONCILES", "N")]


def watch(
    enable_workspace_sharding: Sharding = False,
    poll: Poll = None,
    poll_jitter: Jitter = None,
    timeout: Timeout = None,
    max_reconcile_rate: Rate = None,
) -> None:
    """Run a watcher, which turns changes in Kubernetes into keys. One leads at a time."""
    from app import telemetry
    from app.api.fleet import Fleet
    from app.api.loading import load_controllers
    from app.settings import Settings
    from app.watcher.election import Watcher

    _export(poll, poll_jitter, timeout, max_reconcile_rate)
    if enable_workspace_sharding:
        os.environ["ENABLE_WORKSPACE_SHARDING"] = "true"
    settings = Settings.load()
    telemetry.set_up_logging(settings)
    if poll or poll_jitter or timeout or max_reconcile_rate:
        log.warning("--poll, --poll-jitter, --timeout and --max-reconcile-rate act on workers only")
    definitions = load_controllers(settings.controllers)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    Watcher(Fleet(settings), definitions).run()


def worker(
    poll: Poll = None,
    poll_jitter: Jitter = None,
    timeout: Timeout = None,
    max_reconcile_rate: Rate = None,
) -> None:
    """Run one replica. `celery -A app worker` does the same."""
    _export(poll, poll_jitter, timeout, max_reconcile_rate)
    from app.celery import app

    app.worker_main(["worker"])


def flower(
    address: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 5555,
) -> None:
    """Run Flower and its Fleet page, read-only. FLOWER_BASIC_AUTH=user:password is its login."""
    from app.dashboard.flower import run_flower

    run_flower(address, port)


def _export(poll: str | None, jitter: str | None, timeout: str | None, rate: str | None) -> None:
    """provider-terraform's flags are other names for our settings."""
    given = {"POLL": poll, "POLL_JITTER": jitter, "TIMEOUT": timeout}
    given["MAX_CONCURRENT_RECONCILES"] = rate
    os.environ.update({f"WORKSPACE_{name}": value for name, value in given.items() if value})
