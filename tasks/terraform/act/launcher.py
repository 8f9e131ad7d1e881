"""Set up a run's environment, the files that it names, and its confinement."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from tasks.terraform.act.cli import landlock, mirrors
from tasks.terraform.act.cli.binary import Binary
from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.disk import DiskWatch
from tasks.terraform.act.workdir import WorkDir
from tasks.terraform.decide.environment import (
    CERTIFICATE_VARIABLES,
    inherited_environment,
    is_ssh_key,
    launch_environment,
    team_environment,
)
from tasks.terraform.model.diagnostics import TRUST_REMEDY
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.inputs import Identity, Inputs
from tasks.terraform.settings import TerraformSettings

_CACHE = "TF_PLUGIN_CACHE_DIR"
_FILES_FOR_FETCHES = (*CERTIFICATE_VARIABLES, "NETRC")
# A provider makes a socket there, and a socket's whole path must fit in 108 bytes.
_LONGEST_TMPDIR = 80


def make_launcher(
    workdir: WorkDir, inputs: Inputs, settings: TerraformSettings, binary: str
) -> Launcher:
    """Build the launcher of the CLI and of git. Raises `Halted` if it cannot be confined."""
    confined = settings.confines(inputs.namespace)
    if confined and (obstacle := landlock.obstacle()):
        raise Halted(
            f"halted: this worker cannot confine the run. {obstacle} Move the workers to newer "
            f"nodes, or {TRUST_REMEDY}."
        )
    if confined or inputs.identity:
        inherited = team_environment(os.environ, settings.workspace_shared_env)
        inherited |= _furnish_home(workdir, inputs.identity)
    else:
        inherited = inherited_environment(os.environ)

    root, declared = workdir.module.parent, dict(inputs.env)
    cache = root / "plugin-cache"
    if confined:  # A team can write its cache, so no other team may run a provider from there.
        cache = root / "team-plugin-caches" / inputs.namespace
        declared[_CACHE] = str(cache)
    env = _environment(workdir, inputs, inherited, declared, cache)
    team_cache = cache if confined and _CACHE in env else None

    confinement = None
    if confined:
        certificates = [inherited[name] for name in CERTIFICATE_VARIABLES if inherited.get(name)]
        shared = map(Path, (binary, *certificates, *settings.workspace_shared_paths))
        confinement = landlock.Confinement(
            writable=[workdir.module, workdir.home, *([team_cache] if team_cache else [])],
            readable=[*shared, *mirrors.folders(os.environ)],
        )
    return Launcher(
        env,
        workdir.home,
        (workdir.descriptor,),
        confinement=confinement,
        check_disk=DiskWatch(workdir, team_cache),
    )


@contextlib.contextmanager
def plugin_cache_lock(
    launcher: Launcher, binary: Binary, raise_if_stopped: Callable[[], None]
) -> Iterator[None]:
    """Let one init at a time use a plugin cache. Plans and applies never wait here."""
    raise_if_stopped()
    cache = launcher.env.get(_CACHE)
    with contextlib.ExitStack() as held:
        while cache and not binary.locks_plugin_cache:
            # A team's lock is beside its cache, where the team cannot swap it for a link.
            file = f"{cache}.lock" if launcher.confined else Path(cache, ".init.lock")
            try:
                held.enter_context(FileLock(file).acquire(timeout=0.2, poll_interval=0.02))
                break
            except Timeout:
                raise_if_stopped()
        yield


def _furnish_home(workdir: WorkDir, identity: Identity | None) -> dict[str, str]:
    """Write what stands in for the worker's own home, and return the variables that name it."""
    home = workdir.home
    env = {"HOME": str(home), "TMPDIR": str(_temporary_directory(workdir))}

    def provide(variable: str, path: Path, text: str) -> None:
        path.parent.mkdir(exist_ok=True)
        workdir.write(path, text.encode())
        env[variable] = str(path)

    provide("TF_CLI_CONFIG_FILE", home / "providers.tfrc", mirrors.cli_config(os.environ))
    if identity:
        provide("KUBECONFIG", home / ".kube/config", identity.kubeconfig)
        env |= identity.aws_env
    if identity and identity.aws_token:
        provide("AWS_WEB_IDENTITY_TOKEN_FILE", home / "aws-token", identity.aws_token)
    return env


def _temporary_directory(workdir: WorkDir) -> Path:
    folder = workdir.home / "tmp"
    folder.mkdir(exist_ok=True)
    if len(bytes(folder)) <= _LONGEST_TMPDIR:
        return folder
    link = Path(tempfile.gettempdir(), f"reconfleet-{secrets.token_hex(6)}")
    link.symlink_to(folder)
    workdir.at_release.callback(link.unlink, missing_ok=True)
    return link


def _environment(
    workdir: WorkDir,
    inputs: Inputs,
    inherited: Mapping[str, str],
    declared: Mapping[str, str],
    cache: Path,
) -> dict[str, str]:
    folder, credentials = workdir.home / "credentials", inputs.credentials
    folder.mkdir(exist_ok=True)

    def written(name: str) -> Path:
        # ssh refuses a key that has a BOM or CRLFs, or that lacks its last newline.
        lines = credentials[name].removeprefix(b"\xef\xbb\xbf").splitlines()
        workdir.write(folder / name, b"".join(line + b"\n" for line in lines))
        return folder / name

    def if_given(name: str) -> Path | None:
        return written(name) if name in credentials else None

    # A fetch comes before the credentials are beside the module, and runs in another folder.
    named = {name: declared.get(name, "").removeprefix("./") for name in _FILES_FOR_FETCHES}
    placed = {name: str(written(file)) for name, file in named.items() if file in credentials}
    env = launch_environment(
        inherited,
        {**declared, **placed},
        plugin_cache=cache if inputs.config.plugin_cache else None,
        cli_config=if_given(".terraformrc"),
        git_credentials=if_given(".git-credentials"),
        ssh_keys=[written(name) for name, data in credentials.items() if is_ssh_key(name, data)],
        known_hosts=if_given("known_hosts"),
    )
    if chosen := env.get(_CACHE):
        if not Path(chosen).is_absolute():
            raise WorkspaceError(f"{_CACHE} is {chosen!r}. Give an absolute path.")
        Path(chosen).mkdir(mode=0o700, parents=True, exist_ok=True)
    return env
