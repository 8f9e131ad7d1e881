"""Read the state inside a saved plan file."""

import zipfile
from dataclasses import replace

from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.model import limits
from tasks.terraform.model.state import TerraformState, parse_state


def state_in_plan(workdir: WorkDir) -> TerraformState | None:
    """Return the state from which the saved plan started, which spares a launch of `state pull`.

    The format is internal to the CLI, so anything unexpected gives None and the caller pulls.
    """
    try:
        with workdir.open(workdir.saved_plan) as file, zipfile.ZipFile(file) as archive:
            refreshed, stored = (_member(archive, name) for name in ("tfstate", "tfstate-prev"))
    except (OSError, KeyError, zipfile.BadZipFile):
        return None
    if refreshed is None or stored is None or (stored.populated and not refreshed.lineage):
        return None
    # Only the refreshed copy has the lineage; only the other is what the backend holds.
    return replace(stored, lineage=refreshed.lineage, serial=refreshed.serial)


def _member(archive: zipfile.ZipFile, name: str) -> TerraformState | None:
    if archive.getinfo(name).file_size > limits.OUTPUT_BYTES:
        return None
    return parse_state(archive.read(name))
