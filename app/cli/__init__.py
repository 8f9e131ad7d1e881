"""The `reconfleet` command.

Commands import what they need when they run, so that a production install needs nothing of the
sandbox's.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from typing import Annotated

import typer

from app.api.definition import PluginParts
from app.api.loading import known_plugins
from app.cli import approve, demo, history, logs, manifests, operate, plan, sandbox, serve, webhook
from app.core.errors import FleetError
from app.settings import load_dotenv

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
    *(operate.status, operate.explain, operate.requeue, operate.doctor),
    *(logs.logs, history.history, plan.plan),
    *(approve.show, approve.approve),
    *(manifests.rbac, manifests.crds),
):
    cli.command()(command)


def add_commands(plugins: Iterable[PluginParts]) -> None:
    """A name that is taken stays with the command that has it."""
    for added in (function for plugin in plugins for function in plugin.commands):
        if all(
            getattr(c.callback, "__name__", "") != added.__name__ for c in cli.registered_commands
        ):
            cli.command()(added)


add_commands(known_plugins())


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


def _may_name_a_plugins_command(arguments: list[str]) -> bool:
    """Users' modules are imported only then, since importing one can do anything."""
    ours = {getattr(command.callback, "__name__", "") for command in cli.registered_commands}
    return not (arguments and arguments[0] in {*ours, "--version"})


def main() -> None:
    # A command that needs these controllers says what is wrong with them.
    with suppress(FleetError):
        if _may_name_a_plugins_command(sys.argv[1:]):
            load_dotenv()
            add_commands(known_plugins(os.environ.get("CONTROLLERS", "")))
    try:
        cli(prog_name="reconfleet")
    except FleetError as error:
        sys.exit(str(error))
