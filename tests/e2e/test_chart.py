"""Install the chart with Helm, and run its pods as local processes.

The real controller manager scales and rolls them, and the real API server holds them to the
chart's RBAC and to the "restricted" Pod Security Standard. The tests share one release.
They hold what needs no container. tests/containers has the rest.
"""

import json
import re
import threading
import urllib.error
import urllib.parse
import urllib.request

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from app.core.keys import SHARDS
from app.sandbox.binaries import tool
from app.sandbox.fleet import fetch
from app.sandbox.process import Process
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from tests.support.chart import K8S, HelmError, render
from tests.support.load import TERRAFORM_API, Load
from tests.support.pod_runtime import PodRuntime
from tests.support.release import Release
from tests.support.witness import Server, Witness

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("chart")) as sandbox, PodRuntime(sandbox) as runtime:
        sandbox.kubectl("create", "namespace", "fleet")
        restricted = "pod-security.kubernetes.io/enforce=restricted"
        sandbox.kubectl("label", "namespace", "fleet", restricted)
        installed = Release(sandbox, runtime)
        installed.helm("install")
        installed.settle()
        yield installed


@pytest.fixture(scope="module")
def load(release):
    with Server("127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        simulator = Simulator(release.sandbox.env["LATTICE_ENDPOINT"])
        yield Load(release.kube, simulator, Witness(url, url), {"image": "web"})
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_pod_fails_or_is_refused(release):
    yield
    assert release.runtime.failures == []
    lines = [line for log in release.runtime.logs().values() for line in log.splitlines()]
    assert [line for line in lines if "forbidden" in line.lower()] == []


def wait_for_shares(release):
    """Until each lane's shards are dealt out by modulo among the live pods that serve it."""

    def dealt_out():
        pods = [*release.runtime.live("worker"), *release.runtime.live("terraform-worker")]
        replicas = release.roster()
        assert [replica.name for replica in replicas] == sorted(pod.name for pod in pods)
        for lane in {lane for replica in replicas for lane in replica.shards}:
            shares = [replica.shards[lane] for replica in replicas if lane in replica.shards]
            assert shares == [list(range(i, SHARDS, len(shares))) for i in range(len(shares))]
        return replicas

    return release.until(dealt_out)


def wait_for_runs_on_every_worker(release):
    def every_worker_ran():
        pods = release.runtime.live("worker")
        return all('"Reconciled"' in pod.process.log_text() for pod in pods)

    release.until(every_worker_ran)


def every_add_was_run(events):
    last = {event["key"]: event["op"] for event in events if event["op"] in ("add", "claim")}
    assert [key for key, op in last.items() if op == "add"] == []
    return True


def check_holds(events):
    """Each key is held by one run at a time, and no run is cut short."""
    holders = {}
    for event in events:
        assert event["op"] not in ("expire", "stale"), event
        if event["op"] == "claim":
            assert event["key"] not in holders, event
            holders[event["key"]] = event["token"]
        elif event["op"] == "finish":
            assert holders.pop(event["key"]) == event["token"], event


def test_scaling_and_a_rolling_update_under_load_lose_nothing_and_overlap_nothing(release, load):
    with load:
        for count in (1, 5, 2):
            release.kubectl("scale", "deployment/reconfleet-worker", f"--replicas={count}")
            release.settle()
            replicas = wait_for_shares(release)
            assert len(replicas) == count
            assert {r.deployment for r in replicas} == {"fleet/Deployment/reconfleet-worker"}
            wait_for_runs_on_every_worker(release)
        before = {replica.name for replica in replicas}
        password = release.secret("reconfleet", "redis-password")
        release.values["worker"]["replicas"] = 2
        release.values["routeMaxConcurrentReconciles"] = 3
        release.helm("upgrade")
        release.settle()
        replicas = wait_for_shares(release)
        wait_for_runs_on_every_worker(release)
    release.until(load.converged)
    release.until(lambda: every_add_was_run(release.history()), "the last adds to be run")

    check_holds(release.history())
    assert before.isdisjoint(replica.name for replica in replicas)
    assert [replica.limits["httproute"] for replica in replicas] == [3, 3]
    assert release.secret("reconfleet", "redis-password") == password
    assert load.witness.overlaps() == []
    assert [pod.exit_code for pod in release.runtime.pods.values() if pod.ended] == [0] * 5
    claims = [event for event in release.history() if event["op"] == "claim"]
    assert len({claim["replica"] for claim in claims}) == 7
    print(f"{len(claims)} runs of {len({claim['key'] for claim in claims})} keys")


def test_the_standby_watcher_takes_over_when_the_leaders_pod_is_deleted(release, load):
    def leader():
        lease = release.kube.get("coordination.k8s.io/v1", "Lease", "fleet", "reconfleet-watcher")
        return lease["spec"]["holderIdentity"].partition("_")[0]

    first = leader()
    release.kubectl("delete", "pod", first)
    load.edit_stamp("after-failover")
    release.until(load.converged)
    release.settle()
    assert leader() in {pod.name for pod in release.runtime.live("watcher")} - {first}


@pytest.mark.parametrize(
    "change",
    [
        {"terraformWorker": {"enabled": True}},
        {"worker": {"serviceAccount": {"name": "renamed"}}},
        {"controllers": ["lattice"]},
    ],
    ids=str,
)
def test_an_upgrade_that_would_keep_an_apply_from_saving_its_state_is_refused(release, change):
    with pytest.raises(HelmError, match=r"could not save its state.* worker\.replicas=0"):
        release.helm("upgrade", **change)


def test_an_upgrade_that_would_delete_an_account_in_use_is_refused(release):
    with pytest.raises(HelmError, match="reconfleet-watcher, so create=false would delete it"):
        release.helm("upgrade", watcher={"serviceAccount": {"create": False}})


def test_a_second_release_in_the_namespace_is_refused(release):
    with pytest.raises(HelmError, match="The release reconfleet has watchers in this namespace"):
        release.helm("install", release="second")


@pytest.fixture
def prometheus(release, tmp_path):
    """Ask a real Prometheus that scrapes the pods, with the labels that our PodMonitor gives."""
    pods = [*release.runtime.live("watcher"), *release.runtime.live("worker")]
    targets = {pod.name: f"127.0.0.1:{pod.ports['metrics']}" for pod in pods}
    scraped = [
        {"targets": [target], "labels": {"namespace": "fleet", "pod": name}}
        for name, target in targets.items()
    ]
    config = {
        "global": {"scrape_interval": "2s"},
        "rule_files": [str(K8S / "monitoring/alerts.yaml")],
        "scrape_configs": [{"job_name": "reconfleet", "static_configs": scraped}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{release.sandbox.free_port()}"

    def ask(query):
        answer = fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        return json.loads(answer)["data"]["result"]

    ask.targets = targets.values()
    argv = [tool("prometheus"), f"--web.listen-address={address}"]
    with Process(
        "prometheus", argv, {}, tmp_path / "log", cwd=tmp_path, ready=lambda: bool(ask("up"))
    ):
        yield ask


def test_the_dashboard_the_alerts_and_the_scaler_work_on_a_live_scrape(release, load, prometheus):
    dashboard = json.loads((K8S / "monitoring/dashboard.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    panels = [q.replace("$namespace", "fleet").replace("$__rate_interval", "1m") for q in panels]
    [group] = yaml.safe_load((K8S / "monitoring/alerts.yaml").read_text())["groups"]
    alerts = {rule["alert"]: rule["expr"] for rule in group["rules"]}
    scaler = render(keda={"enabled": True, "prometheusAddress": "http://prometheus"})
    [trigger] = scaler["ScaledObject", "worker"]["spec"]["triggers"]
    queries = [*panels, trigger["metadata"]["query"]]

    def tripped():
        return {name for name, query in alerts.items() if prometheus(query)}

    def every_query_has_data():
        assert [query for query in queries if not prometheus(query)] == []
        return True

    load.edit_route("scraped")
    release.until(every_query_has_data)
    named = set(re.findall(r"(\w+)\{", " ".join([*queries, *alerts.values()]))) - {"up"}
    scrapes = "".join(fetch(f"http://{target}/metrics") for target in prometheus.targets)
    served = {s.name for family in text_string_to_metric_families(scrapes) for s in family.samples}
    assert named - served == set()
    release.until(lambda: tripped() == set(), "no alert to hold")

    spec = {"forProvider": {"source": "Inline", "module": "not terraform"}}
    load.apply(TERRAFORM_API, "Workspace", "broken", spec=spec)
    release.until(lambda: tripped() == {"ReconfleetKeysFailing"}, "the alert on failing keys")
    release.kubectl("scale", "deployment/reconfleet-worker", "--replicas=0")
    release.until(lambda: "ReconfleetLaneUnserved" in tripped(), "the alert on lanes")
