"""Unpack a zip or tar archive. No member is written outside the destination or past the limits."""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources.tree import SizeCounter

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
    counter = SizeCounter()

    def count(size: int) -> None:
        raise_if_stopped()
        counter.add(size, files=1)  # Both libraries stop reading a member at its declared size.

    try:
        (_untar if tarfile.is_tarfile(archive) else _unzip)(archive, destination, count)
    except _DAMAGE as error:
        raise WorkspaceError(
            f"cannot unpack the module: {error}. Check that the address serves a whole zip or "
            "tar archive, whose paths and links stay inside it."
        ) from error


def _untar(archive: Path, destination: Path, count: Callable[[int], None]) -> None:
    def checked(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
        count(member.size)
        return tarfile.data_filter(member, folder)

    with tarfile.open(archive) as tar:
        tar.extractall(destination, filter=checked)


def _unzip(archive: Path, destination: Path, count: Callable[[int], None]) -> None:
    """Extract each member, and add the links and the execute bits that zipfile leaves out."""
    links = {}
    with zipfile.ZipFile(archive) as bundle:
        for member in bundle.infolist():
            count(member.file_size)
            if member.filename.startswith("/") or ".." in member.filename.split("/"):
                raise ValueError(f"{member.filename!r} leads out of the work directory")
            path, mode = Path(bundle.extract(member, destination)), member.external_attr >> 16
            if stat.S_ISLNK(mode):
                with path.open("rb") as target:
                    links[path] = os.fsdecode(target.read(_LONGEST_PATH))
            elif mode & stat.S_IXUSR:
                path.chmod(0o700)
    # Links come last, so that nothing is ever written through one.
    for path, text in links.items():
        path.unlink()
        path.symlink_to(text)
