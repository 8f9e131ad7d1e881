"""Unpack a zip or tar archive. No member is written outside the destination or past the limits."""

import io
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources.tree import SizeCounter

_Member = tuple[str, int, int, IO[bytes] | None]
"""A name, a mode, a size, and the content of all but a directory."""

_LONGEST_PATH = 4096
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
)


def is_archive(path: Path) -> bool:
    try:
        return tarfile.is_tarfile(path) or zipfile.is_zipfile(path)
    except _DAMAGE:
        return False


def unpack(archive: Path, destination: Path, raise_if_stopped: Callable[[], None]) -> None:
    """Unpack into a new directory. `raise_if_stopped` is called before each member."""
    destination.mkdir(mode=0o700)
    counter, links = SizeCounter(), []
    try:
        members = _tar_members if tarfile.is_tarfile(archive) else _zip_members
        for name, mode, size, content in members(archive):
            raise_if_stopped()
            counter.add(size, files=1)  # Both libraries stop reading a member at this size.
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(f"{name!r} leads out of the work directory")
            path = destination / name
            (path if content is None else path.parent).mkdir(parents=True, exist_ok=True)
            if content is not None:
                with content, path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o700 if mode & stat.S_IXUSR else 0o600)
                links += [path] if stat.S_ISLNK(mode) else []
        # A link is a file that holds its target until now, so nothing is ever written through one.
        for path in dict.fromkeys(links):
            with path.open("rb") as file:
                target = os.fsdecode(file.read(_LONGEST_PATH))
            path.unlink()
            path.symlink_to(target)
    except _DAMAGE as error:
        raise WorkspaceError(
            f"cannot unpack the module: {error}. Check that the address serves a whole zip or "
            "tar archive, whose paths stay inside it."
        ) from error


def _tar_members(archive: Path) -> Iterator[_Member]:
    """Read members one by one, since Debian 12's Python has no `filter` for `extractall`."""
    with tarfile.open(archive) as tar:
        for info in tar:
            if info.issym():
                yield info.name, stat.S_IFLNK, 0, io.BytesIO(os.fsencode(info.linkname))
            elif info.isfile() or info.islnk() or info.isdir():
                source = tar.getmember(info.linkname) if info.islnk() else info
                yield info.name, stat.S_IMODE(info.mode), source.size, tar.extractfile(source)
            else:
                raise ValueError(f"{info.name!r} is a device or a pipe")


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as bundle:
        for info in bundle.infolist():
            content = None if info.is_dir() else bundle.open(info)
            yield info.filename, info.external_attr >> 16, info.file_size, content
