"""Confine a child process, or one call of our own, with the kernel's Landlock.

What is confined reaches only the paths that it is given and the system's programs, and can signal
or inspect only the processes that it starts. The network stays open.
"""

import os
import platform
import shutil
import stat
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import landlockpy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope

T = TypeVar("T")

# Earlier versions would let a module kill the worker, which runs as the same user.
_OLDEST_ABI = 6

_FILE_RIGHTS = AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.EXECUTE | AccessFS.TRUNCATE
_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
# No named pipes: the worker would hang when it opened one that stood in for a file.
_WRITE = landlockpy.flags.fs_for_abi(landlockpy.flags.LATEST_ABI) & ~(
    AccessFS.MAKE_FIFO | AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK | AccessFS.IOCTL_DEV
)

# Not all of /etc or /usr, where Secrets get mounted, nor of /proc, which has every command line.
_SYSTEM = {
    "/": "bin sbin lib lib64",
    "/usr": "bin sbin lib lib64 libexec share",
    "/usr/local": "bin sbin lib lib64 libexec share",
    "/etc": "alternatives ca-certificates crypto-policies gai.conf group host.conf hosts "
    "ld.so.cache localtime mime.types nsswitch.conf os-release passwd protocols resolv.conf "
    "services pki/ca-trust pki/tls/certs pki/tls/openssl.cnf ssl/cert.pem ssl/certs "
    "ssl/openssl.cnf ssh/ssh_config ssh/ssh_config.d ssh/ssh_known_hosts",
    "/proc": "cpuinfo meminfo",
    "/dev": "random urandom zero",
}
_SYSTEM_PATHS = [Path(top, name) for top, names in _SYSTEM.items() for name in names.split()]

# The child confines itself. If a thread of ours did so before starting it, the two would share a
# domain, and the child could read the worker's memory through that thread. Python's `preexec_fn`
# is unsafe beside threads. The child's variables come with a prefix, so that none of them, such as
# LD_PRELOAD, acts before the rules do.
_ENTER = """
import _signal, ctypes, posix, sys
PR_SET_NO_NEW_PRIVS, LANDLOCK_RESTRICT_SELF = 38, 446
libc, ruleset = ctypes.CDLL(None, use_errno=True), int(sys.argv[1])
if libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or libc.syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0):
    sys.exit(f"Error: cannot confine the run: {posix.strerror(ctypes.get_errno())}")
posix.close(ruleset)
_signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
env = {name[1:]: value for name, value in posix.environ.items() if name.startswith(b":")}
try:
    posix.execve(sys.argv[2], sys.argv[2:], env)
except OSError as error:
    sys.exit(f"Error: cannot start {sys.argv[2]}: {error.strerror}")
"""


def obstacle() -> str | None:
    """Say why this machine cannot confine a run, or return None if it can."""
    try:
        abi = landlockpy.abi_version()
    except OSError as error:
        return f"Landlock is refused here ({error.strerror}), probably by a seccomp profile."
    if abi >= _OLDEST_ABI:
        return None
    found = f"Landlock version {abi}" if abi else "no Landlock"
    return (
        f"{platform.system()} {platform.release()} has {found}, and confinement needs version "
        f"{_OLDEST_ABI}, from Linux 6.12."
    )


@dataclass(frozen=True)
class Confinement:
    """What a run may reach, beside the system's programs. A missing path is left out."""

    writable: Sequence[Path]
    readable: Sequence[Path]

    @contextmanager
    def command(
        self, argv: Sequence[str], env: Mapping[str, str]
    ) -> Iterator[tuple[list[str], dict[str, str], int]]:
        """Yield the arguments, environment and descriptor with which to start `argv` confined."""
        program = shutil.which(argv[0], path=env.get("PATH")) or argv[0]
        prefixed = {f":{name}": value for name, value in env.items()}
        # Our own Python may need this. A relative entry would be looked up among the run's files.
        libraries = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        prefixed["LD_LIBRARY_PATH"] = os.pathsep.join(filter(os.path.isabs, libraries))
        with self._ruleset() as ruleset:
            descriptor = ruleset.fileno()
            enter = [sys.executable, "-I", "-S", "-c", _ENTER, str(descriptor)]
            yield [*enter, program, *argv[1:]], prefixed, descriptor

    def call(self, function: Callable[[], T]) -> T:
        """Call a function in a confined thread, so that no link that a run plants misleads it."""
        python = [Path(sys.prefix), Path(sys.base_prefix), *_library_folders()]

        def confined() -> T:
            with replace(self, readable=[*self.readable, *python])._ruleset() as ruleset:
                ruleset.restrict()
            return function()

        with ThreadPoolExecutor(1, "confined") as thread:
            return thread.submit(confined).result()

    @contextmanager
    def _ruleset(self) -> Iterator[Ruleset]:
        scopes = Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
        with Ruleset(handled_net=AccessNet.NONE, scoped=scopes) as ruleset:
            for path in (*_SYSTEM_PATHS, *self.readable):
                _allow(ruleset, path, _READ)
            for path in (Path(os.devnull), *self.writable):
                _allow(ruleset, path, _WRITE)
            yield ruleset


def _allow(ruleset: Ruleset, path: Path, rights: AccessFS) -> None:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        is_folder = stat.S_ISDIR(path.stat().st_mode)
        ruleset.allow_path(path, rights if is_folder else rights & _FILE_RIGHTS)


def _library_folders() -> list[Path]:
    """Return where imports come from, but not the current directory, which may hold anything."""
    return [Path(entry) for entry in sys.path if entry.endswith("-packages")]
