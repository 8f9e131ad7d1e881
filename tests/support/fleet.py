"""Real watchers and Celery workers for a test."""

import contextlib
from pathlib import Path

import pytest
import redis

from app.fleet.permits import FLEETS_NAMESPACE, fleet_lease
from app.kube.client import Kube
from app.kube.lease import LEASE, WATCHER_LEASE
from app.sandbox.fleet import LocalFleet, address, fetch

ROOT = Path(__file__).parents[2]


def first_install(sandbox):
    """Forget any earlier fleet, so that the next one starts with no wait."""
    with redis.Redis.from_url(sandbox.env["REDIS_URL"]) as client:
        client.flushdb()
    kube = Kube(sandbox.env["KUBECONFIG"])
    kube.delete(*LEASE, "default", WATCHER_LEASE)
    for lease in kube.list(*LEASE, FLEETS_NAMESPACE):
        if lease["metadata"]["name"].startswith(fleet_lease("")):
            kube.delete(*LEASE, FLEETS_NAMESPACE, lease["metadata"]["name"])


@contextlib.contextmanager
def running_fleet(sandbox, logs, *, workers=1, watchers=1, flags=(), cwd=None, **env):
    """A ready fleet. A sandbox has room for one at a time. `flags` are the watchers'."""
    first_install(sandbox)
    env = {"PYTHONPATH": str(ROOT)} | env
    with LocalFleet(sandbox.env | env, logs, cwd=cwd) as fleet:
        for _ in range(watchers):
            fleet.add_watcher(*flags)
        for _ in range(workers):
            fleet.add_worker()
        fleet.wait_ready()
        yield fleet


def scrape(process):
    return fetch(address(process, "metrics_port") + "/metrics")


@pytest.fixture(scope="session")
def kube(sandbox):
    return Kube(sandbox.env["KUBECONFIG"])
