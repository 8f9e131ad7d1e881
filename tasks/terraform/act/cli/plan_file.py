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
    refreshed, stored = _states(workdir)
    if refreshed is None or stored is None or (stored.populated and not refreshed.lineage):
        return None
    # Only the refreshed copy has the lineage; only the other is what the backend holds.
    return replace(stored, lineage=refreshed.lineage, serial=refreshed.serial)


def changed_outside(workdir: WorkDir) -> list[str]:
    """List the resources that the saved plan's refresh found changed or gone."""
    refreshed, stored = _states(workdir)
    if refreshed is None or stored is None:
        return []
    now = refreshed.attributes
    return [address for address, was in stored.attributes.items() if now.get(address) != was]


def _states(workdir: WorkDir) -> tuple[TerraformState | None, TerraformState | None]:
    try:
        with workdir.open(workdir.saved_plan) as file, zipfile.ZipFile(file) as archive:
            return _member(archive, "tfstate"), _member(archive, "tfstate-prev")
    except (OSError, KeyError, zipfile.BadZipFile):
        return None, None


def _member(archive: zipfile.ZipFile, name: str) -> TerraformState | None:
    if archive.getinfo(name).file_size > limits.OUTPUT_BYTES:
        return None
    return parse_state(archive.read(name))
