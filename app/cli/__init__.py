"""The `reconfleet` command.

Commands import what they need when they run, so that `--help` is quick and a production install
needs nothing of the sandbox's.
"""

import sys
from importlib import metadata
from typing import Annotated

import typer

from app.cli import approve, demo, operate, plan, sandbox, serve, webhook
from app.core.errors import FleetError

cli = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    *(demo.demo, sandbox.sandbox),
    *(serve.watch, serve.worker, serve.flower, webhook.webhook),
    *(operate.status, operate.explain, operate.requeue, operate.doctor, plan.plan),
    *(approve.show, approve.approve),
):
    cli.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"reconfleet {metadata.version('reconfleet')}")
        raise typer.Exit


@cli.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Kubernetes controllers, sharded over a fleet of Celery workers.

    Settings come from the environment and from .env.
    """


def main() -> None:
    try:
        cli(prog_name="reconfleet")
    except FleetError as error:
        sys.exit(str(error))
