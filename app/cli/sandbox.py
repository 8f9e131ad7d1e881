"""The command that runs the local world."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from app.core.errors import FleetError


def _port_of(server: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        min=0, max=65535, metavar="PORT", help=f"The port of {server}. 0 takes any free one."
    )
    return option


def sandbox(
    directory: Annotated[
        Path,
        typer.Option("--dir", metavar="D", help="Keep its files in D, and its settings in D/env."),
    ],
    crds: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Install the CRDs found under DIR in place of ours."),
    ] = None,
    samples: Annotated[
        bool, typer.Option("--samples", help="Apply the demo's routes and Workspaces.")
    ] = False,
    host: Annotated[
        str, typer.Option(help="The name that the API server and the simulator listen on.")
    ] = "127.0.0.1",
    api_port: Annotated[int, _port_of("the API server")] = 0,
    lattice_port: Annotated[int, _port_of("the simulator")] = 0,
) -> None:
    """Run a local world until stopped. It has Kubernetes, Redis and a VPC Lattice simulator."""
    require_sandbox_extra()
    from app.sandbox.ports import Address
    from app.sandbox.world import serve

    address = Address(host, api_port, lattice_port)
    serve(directory, crds, address=address, prepare=_apply_samples if samples else None)


def require_sandbox_extra() -> None:
    """Call this before importing the sandbox, whose dependencies a production install lacks."""
    if not find_spec("cryptography"):
        raise FleetError(
            "This install of reconfleet lacks the sandbox's dependencies. Install it again with "
            "the sandbox extra; in a checkout, run: pip install '.[sandbox]'"
        )


def _apply_samples(env: dict[str, str]) -> None:
    from app.sandbox.demo.samples import apply_samples

    apply_samples(env)
