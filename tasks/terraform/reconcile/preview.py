"""Plan every Workspace for `reconfleet plan`, in a temporary folder on this machine.

Nothing is claimed, locked or recorded. The CLI creates a state that it finds missing, so a
Workspace without one is planned on an empty local state instead.
"""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from app.api import FleetError, Forbidden, KindNotServed, Runtime
from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli.commands import Command, Terraform
from tasks.terraform.act.cli.plan_file import state_in_plan
from tasks.terraform.act.cli_workspace import read_plan
from tasks.terraform.act.deadline import Deadline
from tasks.terraform.act.launcher import make_launcher
from tasks.terraform.act.prepare import (
    CliContext,
    WrittenModule,
    plugin_cache,
    prepare,
    write_inputs,
)
from tasks.terraform.act.provider_config import read_config
from tasks.terraform.act.state.backend import HOSTED
from tasks.terraform.act.workdir import INIT_RECORD, lock_workdir, write_private
from tasks.terraform.decide import approval
from tasks.terraform.decide.arguments import split_arguments
from tasks.terraform.decide.continuity import check_continuity, check_no_create_pending
from tasks.terraform.decide.policy import permissions_of
from tasks.terraform.decide.redaction import Redactor
from tasks.terraform.decide.steps import needs_apply
from tasks.terraform.engine.client import ClusterClient
from tasks.terraform.engine.worker import LocalWorker
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.inputs import Inputs, Revision
from tasks.terraform.model.keys import Json
from tasks.terraform.model.state import parse_state
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.read.inputs import read_inputs
from tasks.terraform.reconcile.connect import install_module
from tasks.terraform.reconcile.context import cli_context
from tasks.terraform.settings import TerraformSettings


def preview_all(runtime: Runtime) -> Iterator[Json]:
    settings, cluster = TerraformSettings.load(), ClusterClient(runtime.kube, runtime)
    worker, workspaces = LocalWorker(runtime, settings), list[Workspace]()
    for api_version in kinds.CONFIG_KINDS:
        try:
            with suppress(KindNotServed):
                workspaces += map(Workspace, runtime.kube.list(api_version, kinds.WORKSPACE))
        except Forbidden:  # No error, since whoever plans routes may have no right to these.
            note = f"Not planned: this identity may not list the Workspaces of {api_version}."
            yield _entry("", "*") | {"notes": [note]}

    def preview(workspace: Workspace) -> Json:
        entry, redactor = _entry(workspace.key.namespace, workspace.key.name), Redactor()
        try:
            with lock_workdir(Path(root), workspace.uid) as workdir:
                cli = cli_context(workspace, workdir, redactor, settings, worker)
                try:
                    return entry | _preview(workspace, cli, cluster, settings)
                finally:
                    workdir.remove()
        except (FleetError, OSError) as error:
            return entry | {"error": redactor(str(error))}

    with (
        tempfile.TemporaryDirectory(prefix="reconfleet-plan-") as root,
        ThreadPoolExecutor(settings.workspace_max_concurrent_reconciles) as pool,
    ):
        try:
            yield from pool.map(preview, workspaces)
        finally:
            runtime.stopping.set()  # After Ctrl-C, this stops the plans that are running.


def _entry(namespace: str, name: str) -> Json:
    return {"kind": kinds.WORKSPACE, "namespace": namespace, "name": name}


def _preview(
    workspace: Workspace, cli: CliContext, cluster: ClusterClient, settings: TerraformSettings
) -> Json:
    if workspace.paused:
        return {"notes": ["It is paused."]}
    allowed, mode = permissions_of(workspace), settings.workspace_approval
    if workspace.deleting and not allowed.destroy:
        return {"notes": ["It is being deleted, and its resources stay."]}
    check_no_create_pending(workspace)
    inputs = read_inputs(workspace, read_config(workspace, cluster), cluster, cli.redactor)
    launcher = make_launcher(cli.workdir, inputs)
    revision = install_module(cli, inputs, launcher)
    module = write_inputs(cli, inputs, launcher)
    if module.declared in HOSTED:
        return {"notes": [f"Not planned: a plan on the {module.declared} backend starts a run."]}
    if not _connect_to_state(cli, inputs, module, revision, cluster):
        _use_empty_state(cli, module.terraform, inputs.parameters.init_args)

    parameters, terraform = inputs.parameters, module.terraform
    given = ["-destroy", *parameters.destroy_args] if workspace.deleting else parameters.apply_args
    plan_file, should_stop = cli.workdir.saved_plan, cli.deadline.while_reading
    command = commands.plan(plan_file, module.variables, split_arguments(given)[0], lock=False)
    terraform.run(command, should_stop)
    state = state_in_plan(plan_file)
    state = state or parse_state(terraform.run(commands.pull(), should_stop).stdout)
    if state is None:
        raise WorkspaceError("`state pull` did not print a version 4 state. Upgrade the state.")
    check_continuity(workspace.history, state, deleting=workspace.deleting)
    content = read_plan(cli, terraform)
    has_changes = bool(content.changes)
    if not (workspace.deleting or needs_apply(allowed, state, plan_has_changes=has_changes)):
        drift = (approval.heading(change, cli.redactor) for change in content.changes)
        return {"notes": [f"Drift that its policies leave alone: {text}" for text in drift]}
    waits = approval.needs_approval(approval.mode_of(workspace, mode), content)
    return {
        "changes": [
            {"action": change.action, "what": approval.subject(change, cli.redactor)}
            for change in content.changes
        ],
        "notes": ["This would wait for approval."] if waits else [],
    }


def _connect_to_state(
    cli: CliContext,
    inputs: Inputs,
    module: WrittenModule,
    revision: Revision,
    cluster: ClusterClient,
) -> bool:
    """Run init, unless that would create the state. Return whether there is one."""
    if module.declared is None and cluster.get(cli.supplied.key) is None:
        return False

    def run(terraform: Terraform, command: Command, deadline: Deadline) -> None:
        terraform.run(command, deadline.while_reading)

    terraform = prepare(cli, inputs, module, revision, run).terraform
    if module.declared is None or inputs.workspace == "default":
        return True
    listed = terraform.run(commands.list_workspaces(), cli.deadline.while_reading)
    return inputs.workspace in listed.stdout.decode(errors="replace").split()


def _use_empty_state(cli: CliContext, terraform: Terraform, init_args: list[str]) -> None:
    override = json.dumps({"terraform": {"backend": {"local": {}}}})
    # Override files are read in the order of their names, and the last one wins.
    write_private(terraform.directory / "zz_reconfleet_override.tf.json", override.encode())
    (terraform.directory / INIT_RECORD).unlink(missing_ok=True)
    extra = [word for word in init_args if word.startswith(("-plugin-dir=", "-lockfile="))]
    with plugin_cache(cli, terraform.launcher.env):
        terraform.run(commands.init(None, extra, "default"), cli.deadline.while_reading)
