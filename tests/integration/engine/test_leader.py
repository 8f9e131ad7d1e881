"""A leader keeps its place through stalls, and its successor resumes where it stopped."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from app.api.fleet import Fleet
from app.fleet.checkpoint import read_checkpoint
from app.fleet.store import RedisStore
from app.kube.errors import KubeError
from app.kube.lease import LEASE, WATCHER_LEASE, KubeLease
from app.reports.status import read_status
from app.sandbox.fleet import log_lines
from app.settings import Settings
from tests.chaos.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(probe_fleet):
    with probe_fleet(watchers=2) as running:
        yield running


@pytest.fixture
def store(sandbox):
    return RedisStore(Settings(redis_url=sandbox.env["REDIS_URL"]))


def said(watcher, message):
    return sum(line["msg"] == message for line in log_lines(watcher))


def leader_of(fleet):
    [leader] = [w for w in fleet.watchers if said(w, "Leading") and w.running]
    return leader


def test_the_leader_stays_while_redis_stalls(fleet, store, probes, kube):
    def holder():
        return kube.get(*LEASE, "default", WATCHER_LEASE)["spec"]["holderIdentity"]

    before = holder()
    store.redis.client_pause(8000)
    probes.put("meanwhile", value=1)
    probes.settle()
    assert holder() == before


def test_a_new_leader_runs_only_what_changed_since_the_last_one_stopped(fleet, store, probes):
    def configure(value):
        metadata = {"namespace": probes.namespace, "name": "source"}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        probes.kube.apply(body | {"data": {"value": value}})

    def is_checkpointed():
        versions = read_checkpoint(store).versions
        return int(versions["test.reconfleet.io/Probe/"]) >= newest

    configure("old")
    for name in ("edited", "untouched"):
        probes.put(name, value=1)
    probes.put("dependent", value=1, source="source")
    probes.settle()
    newest = max(int(probes.get(n)["metadata"]["resourceVersion"]) for n in ("edited", "dependent"))
    until(is_checkpointed)
    leader_of(fleet).kill()
    probes.notes.delete("probe:runs")
    probes.put("edited", value=2)
    configure("new")
    until(lambda: probes.status("dependent")["source"] == {"value": "new"})
    probes.settle()
    assert (said(leader_of(fleet), "Resuming"), probes.runs(name="untouched")) == (1, [])


def test_a_leader_with_other_settings_verifies_every_key(fleet, probes):
    probes.put("untouched", value=1)
    probes.settle()
    assert leader_of(fleet).stop() == 0
    probes.notes.delete("probe:runs")
    fleet.add_watcher(ANY_SETTING="new")
    until(lambda: probes.runs("end", name="untouched"))


def test_with_a_slow_api_server_a_lease_is_kept_and_status_says_why(fleet, sandbox, kube, tmp_path):
    port, kubeconfig = urlsplit(kube.host).port, tmp_path / "kubeconfig"
    with Proxy(port) as link, ThreadPoolExecutor(1) as thread:
        direct = Path(sandbox.env["KUBECONFIG"]).read_text()
        kubeconfig.write_text(direct.replace(f":{port}", f":{link.port}"))
        slow = Fleet(Settings(redis_url=sandbox.env["REDIS_URL"], kubeconfig=str(kubeconfig)))
        lease = KubeLease(slow.kube, "default", "slow", "ours", 60)
        assert lease.hold()
        slow.kube.resource("v1", "ConfigMap")
        with link.slowed(3.5):
            status = thread.submit(read_status, slow)
            with suppress(KubeError):  # The first request is not yet patient.
                lease.hold()
            assert lease.hold()
        assert status.result()["problems"] == []
        assert "The Kubernetes API is slow" in status.result()["warnings"][0]
