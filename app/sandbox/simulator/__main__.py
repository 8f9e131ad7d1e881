"""Run the simulator until SIGTERM or SIGINT."""

import argparse
import asyncio
import sys

from app.sandbox.simulator.server import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m app.sandbox.simulator", description="Simulate Amazon VPC Lattice."
    )
    parser.add_argument("--port", type=int, required=True, help="0 takes any free port")
    parser.add_argument("--host", default="127.0.0.1")
    options = parser.parse_args()
    try:
        asyncio.run(serve(options.host, options.port))
    except (OSError, OverflowError) as error:
        sys.exit(
            f"The simulator cannot listen on {options.host}:{options.port}: {error}. "
            "Choose another --host or --port."
        )


if __name__ == "__main__":
    main()
