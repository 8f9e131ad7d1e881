"""Bring a work directory up to date with a Workspace's inputs, running init only if they changed.

The decision comes from the inputs, never from the directory, whose content every command alters.
"""

import contextlib
import fcntl
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.binary import Binary
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.cli.process import Launcher, Listener
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.state import backend
from tasks.terraform.act.state.backend import Backend, StateSecret
from tasks.terraform.act.state.declaration import declared_backend
from tasks.terraform.act.state.journal import StateLocked
from tasks.terraform.act.workdir import INIT_RECORD, WorkDir, clean_entrypoint, write_private
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.inputs import Inputs, Revision

_MODULE_NOTE = "module.json"
_INIT_NOTE = "init.json"

_CONFIGURATION = "crossplane-provider-config.tf"
_BACKEND_FILE = "crossplane.remote.tfbackend"
_VAR_FILE = "crossplane-provider-terraform-{}.tfvars"
_SUPPLIED_BACKEND = "reconfleet-backend.tf.json"
_INIT_ATTEMPTS = 4


@dataclass(frozen=True)
class CliContext:
    """What one pass needs in order to run the CLI."""

    label: str
    """Names the Workspace in the log."""
    workdir: WorkDir
    binary: Binary
    deadline: Deadline
    redactor: Redactor
    supplied: StateSecret
    """Where the state goes if the module declares no backend."""
    allow_local_state: bool
    follow: Callable[[str], Listener] | None = None


@dataclass(frozen=True)
class PreparedModule:
    terraform: Terraform
    backend: Backend
    revision: str
    variables: list[str] = field(repr=False)
    inputs: Inputs
    is_supplied: bool
    """Whether the backend is the one that we supply."""

    def mentions(self, word: str) -> bool:
        """Whether the root module's own files hold this word."""
        files = (file for file in self.terraform.directory.glob("*.t[fo]*") if file.is_file())
        return any(word.encode() in file.read_bytes() for file in files)


RunCommand = Callable[[Terraform, Command, Deadline], object]


@dataclass(frozen=True)
class WrittenModule:
    """A module with its inputs beside it, on which init may not have run."""

    terraform: Terraform
    declared: str | None
    """The type of its own backend. With None, it has been supplied one."""
    variables: list[str] = field(repr=False)


def write_inputs(cli: CliContext, inputs: Inputs, launcher: Launcher) -> WrittenModule:
    directory = _directory(cli.workdir, inputs)
    variables = _write_files(directory, inputs)
    declared = _declare_backend(cli, inputs, directory, launcher.env)
    terraform = Terraform(
        cli.binary.path, launcher, directory, inputs.workspace, cli.label, cli.redactor, cli.follow
    )
    return WrittenModule(terraform, declared, variables)


def prepare(
    cli: CliContext, inputs: Inputs, module: WrittenModule, revision: Revision, run: RunCommand
) -> PreparedModule:
    """Run init if it is needed, and check the backend that it settled on."""
    terraform, declared = module.terraform, module.declared
    _initialise(cli, inputs, terraform, declared, run)
    env = terraform.launcher.env
    found = backend.initialised_backend(terraform.directory, env, inputs.workspace)
    _check_backend(cli, found.type, inputs.workspace)
    return PreparedModule(terraform, found, revision.id, module.variables, inputs, not declared)


def installed_revision(workdir: WorkDir, inputs: Inputs) -> Revision:
    """Return the module's revision here, or none if its source or the files beside it changed."""
    note = workdir.read_note(_MODULE_NOTE)
    layout = _layout(inputs) + installed_subdirectory(workdir)
    intact = note.get("layout") == layout and any(workdir.module.iterdir())
    return Revision(note["revision"], note["etag"]) if intact else Revision()


def installed_subdirectory(workdir: WorkDir) -> str:
    """Return where the module is in the work directory, if its whole source had to be kept."""
    return workdir.read_note(_MODULE_NOTE).get("subdirectory", "")


def record_revision(
    workdir: WorkDir, inputs: Inputs, revision: Revision, subdirectory: str
) -> None:
    # The layout has it too, so that a release which knows of no subdirectory fetches afresh.
    note = {"layout": _layout(inputs) + subdirectory, "subdirectory": subdirectory}
    workdir.write_note(_MODULE_NOTE, note | {"revision": revision.id, "etag": revision.etag})


def drop_nested_modules(workdir: WorkDir, inputs: Inputs) -> None:
    """Make init run again and fetch the modules that it downloaded, if there are any."""
    modules = _directory(workdir, inputs) / ".terraform/modules"
    if modules.is_dir() and any(path.is_dir() for path in modules.iterdir()):
        workdir.delete_note(_INIT_NOTE)
        shutil.rmtree(modules)


def _directory(workdir: WorkDir, inputs: Inputs) -> Path:
    entrypoint = clean_entrypoint(inputs.parameters.entrypoint)
    return workdir.entrypoint(str(PurePosixPath(installed_subdirectory(workdir), entrypoint)))


def invalidate(workdir: WorkDir) -> None:
    """Make the next pass fetch the module and run init again."""
    workdir.delete_note(_MODULE_NOTE)
    workdir.delete_note(_INIT_NOTE)


def _layout(inputs: Inputs) -> str:
    return _digest(
        inputs.source.identity,
        inputs.parameters.entrypoint,
        inputs.config.configuration,
        sorted(inputs.credentials),
        bool(inputs.config.backend_file),
    )


def _write_files(directory: Path, inputs: Inputs) -> list[str]:
    """Write what comes from Kubernetes, and return the arguments that pass the variables."""
    files = dict(inputs.credentials)
    if inputs.config.configuration:
        files[_CONFIGURATION] = inputs.config.configuration.encode()
    if inputs.config.backend_file:
        files[_BACKEND_FILE] = inputs.config.backend_file.encode()
    # The last definition wins, so this order is part of the contract.
    variables = [f"-var={var.key}={var.value}" for var in inputs.parameters.vars]
    var_files = list(inputs.var_files)
    if inputs.parameters.varmap is not None:
        var_files.append(("JSON", json.dumps(inputs.parameters.varmap).encode()))
    for index, (syntax, content) in enumerate(var_files):
        name = _VAR_FILE.format(index) + (".json" if syntax == "JSON" else "")
        files[name] = content or (b"{}" if syntax == "JSON" else b"")
        variables.append(f"-var-file={name}")
    for stale in directory.glob(_VAR_FILE.format("*") + "*"):
        stale.unlink()
    for name, content in files.items():
        write_private(directory / name, content)
    return variables


def _declare_backend(
    cli: CliContext, inputs: Inputs, directory: Path, env: Mapping[str, str]
) -> str | None:
    """Return the type of the declared backend, or supply one and return None."""
    (directory / _SUPPLIED_BACKEND).unlink(missing_ok=True)
    declared = declared_backend(directory, tofu=cli.binary.is_tofu)
    _check_backend(cli, declared or "kubernetes", inputs.workspace)
    if declared:
        return declared
    if inputs.config.backend_file:
        raise WorkspaceError(
            "its ProviderConfig has a backendFile, but no backend is declared. Add a backend "
            "block to the module or to the ProviderConfig's configuration."
        )
    declaration = backend.supplied_declaration(cli.supplied, env)
    write_private(directory / _SUPPLIED_BACKEND, declaration.encode())
    return None


def _check_backend(cli: CliContext, backend_type: str, workspace: str) -> None:
    if backend_type in ("local", "inmem") and not cli.allow_local_state:
        raise WorkspaceError(
            "it uses local state, which is lost when its shard moves. Declare a remote backend, "
            "or none to have one supplied. With one replica and XP_TF_DIR on a persistent "
            "volume, you may set WORKSPACE_ALLOW_LOCAL_STATE=true."
        )
    backend.check_workspace_name(workspace, backend_type)


def _initialise(
    cli: CliContext, inputs: Inputs, terraform: Terraform, declared: str | None, run: RunCommand
) -> None:
    env = terraform.launcher.env
    # Init refuses a workspace that does not exist yet, once any other does. A supplied backend
    # has no other.
    workspace = inputs.workspace if declared in (None, *backend.HOSTED) else "default"
    note = {
        "inputs": _digest(
            str(cli.binary),
            [workspace, inputs.workspace, cli.supplied.namespace],
            [inputs.config.backend_file, inputs.parameters.init_args],
            {name: hashlib.sha256(data).hexdigest() for name, data in inputs.credentials.items()},
            {k: v for k, v in env.items() if k in inputs.env or k.startswith(("TF_", "KUBEC"))},
        )
    }
    record = terraform.directory / INIT_RECORD
    if cli.workdir.read_note(_INIT_NOTE) == note and record.exists():
        return
    cli.workdir.delete_note(_INIT_NOTE)
    backend_file = _BACKEND_FILE if inputs.config.backend_file else None
    command = commands.init(backend_file, inputs.parameters.init_args, workspace)
    for attempts_left in reversed(range(_INIT_ATTEMPTS)):
        # Start as a cold replica would, so that a changed backend never prompts a migration.
        # Local state is the exception: without the record, init would offer to migrate it.
        if declared != "local":
            record.unlink(missing_ok=True)
        try:
            with plugin_cache(cli, env):
                run(terraform, command, cli.deadline)
            break
        except StateLocked:
            if not attempts_left:
                raise
        except CommandFailed as failure:
            if "state migration" in failure.text and (files := cli.workdir.state_files()):
                raise Halted(
                    f"halted: this replica holds a local state, {files[0]}, that its backend does "
                    "not know. `state push` it to the backend, then remove the file."
                ) from failure
            # Any other failure to lock may have left our own lock, which the next pass releases.
            if not attempts_left or not failure.lost_a_race:
                raise
        time.sleep(0.25)  # The first inits on a new backend race to create its `default` state.
    cli.workdir.write_note(_INIT_NOTE, note)


@contextlib.contextmanager
def plugin_cache(cli: CliContext, env: Mapping[str, str]) -> Iterator[None]:
    """Let one init at a time use a plugin cache. Plans and applies never wait here."""
    cli.deadline.raise_if_stopped()
    cache = env.get("TF_PLUGIN_CACHE_DIR")
    if not cache or cli.binary.locks_plugin_cache:
        yield
        return
    with Path(cache, ".init.lock").open("a") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                cli.deadline.raise_if_stopped()
                time.sleep(0.02)
        yield


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
