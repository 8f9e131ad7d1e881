"""Get a Workspace ready for the CLI: read its inputs, fetch its module, and run init."""

from tasks.terraform.act import prepare
from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.install import install
from tasks.terraform.act.kept_inputs import KeptInputs
from tasks.terraform.act.launcher import make_launcher
from tasks.terraform.act.provider_config import read_config, use_config
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.workdir import clean_entrypoint
from tasks.terraform.model.inputs import Inputs, Revision
from tasks.terraform.read.inputs import read_inputs
from tasks.terraform.read.sources import tree
from tasks.terraform.read.sources.fetcher import Fetcher
from tasks.terraform.read.sources.modules import fetch_module
from tasks.terraform.read.sources.selection import select


def connect(run: WorkspaceRun) -> CliWorkspace:
    """Return the CLI workspace, initialised. Whatever is up to date on this host is reused."""
    module = load_module(run)
    backend = prepare.initialise(run, module)
    return CliWorkspace(run, module, backend, _code(run, module))


def _code(run: WorkspaceRun, module: prepare.Module) -> list[str]:
    """Return digests of the module and of those that it calls, as they were when fetched.

    Later a plan may write among their files, and not the same each time.
    """
    note = run.workdir.read_note(prepare.CODE_NOTE)
    if "nested" not in note:
        folder = module.terraform.directory / prepare.NESTED_MODULES
        call = module.terraform.launcher.call
        note["nested"] = call(tree.code_digest, folder) if folder.is_dir() else ""
        run.workdir.write_note(prepare.CODE_NOTE, note)
    return [note["root"], note["nested"]]


def load_module(run: WorkspaceRun) -> prepare.Module:
    """Put the module and its inputs in the work directory."""
    workspace, cluster = run.workspace, run.cluster
    if run.recorder:
        run.recorder.note_inputs(cluster)
    config = (read_config if run.is_preview else use_config)(workspace, cluster)
    kept = KeptInputs(run)
    inputs = read_inputs(workspace, config, cluster, run.redactor, run.settings, kept.referenced)
    for value in kept.secrets:
        run.redactor.add_document(value)
    if not run.is_preview:
        kept.update(inputs)
    launcher = make_launcher(run.workdir, inputs, run.settings, run.binary.path)
    revision = _install_module(run, inputs, launcher)
    if run.recorder:
        run.recorder.note_revision(revision.id)
    if run.engine and run.engine.verify:
        prepare.drop_nested_modules(run.workdir, inputs)
    return prepare.write_inputs(run, inputs, launcher, revision.id)


def _install_module(run: WorkspaceRun, inputs: Inputs, launcher: Launcher) -> Revision:
    """Fetch the module, and replace the work directory's copy if it has changed."""
    workdir, known = run.workdir, prepare.installed_revision(run.workdir, inputs)
    subdirectory = prepare.installed_subdirectory(workdir)
    with workdir.scratch() as scratch:
        fetcher = Fetcher(scratch, launcher, run.deadline.while_reading, run.binary.path, known)
        fetched = fetch_module(inputs.source, fetcher)
        if fetched.root and fetched.revision.id != known.id:
            selection = select(fetched, clean_entrypoint(inputs.parameters.entrypoint), launcher)
            prepare.forget_revision(workdir)
            install(workdir, selection)
            subdirectory = selection.subdirectory
            code = workdir.read_note(prepare.CODE_NOTE) | {"root": selection.digest}
            workdir.write_note(prepare.CODE_NOTE, code)
    if fetched.revision != known:
        prepare.record_revision(workdir, inputs, fetched.revision, subdirectory)
    return fetched.revision
