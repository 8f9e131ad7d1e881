"""The last release, as a peer. It is exported from git, and runs on today's dependencies."""

import subprocess
from pathlib import Path

LAST_RELEASE = "92d1726"


def export_last_release(folder: Path) -> Path:
    """Unpack its source there. On PYTHONPATH, that makes a process one of the last release."""
    argv = ["git", "archive", LAST_RELEASE, "app", "tasks"]
    archive = subprocess.check_output(argv, cwd=Path(__file__).parents[1])
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
