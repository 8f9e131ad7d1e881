"""Plan every Workspace for `reconfleet plan`, in a temporary folder on this machine.

Nothing is claimed, locked or recorded. On a declared backend the CLI creates a state that it finds
missing, so a Workspace without one is planned on an empty local state instead.
"""

import json
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from app.api import FleetError, Forbidden, KindNotServed, Runtime
from tasks.terraform.act.approvals import read_rule
from tasks.terraform.act.cli import commands, landlock
from tasks.terraform.act.cli.plan_file import state_in_plan
from tasks.terraform.act.cli_workspace import pull_state, read_saved_plan
from tasks.terraform.act.prepare import Module, initialise, launch_init
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state.backend import HOSTED
from tasks.terraform.act.workdir import INIT_RECORD, lock_workdir
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide import approval
from tasks.terraform.decide.arguments import split_arguments
from tasks.terraform.decide.continuity import check_continuity, check_no_create_pending
from tasks.terraform.decide.policy import permissions_of, unasked_deletion
from tasks.terraform.decide.steps import needs_apply
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import Json
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.connect import load_module
from tasks.terraform.report.status import StatusReporter
from tasks.terraform.report.writer import WorkspaceWriter
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.worker import LocalWorker

Review = Callable[[str], object]
"""Is given the module's revision before any of its code runs, and raises to stop there."""


def preview_all(runtime: Runtime) -> Iterator[Json]:
    settings, cluster = TerraformSettings.load(), Cluster(runtime.kube, runtime)
    worker, workspaces = LocalWorker(runtime, settings), list[Workspace]()
    watched = runtime.watched_namespaces
    for api_version in kinds.NAMESPACED_APIS if watched else kinds.CONFIG_KINDS:
        try:
            with suppress(KindNotServed):
                for namespace in watched or ("",):
                    found = runtime.kube.list(api_version, kinds.WORKSPACE, namespace)
                    workspaces += map(Workspace, found)
        except Forbidden:  # No error, since whoever plans routes may have no right to these.
            note = f"Not planned: this identity may not list the Workspaces of {api_version}."
            yield _entry("", "*") | {"notes": [note]}
    with (
        tempfile.TemporaryDirectory(prefix="reconfleet-plan-") as root,
        ThreadPoolExecutor(settings.workspace_max_concurrent_reconciles) as pool,
    ):
        try:
            yield from pool.map(lambda one: preview(one, cluster, worker, Path(root)), workspaces)
        finally:
            runtime.stopping.set()  # After Ctrl-C, this stops the plans that are running.


def preview(
    workspace: Workspace,
    cluster: Cluster,
    worker: LocalWorker,
    root: Path,
    review: Review | None = None,
) -> Json:
    """Plan one Workspace in a folder under `root`, which must not be where real runs work.

    With `review`, the answer also has the commit and each attribute that changes.
    """
    entry = _entry(workspace.key.namespace, workspace.key.name)
    status = StatusReporter(WorkspaceWriter(workspace, cluster))
    try:
        with lock_workdir(root, workspace.uid) as workdir:
            workdir.at_release.callback(workdir.remove)
            return entry | _preview(WorkspaceRun(status, workdir, worker), review)
    except (FleetError, OSError) as error:
        return entry | {"error": status.redactor(str(error))}


def _entry(namespace: str, name: str) -> Json:
    return {"kind": kinds.WORKSPACE, "namespace": namespace, "name": name}


def _preview(run: WorkspaceRun, review: Review | None) -> Json:
    workspace = run.workspace
    if workspace.paused:
        return {"notes": ["It is paused."]}
    allowed = permissions_of(workspace)
    if workspace.deleting and not allowed.destroy:
        return {"notes": ["It is being deleted, and its resources stay."]}
    if run.settings.confines(namespace := workspace.key.namespace) and landlock.obstacle():
        by_fleet = f"reconfleet plan workspace {workspace.key.name} -n {namespace}"
        return {
            "notes": [f"Not planned: {landlock.obstacle()} `{by_fleet}` has the fleet plan it."]
        }
    check_no_create_pending(workspace)
    module = load_module(run)
    if module.declared in HOSTED:
        return {"notes": [f"Not planned: a plan on the {module.declared} backend starts a run."]}
    if review:
        review(module.revision)
    initialise(run, module)
    if _would_create_state(run, module):
        _use_empty_state(run, module)

    parameters, terraform = module.inputs.parameters, module.terraform
    given = ["-destroy", *parameters.destroy_args] if workspace.deleting else parameters.apply_args
    arguments = split_arguments(given)[0]
    command = commands.plan(run.workdir.saved_plan, module.variables, arguments, lock=False)
    terraform.run(command, run.deadline.while_reading)
    state = state_in_plan(run.workdir) or pull_state(terraform, run.deadline)
    check_continuity(workspace.history, state, deleting=workspace.deleting)
    content = read_saved_plan(run, terraform)
    has_changes = bool(content.changes)
    if not (workspace.deleting or needs_apply(allowed, state, plan_has_changes=has_changes)):
        drift = (approval.heading(change, run.redactor) for change in content.changes)
        notes = [f"Drift that its policies leave alone: {text}" for text in drift]
        return {"changes": [], "notes": notes}
    mode = approval.mode_of(workspace, run.settings.workspace_approval)
    with suppress(Forbidden):  # Whoever plans on their own machine may not read Namespaces.
        mode = read_rule(run.cluster, workspace.key.namespace).tighten(mode)
    waits = approval.needs_approval(mode, content) or unasked_deletion(workspace, state, content)
    more: Json = {}
    if review:
        more["details"] = approval.as_change(workspace, content, "", run.redactor).details
        more["commit"] = "" if parameters.source == "Inline" else module.revision
    return more | {
        "changes": [
            {"action": change.action, "what": approval.subject(change, run.redactor)}
            for change in content.changes
        ],
        "notes": ["This would wait for approval."] if waits else [],
    }


def _would_create_state(run: WorkspaceRun, module: Module) -> bool:
    if module.declared is None or module.inputs.workspace == "default":
        return False
    listed = module.terraform.run(commands.list_workspaces(), run.deadline.while_reading)
    return module.inputs.workspace not in listed.stdout.decode(errors="replace").split()


def _use_empty_state(run: WorkspaceRun, module: Module) -> None:
    directory, init_args = module.terraform.directory, module.inputs.parameters.init_args
    override = json.dumps({"terraform": {"backend": {"local": {}}}})
    # Override files are read in the order of their names, and the last one wins.
    run.workdir.write(directory / "zz_reconfleet_override.tf.json", override.encode())
    run.workdir.delete(directory / INIT_RECORD)
    extra = [word for word in init_args if word.startswith(("-plugin-dir=", "-lockfile="))]
    launch_init(run, module.terraform, commands.init(None, extra, "default"))
