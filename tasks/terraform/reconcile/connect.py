"""Get a Workspace ready for the CLI: read its inputs, fetch its module, and run init."""

from pathlib import Path

from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.launcher import make_launcher
from tasks.terraform.act.prepare import (
    CliContext,
    drop_nested_modules,
    installed_revision,
    installed_subdirectory,
    invalidate,
    prepare,
    record_revision,
    write_inputs,
)
from tasks.terraform.act.provider_config import use_config
from tasks.terraform.act.workdir import clean_entrypoint
from tasks.terraform.model.inputs import Inputs, Revision
from tasks.terraform.read.inputs import read_inputs
from tasks.terraform.read.sources import tree
from tasks.terraform.read.sources.fetcher import Fetcher
from tasks.terraform.read.sources.modules import fetch_module
from tasks.terraform.reconcile.context import WorkspaceContext


def connect(ctx: WorkspaceContext) -> CliWorkspace:
    """Return the CLI workspace, initialised. Whatever is up to date on this host is reused."""
    config = use_config(ctx.workspace, ctx.cluster)
    inputs = read_inputs(ctx.workspace, config, ctx.cluster, ctx.cli.redactor)
    launcher = make_launcher(ctx.cli.workdir, inputs)
    revision = install_module(ctx.cli, inputs, launcher)
    if ctx.verify:
        drop_nested_modules(ctx.cli.workdir, inputs)
    module = write_inputs(ctx.cli, inputs, launcher)
    ctx.transcript.copy_to_log = bool(inputs.parameters.cli_logging)
    return CliWorkspace(
        annotations=ctx.annotations,
        cli=ctx.cli,
        prepared=prepare(ctx.cli, inputs, module, revision, ctx.journal.run),
        journal=ctx.journal,
        claims=ctx.claims,
        previous=ctx.previous,
        cluster=ctx.cluster,
        replica=ctx.replica,
        warn=ctx.status.warning,
    )


def install_module(cli: CliContext, inputs: Inputs, launcher: Launcher) -> Revision:
    """Fetch the module, and replace the work directory's copy if it has changed."""
    workdir, known = cli.workdir, installed_revision(cli.workdir, inputs)
    subdirectory = installed_subdirectory(workdir)
    with workdir.scratch() as scratch:
        fetcher = Fetcher(scratch, launcher, cli.deadline.while_reading, cli.binary.path, known)
        fetched = fetch_module(inputs.source, fetcher)
        if fetched.root and fetched.revision.id != known.id:
            invalidate(workdir)
            workdir.clear()
            subdirectory = _copy(fetched.root, fetched.subdirectory, inputs, workdir.module)
    if fetched.revision != known:
        record_revision(workdir, inputs, fetched.revision, subdirectory)
    return fetched.revision


def _copy(root: Path, subdirectory: str, inputs: Inputs, destination: Path) -> str:
    """Copy a module, and return where it is under `destination`.

    The rest of its source comes too only if the module calls it. Otherwise the module stays at the
    top, where provider-terraform has it, so that absolute paths in its state stay true.
    """
    top = tree.select(root, subdirectory)
    if subdirectory and tree.calls_outside(top, clean_entrypoint(inputs.parameters.entrypoint)):
        tree.copy(root, "", destination)
        return str(top.relative_to(root.resolve()))
    tree.copy(root, subdirectory, destination)
    return ""
