"""Find the programs that the sandbox runs, fetching pinned builds from conda-forge once.

A program in the folder named by SANDBOX_BIN_DIR wins over ours. PATH is never searched:
whatever kubectl or terraform happens to be installed must not change what a test proves.
"""

import asyncio
import fcntl
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from app.sandbox.errors import SandboxError

CHANNEL = "conda-forge"
SUPPLIED = "SANDBOX_BIN_DIR"
REGISTRIES = ("registry.terraform.io", "registry.opentofu.org")


@dataclass(frozen=True)
class Package:
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def prefix(self) -> Path:
        return cache_directory() / f"{self.name}-{self.version}"

    @property
    def marker(self) -> Path:
        """Written last, so that an interrupted download is never taken for a whole one."""
        return self.prefix / ".complete"


_KUBERNETES = "1.34.3"
_REDIS = Package("redis-server", "8.8.0")

PROGRAMS = {
    "etcd": Package("etcd", "3.4.16"),
    "kube-apiserver": Package("kubernetes-server", _KUBERNETES),
    "kube-controller-manager": Package("kubernetes-server", _KUBERNETES),
    "kubectl": Package("kubernetes-client", _KUBERNETES),
    "redis-server": _REDIS,
    "redis-sentinel": _REDIS,
    "redis-cli": _REDIS,
    "tofu": Package("opentofu", "1.11.5"),
    # Only tests ask for the rest.
    "terraform": Package("terraform", "1.15.5"),
    "valkey-server": Package("valkey-server", "9.1.0"),
    "helm": Package("kubernetes-helm", "4.2.0"),
    "docker-compose": Package("docker-compose", "5.5.1"),
    "actionlint": Package("actionlint", "1.7.12"),
    "prometheus": Package("prometheus", "2.34.0"),
    "postgres": Package("postgresql", "18.6"),
    "moto_server": Package("moto", "5.1.22"),
    "sshd": Package("openssh", "10.5p1"),
}
ESSENTIAL = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "redis-server", "tofu")

PROVIDERS = {
    "null": Package("terraform-provider-null", "3.3.0"),
    "random": Package("terraform-provider-random", "3.9.0"),
    "local": Package("terraform-provider-local", "2.9.0"),
    "time": Package("terraform-provider-time", "0.14.0"),
    # Only tests ask for the rest.
    "external": Package("terraform-provider-external", "2.4.0"),
    "aws": Package("terraform-provider-aws", "6.46.0"),
}
MIRRORED = ("null", "random", "local", "time")


def cache_directory() -> Path:
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return root.absolute() / "reconfleet" / f"{sys.platform}-{platform.machine()}"


def tool(name: str) -> Path:
    """Return the path of a program in PROGRAMS, downloading it if need be."""
    if supplied := _supplied(name):
        if not os.access(supplied, os.X_OK):
            raise SandboxError(f"{supplied} is not executable. Run chmod +x on it, or remove it.")
        return supplied
    _ensure([PROGRAMS[name]])
    return PROGRAMS[name].prefix / "bin" / name


def fetch() -> None:
    """Download all that a sandbox needs, so that it can later start without a network."""
    programs = [PROGRAMS[name] for name in ESSENTIAL if not _supplied(name)]
    providers = [] if _supplied("providers") else [PROVIDERS[name] for name in MIRRORED]
    _ensure([*programs, *providers])


def provider_mirror(directory: Path, names: Sequence[str] = MIRRORED) -> Path:
    """Lay out an unpacked filesystem mirror in `directory`, unless the user supplied one.

    Terraform and OpenTofu expand `hashicorp/null` to different hosts, so it holds both.
    """
    if supplied := _supplied("providers"):
        return supplied
    _ensure(PROVIDERS[name] for name in names)
    for name in names:
        unpacked = PROVIDERS[name].prefix / "plugins" / REGISTRIES[0] / "hashicorp" / name
        for registry in REGISTRIES:
            target = directory / registry / "hashicorp" / name
            shutil.copytree(unpacked, target, copy_function=_link, dirs_exist_ok=True)
    return directory


def _link(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    Path(target).symlink_to(source)


def _supplied(name: str) -> Path | None:
    folder = os.environ.get(SUPPLIED)
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise SandboxError(f"{SUPPLIED}={folder} is not a folder. Correct it, or unset it.")
    path = Path(folder, name).absolute()
    return path if path.exists() else None


def _missing(packages: Iterable[Package]) -> list[Package]:
    return [package for package in dict.fromkeys(packages) if not package.marker.exists()]


def _ensure(packages: Iterable[Package]) -> None:
    missing = _missing(packages)
    if not missing:
        return
    cache = cache_directory()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        lock = (cache / ".lock").open("w")
    except OSError as error:
        raise SandboxError(
            f"Cannot write to {cache}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you own."
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say(f"Waiting for another process to finish its downloads into {cache}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := _missing(missing):
            asyncio.run(_download(missing))


async def _download(packages: list[Package]) -> None:
    try:
        import rattler
        from rattler import exceptions
    except ImportError as error:
        raise SandboxError(
            "The sandbox's dependencies are missing. Install reconfleet with its sandbox extra."
        ) from error

    downloads = cache_directory() / "downloads"
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    _say(f"Downloading from {CHANNEL} into {cache_directory()} (first run only)")
    for number, package in enumerate(packages, start=1):
        _say(f"  [{number}/{len(packages)}] {package}")
        shutil.rmtree(package.prefix, ignore_errors=True)
        try:
            records = await rattler.solve(
                [CHANNEL],
                [f"{package.name}=={package.version}"],
                gateway=gateway,
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(
                records,
                package.prefix,
                cache_dir=downloads / "packages",
                show_progress=sys.stderr.isatty(),
            )
        except exceptions.SolverError as error:
            raise SandboxError(
                f"{CHANNEL} has no build of {package} for {sys.platform} on {platform.machine()}. "
                f"Use docker-compose, or {_supply_advice(package)}"
            ) from error
        except (exceptions.GatewayError, exceptions.InstallerError, exceptions.IoError) as error:
            raise SandboxError(
                f"Could not download {package}: {' '.join(str(error).split())}\n"
                "Check the network, HTTPS_PROXY and the free disk space, then run again: "
                f"finished downloads are kept. Or {_supply_advice(package)}"
            ) from error
        package.marker.touch()


def _supply_advice(package: Package) -> str:
    names = [name for name, source in PROGRAMS.items() if source == package]
    what = ", ".join(names) or 'a Terraform filesystem mirror named "providers"'
    return f"put {what} in a folder and set {SUPPLIED} to it."


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
