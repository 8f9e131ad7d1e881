"""Unpack a zip or tar archive. No member is written outside the destination or past the limits."""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources.tree import SizeCounter

_CHUNK_BYTES = 1024 * 1024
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


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["directory", "file", "link"]
    mode: int = 0
    size: int = 0
    content: IO[bytes] | None = None
    link: str = ""


def is_archive(path: Path) -> bool:
    try:
        return tarfile.is_tarfile(path) or zipfile.is_zipfile(path)
    except _DAMAGE:
        return False


def unpack(archive: Path, destination: Path, raise_if_stopped: Callable[[], None]) -> None:
    """Unpack into a new directory. `raise_if_stopped` is called before each member."""
    destination.mkdir(mode=0o700)
    try:
        members = _tar_members if tarfile.is_tarfile(archive) else _zip_members
        counter, links = SizeCounter(), []
        for member in members(archive):
            raise_if_stopped()
            # Both libraries stop reading a member at the size that it declares.
            counter.add(member.size, files=1)
            path = _place(destination, member.name)
            if member.kind == "link":
                links.append((path, member))
            else:
                _write(path, member)
        # Links come last, so that nothing is ever written through one.
        for path, member in links:
            _link(destination, path, member)
    except _DAMAGE as error:
        raise WorkspaceError(
            f"cannot unpack the module: {error}. Check that the address serves a whole zip or "
            "tar archive."
        ) from error


def _place(destination: Path, name: str) -> Path:
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts:
        raise _escape(name)
    return destination / relative


def _escape(name: str) -> WorkspaceError:
    return WorkspaceError(
        f"the archive's member {name!r} leads out of the work directory. Rebuild it with relative "
        "paths."
    )


def _write(path: Path, member: _Member) -> None:
    if member.content is None:
        path.mkdir(parents=True, exist_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with member.content, path.open("wb") as file:
        while chunk := member.content.read(_CHUNK_BYTES):
            file.write(chunk)
    path.chmod(0o700 if member.mode & 0o100 else 0o600)


def _link(destination: Path, path: Path, member: _Member) -> None:
    if Path(os.path.realpath(path.parent)) != destination.resolve() / path.parent.relative_to(
        destination
    ):
        raise _escape(member.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(member.link)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as tar:
        for info in tar:
            if info.issym():
                yield _Member(info.name, "link", link=info.linkname)
            elif info.isfile() or info.islnk():
                source = tar.getmember(info.linkname) if info.islnk() else info
                yield _Member(info.name, "file", info.mode, source.size, tar.extractfile(source))
            elif info.isdir():
                yield _Member(info.name, "directory")
            else:
                raise tarfile.TarError(f"{info.name!r} is a device or a pipe")


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as bundle:
        for info in bundle.infolist():
            mode = info.external_attr >> 16
            if info.is_dir():
                yield _Member(info.filename, "directory")
            elif stat.S_ISLNK(mode):
                with bundle.open(info) as content:
                    yield _Member(info.filename, "link", link=os.fsdecode(content.read(4096)))
            else:
                yield _Member(info.filename, "file", mode, info.file_size, bundle.open(info))
