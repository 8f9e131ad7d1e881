"""Write a Workspace's inputs beside its module, and run init only if it would do something new."""

import hashlib
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.install import installed_files, write_beside
from tasks.terraform.act.launcher import plugin_cache_lock
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state import backend
from tasks.terraform.act.state.backend import Backend
from tasks.terraform.act.state.endpoint import serve_state
from tasks.terraform.act.state.journal import StateLocked
from tasks.terraform.act.workdir import INIT_RECORD, WorkDir, clean_entrypoint
from tasks.terraform.decide.arguments import variable_arguments
from tasks.terraform.model import provider_versions
from tasks.terraform.model.declarations import Declarations, configuration_files
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import Halted, WorkspaceError
from tasks.terraform.model.inputs import Inputs, Revision

CODE_NOTE = "code.json"
NESTED_MODULES = ".terraform/modules"
_MODULE_NOTE = "module.json"
_INIT_NOTE = "init.json"

_CONFIGURATION = "crossplane-provider-config.tf"
_BACKEND_FILE = "crossplane.remote.tfbackend"
_VAR_FILE = "crossplane-provider-terraform-{}.tfvars"
_SUPPLIED_BACKEND = "reconfleet-backend.tf.json"
_LOCK_FILE = ".terraform.lock.hcl"
_INIT_ATTEMPTS = 4


@dataclass(frozen=True)
class Module:
    """A module with its inputs beside it, on which init may not have run."""

    terraform: Terraform
    inputs: Inputs
    revision: str
    variables: list[str] = field(repr=False)
    """The arguments that pass them."""
    files: dict[str, bytes] = field(repr=False)
    """The root module's configuration."""
    declarations: Declarations = field(repr=False)

    @property
    def declared(self) -> str | None:
        """The type of its own backend. With None, it has been supplied one."""
        return self.declarations.backend

    def mentions(self, word: str) -> bool:
        return any(word.encode() in content for content in self.files.values())


def write_inputs(run: WorkspaceRun, inputs: Inputs, launcher: Launcher, revision: str) -> Module:
    directory = _directory(run.workdir, inputs)
    variables = _write_files(run.workdir, directory, inputs)
    run.workdir.delete(directory / _SUPPLIED_BACKEND)
    files, declarations = _read_module(run, directory)
    _check_backend(run, declarations.backend or "kubernetes", inputs.workspace)
    if declarations.backend is None:
        _supply_backend(run, inputs, launcher, directory)
    label, follow = run.workspace.key.label, run.recorder.begin if run.recorder else None
    given = variable_arguments([*inputs.parameters.apply_args, *inputs.parameters.init_args])
    early = dict.fromkeys(run.binary.early_evaluators, (*variables, *given))
    # It masks the addresses of created resources, which must still match those in a plan.
    redact = run.redactor.whole_values
    terraform = Terraform(
        run.binary.path, launcher, directory, inputs.workspace, label, redact, early, follow
    )
    return Module(terraform, inputs, revision, variables, files, declarations)


def initialise(run: WorkspaceRun, module: Module) -> Backend:
    """Run init if it is needed, and return the backend that it settled on."""
    workdir, terraform, inputs = run.workdir, module.terraform, module.inputs
    directory, earlier = terraform.directory, workdir.read_note(_INIT_NOTE)
    note = {"requirements": _requirements(run, module), "settings": _settings(run, module)}

    def with_lock_file() -> dict[str, str]:
        kept = run.writer.latest.annotations.get(provider_versions.ANNOTATION)
        return note | {"lock": _digest(workdir.read(directory / _LOCK_FILE), kept)}

    if earlier != with_lock_file() or not (directory / INIT_RECORD).exists():
        workdir.delete_note(_INIT_NOTE)
        if earlier.get("requirements") != note["requirements"]:
            workdir.delete(directory / ".terraform/providers")
            workdir.delete(directory / NESTED_MODULES)
        workdir.write_note(CODE_NOTE, {"root": workdir.read_note(CODE_NOTE)["root"]})
        _init_with_kept_versions(run, module)
        workdir.write_note(_INIT_NOTE, with_lock_file())
    if module.declared is None:
        return backend.supplied_backend(run.supplied.place)
    found = backend.initialised_backend(workdir, terraform, inputs.workspace)
    _check_backend(run, found.type, inputs.workspace)
    return found


def installed_revision(workdir: WorkDir, inputs: Inputs) -> Revision:
    """Return the module's revision here, or none if its source or the files beside it changed."""
    note = workdir.read_note(_MODULE_NOTE)
    intact = note.get("layout") == _layout(inputs) and any(workdir.module.iterdir())
    intact = intact and "root" in workdir.read_note(CODE_NOTE)
    return Revision(note["revision"], note["etag"]) if intact else Revision()


def installed_subdirectory(workdir: WorkDir) -> str:
    """Return where the module is in the work directory, if its whole source had to be kept."""
    return workdir.read_note(_MODULE_NOTE).get("subdirectory", "")


def record_revision(
    workdir: WorkDir, inputs: Inputs, revision: Revision, subdirectory: str
) -> None:
    note = {"layout": _layout(inputs), "subdirectory": subdirectory}
    workdir.write_note(_MODULE_NOTE, note | {"revision": revision.id, "etag": revision.etag})


def forget_revision(workdir: WorkDir) -> None:
    workdir.delete_note(_MODULE_NOTE)


def invalidate(workdir: WorkDir) -> None:
    """Make the next run fetch the module and run init again."""
    forget_revision(workdir)
    workdir.delete_note(_INIT_NOTE)


def drop_nested_modules(workdir: WorkDir, inputs: Inputs) -> None:
    """Make init run again and fetch the modules that it downloaded, if there are any."""
    modules = _directory(workdir, inputs) / NESTED_MODULES
    if modules.is_dir() and any(path.is_dir() for path in modules.iterdir()):
        workdir.write_note(_INIT_NOTE, workdir.read_note(_INIT_NOTE) | {"settings": ""})
        workdir.delete(modules)


def _directory(workdir: WorkDir, inputs: Inputs) -> Path:
    entrypoint = clean_entrypoint(inputs.parameters.entrypoint)
    return workdir.entrypoint(str(PurePosixPath(installed_subdirectory(workdir), entrypoint)))


def _layout(inputs: Inputs) -> str:
    # A credential may have overwritten one of the module's own files.
    return _digest(inputs.source.identity, inputs.parameters.entrypoint, sorted(inputs.credentials))


def _write_files(workdir: WorkDir, directory: Path, inputs: Inputs) -> list[str]:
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
    write_beside(workdir, directory, files)
    return variables


def _read_module(run: WorkspaceRun, directory: Path) -> tuple[dict[str, bytes], Declarations]:
    names = configuration_files(
        (file.name for file in directory.iterdir()), tofu=run.binary.is_tofu
    )
    files = {name: run.workdir.read(directory / name) or b"" for name in names}
    declarations = Declarations()
    for name, content in files.items():
        declarations.add(name, content)
    return files, declarations


def _supply_backend(run: WorkspaceRun, inputs: Inputs, launcher: Launcher, directory: Path) -> None:
    if inputs.config.backend_file:
        raise WorkspaceError(
            "its ProviderConfig has a backendFile, but no backend is declared. Add a backend "
            "block to the module or to the ProviderConfig's configuration."
        )
    # Only this file changes from run to run. If the backend's settings did, each would need init.
    kubeconfig = run.workdir.home / "state-kubeconfig"
    declaration = backend.supplied_declaration(run.supplied.place, kubeconfig, launcher.env)
    serving = serve_state(run.supplied, None if run.is_preview else run.worker.name)
    url, password = run.workdir.at_release.enter_context(serving)
    run.redactor.add(password)
    run.workdir.write(kubeconfig, backend.kubeconfig_for(url))
    run.workdir.write(directory / _SUPPLIED_BACKEND, declaration)


def _check_backend(run: WorkspaceRun, backend_type: str, workspace: str) -> None:
    if backend_type in ("local", "inmem") and not run.settings.workspace_allow_local_state:
        raise WorkspaceError(
            "it uses local state, which is lost when its shard moves. Declare a remote backend, "
            "or none to have one supplied. With one replica and XP_TF_DIR on a persistent "
            "volume, you may set WORKSPACE_ALLOW_LOCAL_STATE=true."
        )
    backend.check_workspace_name(workspace, backend_type)


def _requirements(run: WorkspaceRun, module: Module) -> str:
    """Digest what the module, and each local module that it calls, asks init to install."""
    top, launcher = run.workdir.module.resolve(), module.terraform.launcher
    found = {module.terraform.directory.resolve(): module.declarations}
    pending = list(found)
    while pending:
        caller = pending.pop()
        for source in found[caller].local_sources:
            called = Path(os.path.realpath(caller / source.replace("\0", "")))
            if called.is_relative_to(top) and called not in found and called.is_dir():
                found[called] = _read_module(run, called)[1]
                pending.append(called)
    parts: list[object] = [run.binary, launcher.confined, launcher.env.get("TF_PLUGIN_CACHE_DIR")]
    parts += [[path, sorted(each.requirements)] for path, each in sorted(found.items())]
    if any(each.uses_variables for each in found.values()):
        inputs = module.inputs
        parts += [module.revision, module.files, module.variables, inputs.env]
        parts += [inputs.var_files, inputs.parameters.varmap]
    return _digest(*parts)


def _settings(run: WorkspaceRun, module: Module) -> str:
    """Digest what else init depends on. A declared backend may read any of the environment."""
    inputs = module.inputs
    env = {
        name: value
        for name, value in module.terraform.launcher.env.items()
        if (module.declared and name in inputs.env) or name.startswith(("TF_", "KUBEC"))
        if not name.startswith("TF_VAR_")
    }
    arguments = [inputs.config.backend_file, inputs.parameters.init_args]
    return _digest(run.supplied.place, arguments, inputs.credentials, env)


def _init_with_kept_versions(run: WorkspaceRun, module: Module) -> None:
    """Install the providers that the Workspace has been using, unless it has its own lock file."""
    workdir, lock_file = run.workdir, module.terraform.directory / _LOCK_FILE
    is_ours = lock_file not in installed_files(workdir)
    kept = provider_versions.from_annotations(run.writer.latest.annotations) if is_ours else {}

    def installed() -> provider_versions.Versions:
        return provider_versions.from_lock_file(workdir.read(lock_file) or b"")

    while True:
        if is_ours and installed() != kept:
            workdir.write(lock_file, provider_versions.as_lock_file(kept))
        try:
            _run_init(run, module)
            break
        except CommandFailed as failure:
            if (allowed := provider_versions.still_allowed(kept, failure.text)) == kept:
                raise
            kept = allowed
    if not run.is_preview:
        annotation = provider_versions.as_annotation(installed())
        run.writer.annotate({provider_versions.ANNOTATION: annotation})


def _run_init(run: WorkspaceRun, module: Module) -> None:
    inputs, declared = module.inputs, module.declared
    # Init refuses a workspace that does not exist yet, once any other does. A supplied backend
    # has no other.
    workspace = inputs.workspace if declared in (None, *backend.HOSTED) else "default"
    backend_file = _BACKEND_FILE if inputs.config.backend_file else None
    command = commands.init(backend_file, inputs.parameters.init_args, workspace)
    for attempts_left in reversed(range(_INIT_ATTEMPTS)):
        # Start as a cold replica would, so that a changed backend never prompts a migration.
        # Local state is the exception: without the record, init would offer to migrate it.
        if declared != "local":
            run.workdir.delete(module.terraform.directory / INIT_RECORD)
        try:
            launch_init(run, module.terraform, command)
            return
        except StateLocked:
            if not attempts_left:
                raise
        except CommandFailed as failure:
            if "state migration" in failure.text and (files := run.workdir.state_files()):
                raise Halted(
                    f"halted: this replica holds a local state, {files[0]}, that its backend does "
                    "not know. `state push` it to the backend, then remove the file."
                ) from failure
            # Any other failure to lock may have left our own lock, which the next run releases.
            if not attempts_left or not failure.lost_a_race:
                raise
        time.sleep(0.25)  # The first inits on a new backend race to create its `default` state.


def launch_init(run: WorkspaceRun, terraform: Terraform, command: Command) -> None:
    with plugin_cache_lock(terraform.launcher, run.binary, run.deadline.raise_if_stopped):
        if run.is_preview:
            terraform.run(command, run.deadline.while_reading)
        else:
            run.journal.launch(terraform, command, run.deadline)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()
