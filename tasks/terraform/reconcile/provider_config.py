"""Reconcile one ProviderConfig: count its users, and let it be deleted only when it has none."""

from functools import partial

from app.api import Context, Object, Requeue
from tasks.terraform.act.provider_config import delete_usages
from tasks.terraform.cluster import Cluster
from tasks.terraform.decide.provider_config import count_usages, count_workspaces, is_orphaned
from tasks.terraform.model import kinds
from tasks.terraform.model.keys import key_of
from tasks.terraform.read.provider_config import list_usages, list_workspaces
from tasks.terraform.report.status import config_status

_RECOUNT_SECONDS = 2
_MANY_USERS, _DEBOUNCE_SECONDS_PER_USER, _LONGEST_DEBOUNCE_SECONDS = 10, 0.1, 30


def reconcile_config(config: Object, ctx: Context) -> Requeue | None:
    key, cluster = key_of(config), Cluster(ctx.kube, ctx.runtime)
    deleting = "deletionTimestamp" in config.metadata
    usages = list_usages(key, cluster)
    delete_usages(filter(is_orphaned, usages), cluster)
    users, without_usage = count_usages(key, usages), 0
    if deleting and not users:
        # Deleting a namespace, or deleting in the foreground, removes usages before the destroy.
        users = without_usage = count_workspaces(key, list_workspaces(key, cluster))
    if deleting and not users:
        ctx.set_finalizer(kinds.IN_USE_FINALIZER, present=False)
        return None
    if not deleting:
        ctx.set_finalizer(kinds.IN_USE_FINALIZER, present=True)
    ctx.edit_status(partial(config_status, config, users))
    # Each new usage causes a run that lists them all.
    if not deleting and (known := config.status.get("users", 0)) >= _MANY_USERS:
        ctx.debounce(min(known * _DEBOUNCE_SECONDS_PER_USER, _LONGEST_DEBOUNCE_SECONDS))
    return Requeue(_RECOUNT_SECONDS) if without_usage else None
