"""Declare the controllers of Workspaces and ProviderConfigs, and what each depends on."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, partial

from app.api import Object, Requeue
from app.api.builtin import FleetContext, FleetController
from app.api.fleet import Fleet
from app.core.threads import keep_running
from app.settings import Settings
from tasks.terraform.act.cli.binary import find_binary
from tasks.terraform.act.deadline import OVERTIME_SECONDS
from tasks.terraform.act.provider_config import config_of, reconcile_config, secrets_of
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.engine.worker import Replica
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.reconcile.workdir_gc import keep_sweeping
from tasks.terraform.reconcile.workspace import reconcile_workspace
from tasks.terraform.settings import TerraformSettings

log = logging.getLogger(__name__)

UPSTREAM_LEASE = "crossplane-leader-election-provider-terraform"

_REST_SECONDS_PER_USER = 0.1


def controllers() -> list[FleetController]:
    settings = TerraformSettings.load()
    declare = partial(
        FleetController,
        sharded=Settings.load().enable_workspace_sharding,
        replaces=UPSTREAM_LEASE,
        backoff_cap_seconds=60,
    )
    replica = cache(partial(Replica, settings=settings))

    def run(found: Object, ctx: FleetContext) -> Requeue | None:
        cluster = Cluster(ctx.kube, ctx.fleet)
        after = reconcile_workspace(Workspace(found), cluster, settings, replica(ctx.fleet))
        return None if after is None else Requeue(after)

    def start(fleet: Fleet) -> None:
        log.info("Workspaces run with %s", find_binary(settings.terraform_binary))
        cluster = Cluster(fleet.kube, fleet)
        keep_running("sweep", partial(keep_sweeping, settings, cluster, replica(fleet)))

    declared = []
    for api_version, config_kinds in kinds.CONFIG_KINDS.items():
        workspaces = declare(
            api_version,
            kinds.WORKSPACE,
            lane="workspace",
            concurrency=settings.workspace_max_concurrent_reconciles,
            timeout=settings.workspace_timeout + OVERTIME_SECONDS,
            view=lambda found: Workspace(found).view,
        )
        workspaces.run(run)
        _watch_inputs(workspaces)
        declared.append(workspaces)
        for kind in config_kinds:
            needs = partial(_references, kind)
            workspaces.depends_on(api_version, kind, view=_spec, through=True)(needs)
            configs = declare(api_version, kind, lane="providerconfig")
            configs.run(_run_config)
            configs.depends_on("v1", "Secret")(lambda found: _paths(secrets_of(found)))
            configs.triggered_by(api_version, kinds.USAGE, partial(_used, kind))
            declared.append(configs)
    declared[0].on_worker_start(start)
    return declared


def _run_config(found: Object, ctx: FleetContext) -> Requeue | None:
    """Each new usage runs its ProviderConfig, which lists them all. So a busy one takes rests."""
    if "deletionTimestamp" not in found.metadata and (later := ctx.resting()):
        return later
    again = reconcile_config(found, ctx)
    ctx.rest(found.status.get("users", 0), _REST_SECONDS_PER_USER)
    return again


def _watch_inputs(workspaces: FleetController) -> None:
    for kind in ("Secret", "ConfigMap"):
        workspaces.depends_on("v1", kind)(partial(_references, kind))
    for kind in kinds.FLUX_KINDS:
        workspaces.depends_on(kinds.FLUX_API, kind, view=_artifact)(partial(_references, kind))


def _references(kind: str, workspace: Object) -> list[str]:
    names = []
    with suppress(WorkspaceError):  # Its own run reports a bad spec.
        for name in Workspace(workspace).references():
            names.append(name)
    return _paths(name for name in names if name.kind == kind)


def _used(kind: str, usage: Object) -> list[str]:
    config = config_of(usage)
    return _paths([config] if config.kind == kind else [])


def _paths(names: Iterable[Name]) -> list[str]:
    return [f"{name.namespace}/{name.name}" for name in names]


def _spec(config: Object) -> object:
    return config.metadata["uid"], config.spec


def _artifact(source: Object) -> object:
    artifact = source.status.get("artifact") or {}
    return artifact.get("url"), artifact.get("digest")
