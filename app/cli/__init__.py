"""The `reconfleet` command.

Commands import what they need when they run, so that `--help` is quick and a production install
needs nothing of the sandbox's.
"""

import sys
from importlib import metadata
from typing import Annotated

import typer

from app.cli import demo, operate, plan, sandbox, serve, webhook
from app.core.errors import FleetError

cli = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (serve.watch, serve.worker, serve.flower, webhook.webhook):
    cli.command(rich_help_panel="Run")(command)
for inquiry in (operate.status, operate.explain, operate.requeue, operate.doctor):
    cli.command(rich_help_panel="Operate")(inquiry)
cli.command(rich_help_panel="Try it locally")(demo.demo)
cli.command(rich_help_panel="Try it locally")(sandbox.sandbox)
cli.command(rich_help_panel="Operate")(plan.plan)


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
