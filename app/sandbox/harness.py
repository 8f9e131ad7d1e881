"""The process behind `app.testing`: a sandbox and a fleet that last until stdin closes.

When ready it prints the sandbox's settings as one line of JSON.
"""

import json
import os
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

from app.api.definition import Definition
from app.api.loading import crds_of, known_plugins, own_controllers
from app.core.errors import FleetError
from app.core.keys import Kind
from app.sandbox.admission import validate_at_admission
from app.sandbox.fleet import LocalFleet
from app.sandbox.world import Sandbox


def main(directory: Path, controllers: str, replicas: int, crds: list[Path]) -> None:
    given = json.loads(sys.stdin.readline())
    declared, definitions = _load(controllers, given)
    if generated := crds_of(definitions):
        (directory / "crds.yaml").write_text("\n---\n".join(map(json.dumps, generated)))
        declared.insert(0, directory / "crds.yaml")  # So that any other of its name replaces it.
    with Sandbox(directory / "sandbox", crds=[*declared, *crds]) as world:
        env = world.env | given | {"CONTROLLERS": controllers}
        with LocalFleet(env, directory / "logs", cwd=Path.cwd()) as fleet:
            fleet.add_watcher()
            for _ in range(replicas):
                fleet.add_worker()
            if validated := [d for d in definitions.values() if d.model or d.validators]:
                validate_at_admission(world, fleet, validated)
            fleet.wait_ready()
            print(json.dumps(env), flush=True)
            sys.stdin.read()


def _load(controllers: str, env: dict[str, str]) -> tuple[list[Path], dict[Kind, Definition]]:
    """Return the plug-ins' CRD files, and the user's own controllers."""
    sys.path += env["PYTHONPATH"].split(os.pathsep)
    files: list[Path] = []
    # A module may need settings that only the fleet has, and stdout is kept for our one line.
    with patch.dict(os.environ, env), suppress(FleetError), redirect_stdout(sys.stderr):
        files += [plugin.crds for plugin in known_plugins(controllers) if plugin.crds]
        return files, own_controllers(controllers)
    return files, {}


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), [*map(Path, sys.argv[4:])])
    except FleetError as error:
        sys.exit(str(error))
