"""Measure, identify and copy a fetched tree of files."""

import hashlib
import io
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tasks.terraform.model import limits
from tasks.terraform.model.declarations import Declarations, configuration_files
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.state import ERRORED_STATE

# A module's own errored.tfstate would be taken for the unsaved state of an apply, and pushed.
_LEFT_OUT = frozenset({".git", ".hg", ".terraform", ERRORED_STATE})
_APPROVAL_LINES = re.compile(
    rb"""(?m)^ *(annotations:|["']?reconfleet\.io/approve["']?: *["']?\w*["']?) *\r?\n"""
)


@dataclass
class SizeCounter:
    """Counts a module against the limits as it grows."""

    size: int = 0
    files: int = 0

    def add(self, size: int = 0, files: int = 0) -> None:
        self.size += size
        self.files += files
        if self.size > limits.MODULE_BYTES or self.files > limits.MODULE_FILES:
            raise WorkspaceError(
                f"the module is over the limit of {limits.in_words(limits.MODULE_BYTES)} or "
                f"{limits.MODULE_FILES} files. Publish it without the files that it does not need."
            )


def check_size(root: Path) -> None:
    """Refuse a tree that is over the limits. Another process may still be writing it."""
    counter = SizeCounter()
    for directory, _, files in os.walk(root):
        for name in files:
            try:
                counter.add(Path(directory, name).lstat().st_size, files=1)
            except FileNotFoundError:
                continue


def digest(root: Path) -> str:
    """Identify a tree by its names and contents."""
    total, counter = hashlib.sha256(), SizeCounter()
    for path in _entries(root):
        counter.add(path.lstat().st_size, files=1)
        total.update(os.fsencode(path.relative_to(root)) + b"\0")
        if path.is_symlink():
            total.update(os.fsencode(path.readlink()))
        elif path.is_file():
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def code_digest(root: Path) -> str:
    """Identify what a module may run or read, the same on every replica.

    An approval may be committed to a manifest in the module's own repository, and must not undo
    itself. `modules.json` is init's index of the modules, in no fixed order.
    """
    total = hashlib.sha256()
    for path in _entries(root):
        if path.is_symlink():
            total.update(os.fsencode(f"{path.relative_to(root)}\0{path.readlink()}\0"))
        elif path.is_file() and path != root / "modules.json":
            total.update(os.fsencode(path.relative_to(root)) + b"\0")
            with _without_approval(path) as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _without_approval(path: Path) -> io.BufferedReader | io.BytesIO:
    if path.suffix in (".yaml", ".yml") and path.stat().st_size <= limits.MIB:
        return io.BytesIO(_APPROVAL_LINES.sub(b"", path.read_bytes()))
    return path.open("rb")


def select(root: Path, subdirectory: str) -> Path:
    """Return the directory that `//subdirectory` names. A `*` must match exactly one."""
    pattern = "*" in subdirectory and "**" not in subdirectory
    matches = list(root.glob(subdirectory)) if pattern else [root / subdirectory]
    if len(matches) != 1 or not matches[0].is_dir() or not _within(matches[0], root):
        raise WorkspaceError(
            f"the source has no single directory {subdirectory!r}. Correct the part of "
            "spec.forProvider.module after '//'."
        )
    return matches[0].resolve()


def calls_outside(top: Path, entrypoint: str) -> bool:
    """Whether the module at `entrypoint` calls one outside `top`, directly or through others."""
    pending, seen = [top / entrypoint], set()
    while pending:
        directory = Path(os.path.normpath(pending.pop()))
        if not directory.is_relative_to(top):
            return True
        if directory not in seen and directory.is_dir() and _within(directory, top):
            seen.add(directory)
            declared = Declarations()
            for file in directory.iterdir():
                if configuration_files([file.name], tofu=True) and file.is_file():
                    declared.add(file.name, file.read_bytes())
            pending += [directory / path for path in declared.local_sources]
    return False


def copy(root: Path, subdirectory: str, destination: Path) -> None:
    """Copy a subtree of `root`. No link in the copy leads out of it."""
    top, counter = select(root, subdirectory), SizeCounter()
    for path in _entries(top):
        target = destination / path.relative_to(top)
        if target.suffix == ".tfstate" and target.is_file():
            continue  # The CLI has written it, and it may be the only copy.
        if target.is_symlink() or not target.is_dir():
            target.unlink(missing_ok=True)
        elif path.is_symlink() or not path.is_dir():
            shutil.rmtree(target)
        if path.is_symlink() and _within(path, top):
            counter.add(files=1)
            target.symlink_to(os.path.relpath(os.path.realpath(path), path.parent))
        elif path.is_symlink() and not (_within(path, root) and path.is_file()):
            raise WorkspaceError(
                f"the link {str(path.relative_to(top))!r} leads out of the module. Remove it, or "
                "fetch the whole source and set spec.forProvider.entrypoint."
            )
        elif path.is_dir():
            counter.add(files=1)
            target.mkdir(mode=0o700, exist_ok=True)
        elif path.is_file():
            counter.add(path.stat().st_size, files=1)
            shutil.copyfile(path, target)
            target.chmod(0o700 if path.stat().st_mode & 0o100 else 0o600)
            if target.suffix == ".tfstate":
                os.utime(target, (0, 0))  # See WorkDir.state_files.


def names(top: Path) -> list[str]:
    """List the files and links that `copy` would make of a subtree."""
    entries = (path for path in _entries(top) if path.is_symlink() or not path.is_dir())
    return [str(path.relative_to(top)) for path in entries]


def _within(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root.resolve())


def _entries(root: Path) -> Iterator[Path]:
    """Yield everything under `root` in a fixed order, parents first, following no link."""
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = sorted(set(subdirectories) - _LEFT_OUT)
        for name in [*subdirectories, *sorted(set(files) - _LEFT_OUT)]:
            yield Path(directory, name)
