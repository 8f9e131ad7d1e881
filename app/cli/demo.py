"""The command that shows a whole fleet at work."""

from typing import Annotated

import typer

from app.cli.sandbox import require_sandbox_extra


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it all up until Ctrl-C.")] = False,
) -> None:
    """Run and check samples on three replicas. They are routes and Workspaces."""
    require_sandbox_extra()
    from app.sandbox.demo.run import run_demo

    run_demo(keep=keep)
