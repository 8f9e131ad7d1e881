"""Tell whether two watchers have the same code and settings. If not, every key must run again."""

import hashlib
import os
import sys
from contextlib import suppress
from importlib import resources
from pathlib import Path

_OF_ONE_PROCESS = {"HOSTNAME", "POD_NAME", "POD_IP", "NODE_NAME", "METRICS_PORT", "HEALTH_PORT"}


def fingerprint() -> str:
    """Hash the environment and the code. Call it once the controllers are loaded.

    A controller may read any variable or import any module, so all of them count.
    """
    settings = sorted(item for item in os.environ.items() if item[0] not in _OF_ONE_PROCESS)
    digest = hashlib.sha256(ascii(settings).encode())
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    built_in = Path(str(resources.files("tasks"))).rglob("*.py")  # Some are imported late.
    for path in sorted({*filter(None, loaded), *map(str, built_in)}):
        with suppress(OSError):
            digest.update(Path(path).read_bytes())
    return digest.hexdigest()
