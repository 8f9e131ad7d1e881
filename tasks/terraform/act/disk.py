"""Stop a run that takes too much of the disk, which every Workspace on this worker shares."""

import contextlib
import os
import shutil
import time
from pathlib import Path

from tasks.terraform.act.install import installed_files
from tasks.terraform.act.workdir import WorkDir, remove_tree
from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError

_MEASURE_EVERY_SECONDS = 2
_BLOCK_BYTES = 512


class DiskWatch:
    """A `StopCheck`. Once it has objected, the run's own files go when the run ends."""

    def __init__(self, workdir: WorkDir, team_cache: Path | None) -> None:
        self._workdir, self._team_cache = workdir, team_cache
        self._measure_at = time.monotonic() + _MEASURE_EVERY_SECONDS
        self._has_objected = False

    def __call__(self) -> WorkspaceError | None:
        is_low = shutil.disk_usage(self._workdir.module).free < limits.LOW_DISK_BYTES
        # It objects only once, since the commands that record the stopped run must still work.
        if self._has_objected or not (is_low or time.monotonic() >= self._measure_at):
            return None
        own = _size(self._workdir.module) + _size(self._workdir.home)
        cached = _size(self._team_cache) if self._team_cache else 0
        self._measure_at = time.monotonic() + _MEASURE_EVERY_SECONDS
        if own + cached > limits.RUN_BYTES:
            cause = (
                f"with its providers, that passes the limit of {limits.in_words(limits.RUN_BYTES)}"
            )
        elif is_low and own > limits.LOW_DISK_BYTES:
            cause = "the disk is almost full"
        else:
            return None
        self._has_objected = True
        self._workdir.at_release.callback(self._free, cache_too=cached > own)
        return WorkspaceError(
            f"the run was stopped, because its files take {limits.in_words(own + cached)} of the "
            f"worker's disk, and {cause}. What it wrote is removed. Have the module write less."
        )

    def _free(self, *, cache_too: bool) -> None:
        self._workdir.clear(keep=installed_files(self._workdir))
        if cache_too and self._team_cache:
            remove_tree(self._team_cache)


def _size(folder: Path) -> int:
    total = 0
    for directory, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += Path(directory, name).lstat().st_blocks * _BLOCK_BYTES
    return total
