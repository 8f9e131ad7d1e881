"""Workspaces' Prometheus metrics. Those named `crossplane_` are provider-terraform's."""

import time
from datetime import datetime
from functools import partial

from prometheus_client import Counter, Histogram

from app.api import Controller, Object
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.workspace import Workspace

_PREFIX = "crossplane_managed_resource_"
_POWERS_OF_TEN = [10.0**power for power in range(-8, 2)]
_UP_TO_AN_HOUR = (1, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600)
_histogram = partial(Histogram, labelnames=("gvk",), buckets=_UP_TO_AN_HOUR)

_to_first_run = _histogram(
    f"{_PREFIX}first_time_to_reconcile_seconds",
    "Time from a Workspace's creation to its first run.",
    buckets=_POWERS_OF_TEN,
)
_to_ready = _histogram(
    f"{_PREFIX}first_time_to_readiness_seconds", "Time from a Workspace's creation until Ready."
)
_to_deleted = _histogram(f"{_PREFIX}deletion_seconds", "Time that a Workspace's deletion took.")
_to_drift = _histogram(
    f"{_PREFIX}drift_seconds",
    "Time from the last run that found nothing to change until drift was reverted.",
    buckets=_POWERS_OF_TEN,
)
_reverted = Counter(
    "reconfleet_workspace_drift_reverted", "Applies that undid drift.", ("object_namespace",)
)

_up_to_date_at: dict[str, float] = {}
"""By UID, as far as this process knows."""


def declare_gauges(workspaces: Controller, api_version: str) -> None:
    def has(type: str, field: str, value: str, found: Object) -> bool:
        return Workspace(found).condition(type).get(field) == value

    labels = {"gvk": _gvk(api_version)}
    workspaces.gauge(f"{_PREFIX}exists", "Workspaces that exist.", labels)(lambda _: 1)
    for type in ("Ready", "Synced"):
        gauge = workspaces.gauge(f"{_PREFIX}{type.lower()}", f"Those with {type}=True.", labels)
        gauge(partial(has, type, "status", "True"))
    workspaces.gauge("reconfleet_workspaces_drifted", "Workspaces with drift that is left alone.")(
        partial(has, conditions.UP_TO_DATE, "reason", conditions.DRIFTED)
    )

    @workspaces.gauge("reconfleet_workspaces_waiting", "Workspaces that wait, unless paused.")
    def is_waiting(found: Object) -> bool:
        return has("Synced", "status", "Unknown", found) and not Workspace(found).paused


def began_run(workspace: Workspace) -> None:
    if not workspace.status.get("conditions"):
        _observe_age(_to_first_run, workspace, "creationTimestamp")


def found_up_to_date(workspace: Workspace) -> None:
    """`workspace` is as the run first read it."""
    _up_to_date_at[workspace.uid] = time.monotonic()
    if workspace.condition("Ready").get("status", "False") == "False":
        _observe_age(_to_ready, workspace, "creationTimestamp")


def reverted_drift(workspace: Workspace) -> None:
    _reverted.labels(workspace.key.namespace).inc()
    if since := _up_to_date_at.get(workspace.uid):
        _to_drift.labels(_gvk(workspace.raw["apiVersion"])).observe(time.monotonic() - since)


def deleted(workspace: Workspace) -> None:
    _up_to_date_at.pop(workspace.uid, None)
    _observe_age(_to_deleted, workspace, "deletionTimestamp")


def _observe_age(histogram: Histogram, workspace: Workspace, field: str) -> None:
    seconds = time.time() - datetime.fromisoformat(workspace.metadata[field]).timestamp()
    histogram.labels(_gvk(workspace.raw["apiVersion"])).observe(max(seconds, 0))


def _gvk(api_version: str) -> str:
    return f"{api_version}, Kind={kinds.WORKSPACE}"
