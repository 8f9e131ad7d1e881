"""A Workspace's files on one host. They are a cache: any of them but state can be rebuilt.

`<root>/<uid>` holds the module, where provider-terraform keeps it, so that absolute paths in
adopted state stay true. `<root>/<uid>.run` holds our own files. Whoever uses either holds a file
lock, which each child inherits: a free lock proves that no earlier launch here is still running.
"""

import contextlib
import fcntl
import json
import math
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from app.api import Pending
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.state import ERRORED_STATE

INIT_RECORD = ".terraform/terraform.tfstate"
"""Where init records the backend. Despite its name, it is not a state."""
_PRIVATE = ".run"
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class WorkDir:
    module: Path
    private: Path
    descriptor: int
    token: str
    """Identifies this lock file and boot. While we hold the lock, a run with this token is dead."""

    @property
    def saved_plan(self) -> Path:
        """Where this pass's plan goes. It holds secrets, so it is removed when the pass ends."""
        return self.private / "plan"

    def entrypoint(self, relative: str) -> Path:
        """Return the directory in which to run."""
        directory = self.module / relative
        if not directory.is_dir() or not directory.resolve().is_relative_to(self.module.resolve()):
            raise WorkspaceError(
                f"the module has no directory {relative!r}. Correct spec.forProvider.entrypoint."
            )
        return directory

    def read_note(self, name: str) -> dict[str, str]:
        """Return a small JSON file that an earlier pass wrote here, or {} if there is none."""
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
        directory = self.private / "scratch"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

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

    def clear(self) -> None:
        """Empty the module's directory of everything but state, and what init knows of it."""
        keep = self.state_files()
        if keep:
            keep += self.module.rglob(INIT_RECORD)
        _prune(self.module, {path for file in keep for path in (file, *file.parents)})

    def remove(self) -> None:
        shutil.rmtree(self.module, ignore_errors=True)
        shutil.rmtree(self.private, ignore_errors=True)


@contextlib.contextmanager
def lock_workdir(root: Path, uid: str, stale_after_seconds: float = math.inf) -> Iterator[WorkDir]:
    """Lock a Workspace's directories, or raise `Pending` if a process here still has them."""
    private = root / f"{uid}{_PRIVATE}"
    try:
        private.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(private / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise WorkspaceError(f"cannot use {root}: {error}. Make XP_TF_DIR writable.") from error
    try:
        _lock(descriptor, private / "lock", stale_after_seconds)
        (root / uid).mkdir(mode=0o700, exist_ok=True)
        os.utime(descriptor)
        workdir = WorkDir(root / uid, private, descriptor, _token(descriptor))
        try:
            yield workdir
        finally:
            workdir.saved_plan.unlink(missing_ok=True)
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


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only we can read, replacing a link rather than following it."""
    path.unlink(missing_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)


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
                f"halted: a process of an earlier pass still holds {path}, long past the timeout. "
                "Find it with `fuser`, and send it one SIGTERM."
            ) from None
    raise Pending(f"a process of an earlier pass on this host still holds {path}")


def _token(descriptor: int) -> str:
    nonce = os.pread(descriptor, 64, 0)
    if not nonce:
        nonce = secrets.token_hex(8).encode()
        os.pwrite(descriptor, nonce, 0)
    # A volume can move to another node while its first user lives on, and locks do not follow.
    kernel = _BOOT_ID.read_text().strip() if _BOOT_ID.exists() else socket.gethostname()
    return f"{nonce.decode()}@{kernel}"


def _prune(directory: Path, keep: set[Path]) -> None:
    for path in directory.iterdir():
        if path.is_dir() and not path.is_symlink():
            _prune(path, keep) if path in keep else shutil.rmtree(path)
        elif path not in keep:
            path.unlink()
