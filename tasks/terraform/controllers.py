"""Declare the controllers of Workspaces and ProviderConfigs, and what each depends on."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial

from app.api import Context, Controller, Key, Object, Requeue, Runtime
from tasks.terraform.act.cli.binary import find_binary
from tasks.terraform.act.deadline import OVERTIME_SECONDS
from tasks.terraform.act.history import keep_sweeping
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide import order
from tasks.terraform.model import history, kinds, records
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import SECRET
from tasks.terraform.model.provider_config import config_of, secrets_of
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.branch_plan import answer
from tasks.terraform.reconcile.provider_config import reconcile_config
from tasks.terraform.reconcile.workdir_gc import keep_collecting
from tasks.terraform.reconcile.workspace import reconcile_workspace
from tasks.terraform.report.metrics import declare_gauges
from tasks.terraform.settings import TerraformSettings
from tasks.terraform.worker import LocalWorker

log = logging.getLogger(__name__)

_SET_BY_USERS = (
    kinds.APPROVAL,
    kinds.APPROVE,
    kinds.DEPENDS_ON,
    kinds.IGNORE_DEPENDENTS,
    kinds.EDITED_BY,
    kinds.POLL_INTERVAL,
    kinds.SERVICE_ACCOUNT,
    records.FORGET_STATE,
    records.COPY_STATE,
    records.INTERRUPTED,
    records.REPLACE,
    records.UNLOCK,
)


def start(runtime: Runtime) -> None:
    settings = TerraformSettings.load()
    log.info("Workspaces run with %s", find_binary(settings.terraform_binary))
    cluster, worker = Cluster(runtime.kube, runtime), LocalWorker(runtime, settings)
    runtime.start_thread("workdir-gc", partial(keep_collecting, cluster, worker))
    runtime.start_thread("history-gc", partial(keep_sweeping, runtime))


def controllers() -> list[Controller]:
    settings = TerraformSettings.load()
    sharded = settings.enable_workspace_sharding
    new_controller = partial(Controller, sharded=sharded, max_backoff=60, during_deletion=True)

    @cache
    def worker_of(runtime: Runtime) -> LocalWorker:
        return LocalWorker(runtime, settings)

    def reconcile(found: Object, ctx: Context) -> Requeue | None:
        return reconcile_workspace(Workspace(found), ctx, worker_of(ctx.runtime))

    declared = [_branch_plans(settings)]
    for api_version, config_kinds in kinds.CONFIG_KINDS.items():
        workspaces = new_controller(
            api_version,
            kinds.WORKSPACE,
            lane="workspace",
            concurrency=settings.workspace_max_concurrent_reconciles,
            timeout=settings.workspace_timeout + OVERTIME_SECONDS,
            view=_workspace_view,
        )
        workspaces.reconcile(reconcile)
        _watch_inputs(workspaces, api_version)
        _watch_order(workspaces, api_version)
        declare_gauges(workspaces, api_version)
        declared.append(workspaces)
        for kind in config_kinds:
            referenced = partial(_references, kind)
            workspaces.depends_on(api_version, kind, view=_spec, transitive=True)(referenced)
            configs = new_controller(api_version, kind, lane="providerconfig")
            configs.reconcile(reconcile_config)
            configs.depends_on("v1", "Secret")(lambda found: _namespaced_names(secrets_of(found)))
            configs.triggered_by(api_version, kinds.USAGE)(partial(_config_used_by, kind))
            declared.append(configs)
    return declared


def _branch_plans(settings: TerraformSettings) -> Controller:
    plans = Controller(
        history.API,
        history.PLAN,
        lane="workspace",
        max_backoff=60,
        sharded=settings.enable_workspace_sharding,
        timeout=settings.workspace_timeout + OVERTIME_SECONDS,
    )
    distrustful = settings.model_copy(update={"workspace_trusted_namespaces": ()})
    plans.reconcile(lambda found, ctx: answer(found, ctx, LocalWorker(ctx.runtime, distrustful)))
    return plans


def _workspace_view(found: Object) -> object:
    """Return the parts of a Workspace whose change causes a run. A usual run writes none."""
    workspace = Workspace(found)
    annotations = {
        key: value
        for key, value in workspace.annotations.items()
        if key in _SET_BY_USERS or not key.startswith("reconfleet.io/")
    }
    annotations[kinds.EXTERNAL_NAME] = workspace.external_name
    # A destroy waits for the other finalizers, so their removal must wake it.
    deleting = workspace.deleting
    others = [name for name in workspace.finalizers if deleting and name != kinds.FINALIZER]
    generation, labels = found.metadata.get("generation"), found.metadata.get("labels")
    return workspace.uid, generation, deleting, labels, annotations, others


def _watch_inputs(workspaces: Controller, api_version: str) -> None:
    for kind in ("Secret", "ConfigMap"):
        workspaces.depends_on("v1", kind)(partial(_references, kind))
    workspaces.depends_on("v1", "Secret", view=_uid)(_connection_secret)
    for kind in () if api_version in kinds.TOFU_APIS else kinds.FLUX_KINDS:
        workspaces.depends_on(kinds.FLUX_API, kind, view=_artifact)(partial(_references, kind))


def _watch_order(workspaces: Controller, api_version: str) -> None:
    @workspaces.depends_on(api_version, kinds.WORKSPACE, view=_readiness)
    def dependencies(found: Object) -> list[str]:
        return _namespaced_names(order.dependencies_of(Workspace(found)))

    # A destroy waits until its dependents have gone, or no longer name it.
    workspaces.triggered_by(api_version, kinds.WORKSPACE, view=_uid)(dependencies)


def _readiness(found: Object) -> object:
    workspace = Workspace(found)
    progress = order.is_ready(workspace), order.unsettled(workspace), workspace.revision
    return progress, workspace.deleting, order.dependencies_of(workspace)


def _references(kind: str, workspace: Object) -> list[str]:
    keys = []
    with suppress(WorkspaceError):  # Its own run reports a bad spec.
        for key in Workspace(workspace).references():
            keys.append(key)
    return _namespaced_names(key for key in keys if key.kind == kind)


def _connection_secret(found: Object) -> list[str]:
    workspace = Workspace(found)
    with suppress(WorkspaceError):
        if not workspace.deleting and (ref := workspace.spec.write_connection_secret_to_ref):
            return _namespaced_names([workspace.locate(SECRET, ref)])
    return []


def _uid(found: Object) -> object:
    return found.metadata["uid"]


def _config_used_by(kind: str, usage: Object) -> list[str]:
    config = config_of(usage)
    return _namespaced_names([config] if config.kind == kind else [])


def _namespaced_names(keys: Iterable[Key]) -> list[str]:
    return [f"{key.namespace}/{key.name}" for key in keys]


def _spec(config: Object) -> object:
    return config.metadata["uid"], config.spec


def _artifact(source: Object) -> object:
    artifact = source.status.get("artifact") or {}
    return artifact.get("url"), artifact.get("digest")
