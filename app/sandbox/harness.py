"""The process behind `app.testing`: a sandbox and a fleet that last until stdin closes.

When ready it prints the sandbox's settings as one line of JSON.
"""

import json
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

from app.api.loading import known_plugins
from app.core.errors import FleetError
from app.sandbox.fleet import LocalFleet
from app.sandbox.world import Sandbox


def main(directory: Path, controllers: str, replicas: int, crds: list[Path]) -> None:
    given = json.loads(sys.stdin.readline())
    crds = [*_crds_of(controllers, given), *crds]
    with Sandbox(directory / "sandbox", crds=crds) as world:
        env = world.env | given | {"CONTROLLERS": controllers}
        with LocalFleet(env, directory / "logs", cwd=Path.cwd()) as fleet:
            fleet.add_watcher()
            for _ in range(replicas):
                fleet.add_worker()
            fleet.wait_ready()
            print(json.dumps(env), flush=True)
            sys.stdin.read()


def _crds_of(controllers: str, env: dict[str, str]) -> list[Path]:
    sys.path += env["PYTHONPATH"].split(os.pathsep)
    # A module may need settings that only the fleet has, and stdout is kept for our one line.
    with patch.dict(os.environ, env), suppress(FleetError), redirect_stdout(sys.stderr):
        return [plugin.crds for plugin in known_plugins(controllers) if plugin.crds]
    return []


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), [*map(Path, sys.argv[4:])])
    except FleetError as error:
        sys.exit(str(error))
