"""Put a module and its inputs in a work directory, and take away only what we put there before.

What the module itself wrote stays, since a `local_file` that vanished would be made again, and so
might whatever depends on it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from tasks.terraform.act.workdir import WorkDir

# Each maps the paths that we installed to nothing.
_MODULE_FILES = "module-files.json"
_INPUT_FILES = "input-files.json"


class Module(Protocol):
    """A fetched module that is ready to be copied."""

    @property
    def files(self) -> Sequence[str]: ...

    def copy(self, destination: Path) -> None: ...


def install(workdir: WorkDir, module: Module) -> None:
    if earlier := set(installed_files(workdir)):
        for file in earlier - set(workdir.state_files()):
            workdir.delete(file)
    else:
        workdir.clear()  # With no list, any file here may belong to an earlier module.
    workdir.delete_note(_INPUT_FILES)
    workdir.write_note(_MODULE_FILES, dict.fromkeys(module.files, ""))
    module.copy(workdir.module)


def write_beside(workdir: WorkDir, directory: Path, files: Mapping[str, bytes]) -> None:
    """Write a run's input files, and remove those of the last run that it does not have."""
    listed = {str((directory / name).relative_to(workdir.module)): "" for name in files}
    if listed != (earlier := workdir.read_note(_INPUT_FILES)):
        for name in earlier.keys() - listed.keys():
            workdir.delete(workdir.module / name)
        workdir.write_note(_INPUT_FILES, listed)
    for name, content in files.items():
        workdir.write(directory / name, content)


def installed_files(workdir: WorkDir) -> list[Path]:
    names = workdir.read_note(_MODULE_FILES) | workdir.read_note(_INPUT_FILES)
    return [workdir.module / name for name in names]
