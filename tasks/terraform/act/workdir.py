"""A Workspace's files on one host. They are a cache: any of them but state can be rebuilt.

`<root>/<uid>` holds the module, where provider-terraform keeps it, so that absolute paths in
adopted state stay true. `<root>/<uid>.run` holds our own files, and the run's home. Whoever uses
either holds a file lock, which each child inherits: a free lock proves that no earlier launch here
is still running.

The run can turn any file in the module or the home into a link, at any moment. So we touch those
files only through `open`, `read`, `write` and `delete`, which follow no link out of them.
"""

import contextlib
import errno
import fcntl
import json
import math
import os
import secrets
import shutil
import socket
import stat
import subprocess
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from app.api import Pending
from tasks.terraform.model import limits
from tasks.terraform.model.diagnostics import DISK_IS_FULL
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.state import ERRORED_STATE

INIT_RECORD = ".terraform/terraform.tfstate"
"""Where init records the backend. Despite its name, it is not a state."""
_PRIVATE = ".run"
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_NOT_A_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class WorkDir:
    module: Path
    private: Path
    descriptor: int
    token: str
    """Identifies this lock file and boot. While we hold the lock, a run with this token is dead."""
    at_release: contextlib.ExitStack
    """What to undo when the run ends."""

    @property
    def home(self) -> Path:
        """The run's folder for this run alone. It holds secrets, so it goes when the run ends."""
        return self.private / "home"

    @property
    def saved_plan(self) -> Path:
        return self.home / "plan"

    def open(self, path: Path) -> IO[bytes]:
        """Open a regular file of the run's to read it. Anything else raises FileNotFoundError."""
        real = Path(os.path.realpath(path))
        try:
            with self._folder(real.parent) as folder:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(real.name, flags, dir_fd=folder)
        except OSError as error:
            if error.errno not in _NOT_A_FILE:
                raise
        else:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                return os.fdopen(descriptor, "rb")
            os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "No such file in the work directory", str(path))

    def read(self, path: Path, limit: int = limits.OUTPUT_BYTES) -> bytes | None:
        """Return what `open` would find, or None."""
        try:
            file = self.open(path)
        except FileNotFoundError:
            return None
        with file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise WorkspaceError(
                    f"{path.name} is over the limit of {limits.in_words(limit)}. Make it smaller."
                )
            return file.read(size)

    def write(self, path: Path, content: bytes) -> None:
        with self._folder(path.parent) as folder:
            write_private(Path(path.name), content, folder)

    def delete(self, path: Path) -> None:
        """Remove a file, a link or a whole folder, if it is there."""
        missing = contextlib.suppress(FileNotFoundError, NotADirectoryError)
        with missing, self._folder(path.parent) as folder:
            if stat.S_ISDIR(os.lstat(path.name, dir_fd=folder).st_mode):
                shutil.rmtree(path.name, dir_fd=folder)
            else:
                os.unlink(path.name, dir_fd=folder)

    @contextlib.contextmanager
    def _folder(self, path: Path) -> Iterator[int]:
        """Open a folder of the run's one step at a time, so that a new link fails the step."""
        real = Path(os.path.realpath(path))
        tops = (top.resolve() for top in (self.module, self.home))
        top = next(filter(real.is_relative_to, tops), None)
        if top is None:
            raise FileNotFoundError(errno.ENOENT, "It leads out of the work directory", str(path))
        with contextlib.ExitStack() as opened:
            folder = None
            for step in (str(top), *real.relative_to(top).parts):
                folder = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                opened.callback(os.close, folder)
            assert folder is not None
            yield folder

    def entrypoint(self, relative: str) -> Path:
        """Return the directory in which to run."""
        directory = self.module / relative
        if not directory.is_dir() or not directory.resolve().is_relative_to(self.module.resolve()):
            raise WorkspaceError(
                f"the module has no directory {relative!r}. Correct spec.forProvider.entrypoint."
            )
        return directory

    def read_note(self, name: str) -> dict[str, str]:
        """Return a small JSON file that an earlier run wrote here, or {} if there is none."""
        try:
            return dict(json.loads((self.private / name).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def write_note(self, name: str, note: dict[str, str]) -> None:
        write_private(self.private / name, json.dumps(note).encode())

    def delete_note(self, name: str) -> None:
        (self.private / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield an empty directory, and remove it afterwards."""
        directory = self.home / "scratch"
        self.delete(directory)
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            self.delete(directory)

    def state_files(self) -> list[Path]:
        """List the files here that may be the only copy of a state."""
        found = []
        for directory, subdirectories, names in os.walk(self.module):
            subdirectories[:] = [name for name in subdirectories if name != ".terraform"]
            found += [Path(directory, name) for name in names if name.endswith(".tfstate")]
        # What we copied from the module's source is dated 1970; what the CLI has written is not.
        return [file for file in found if not file.is_symlink() and file.stat().st_mtime > 0]

    def errored_state(self) -> Path | None:
        """Return the state that a command here failed to save to its backend."""
        return next((file for file in self.state_files() if file.name == ERRORED_STATE), None)

    def clear(self, keep: Iterable[Path] = ()) -> None:
        """Empty the module's directory of all but `keep`, state, and what init knows of state."""
        states = self.state_files()
        kept = {*keep, *states, *(self.module.rglob(INIT_RECORD) if states else ())}
        self._prune(self.module, kept | {folder for file in kept for folder in file.parents})

    def _prune(self, directory: Path, keep: set[Path]) -> None:
        for path in directory.iterdir():
            if path not in keep:
                self.delete(path)
            elif path.is_dir() and not path.is_symlink():
                self._prune(path, keep)

    def remove(self) -> None:
        remove_tree(self.module)
        remove_tree(self.private)


@contextlib.contextmanager
def lock_workdir(root: Path, uid: str, stale_after_seconds: float = math.inf) -> Iterator[WorkDir]:
    """Lock a Workspace's directories, or raise `Pending` if a process here still has them."""
    private = root / f"{uid}{_PRIVATE}"
    try:
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(private / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        if error.errno in _NO_SPACE:
            raise WorkspaceError(DISK_IS_FULL) from error
        raise WorkspaceError(f"cannot use {root}: {error}. Make XP_TF_DIR writable.") from error
    try:
        _lock(descriptor, private / "lock", stale_after_seconds)
        (root / uid).mkdir(mode=0o700, exist_ok=True)
        os.utime(descriptor)
        with contextlib.ExitStack() as at_release:
            workdir = WorkDir(root / uid, private, descriptor, _token(descriptor), at_release)
            remove_tree(workdir.home)
            workdir.home.mkdir(mode=0o700)
            at_release.callback(remove_tree, workdir.home)
            yield workdir
    except OSError as error:
        if error.errno in _NO_SPACE:
            raise WorkspaceError(DISK_IS_FULL) from error
        raise
    finally:
        # Unlock outright: a daemon that a provisioner left behind shares this descriptor.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def list_workdirs(root: Path) -> Iterator[tuple[str, Path, float]]:
    """Yield each work directory's UID, its private directory and the seconds since it was held."""
    for lock in list(root.glob(f"*{_PRIVATE}/lock")):
        with contextlib.suppress(FileNotFoundError):
            idle = time.time() - lock.stat().st_mtime
            yield lock.parent.name.removesuffix(_PRIVATE), lock.parent, idle


def clean_entrypoint(entrypoint: str) -> str:
    """Drop every `..` and a leading `/`, so that the path stays in the work directory."""
    parts = PurePosixPath(entrypoint.replace("\0", "").lstrip("/")).parts
    return "/".join(part for part in parts if part != "..")


def write_private(path: Path, content: bytes, folder: int | None = None) -> None:
    """Write a file that only we can read, replacing a link rather than following it."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path, dir_fd=folder)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)


def remove_tree(folder: Path) -> None:
    """Remove a folder, even if a run has made parts of it read-only, as Go does its cache."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)


def _lock(descriptor: int, path: Path, stale_after_seconds: float) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The garbage collector may have removed the file between our open and our lock.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return
    except FileNotFoundError:
        pass
    except BlockingIOError:
        if time.time() - os.fstat(descriptor).st_mtime > stale_after_seconds:
            raise Halted(
                f"halted: a process of an earlier run still holds {path}, long past the timeout. "
                "Find it with `fuser`, and send it one SIGTERM."
            ) from None
    raise Pending(f"a process of an earlier run on this host still holds {path}")


def _token(descriptor: int) -> str:
    nonce = os.pread(descriptor, 64, 0)
    if not nonce:
        nonce = secrets.token_hex(8).encode()
        os.pwrite(descriptor, nonce, 0)
    # A volume can move to another node while its first user lives on, and locks do not follow.
    kernel = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()
    return f"{nonce.decode()}@{kernel}"
