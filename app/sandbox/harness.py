"""The process behind `app.testing`: a sandbox and a fleet that last until stdin closes.

When ready it prints the sandbox's settings as one line of JSON.
"""

import json
import sys
from pathlib import Path

from app.core.errors import FleetError
from app.sandbox.fleet import LocalFleet
from app.sandbox.world import Sandbox


def main(directory: Path, controllers: str, crds: list[Path]) -> None:
    with Sandbox(directory / "sandbox", crds=crds) as world:
        env = world.env | json.loads(sys.stdin.readline()) | {"CONTROLLERS": controllers}
        with LocalFleet(env, directory / "logs", cwd=Path.cwd()) as fleet:
            fleet.add_watcher()
            fleet.add_worker()
            fleet.wait_ready()
            print(json.dumps(env), flush=True)
            sys.stdin.read()


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], [Path(path) for path in sys.argv[3:]])
    except FleetError as error:
        sys.exit(str(error))
