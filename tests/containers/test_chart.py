"""The chart on a real node, with its default security settings.

The tests share one release and run in order, from the last release's install to an uninstall.
"""

import base64
import json
import subprocess
import urllib.error
import urllib.request

import pytest

from app.sandbox.fleet import fetch, log_lines
from tests.containers.cluster import IMAGE, Cluster
from tests.support.chart import K8S
from tests.support.load import GATEWAY_API, TERRAFORM_API, Load
from tests.support.waiting import until

LAST_RELEASE = "1d408a6"
GATE = "application-networking.k8s.aws/pod-readiness-gate"

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as entered:
        entered.prepare()
        yield entered


@pytest.fixture(scope="module")
def load(cluster):
    backend = {"image": IMAGE, "args": ["python", "-m", "http.server"]}
    return Load(cluster.kube, cluster.simulator, cluster.witness, backend)


@pytest.fixture(autouse=True)
def _no_apply_overlaps_and_no_pod_is_refused(cluster):
    yield
    assert cluster.witness.overlaps() == []
    for pod in cluster.pod_names():
        log = cluster.kubectl("logs", pod, check=False).lower()
        assert [line for line in log.splitlines() if "forbidden" in line] == []
        assert "superuser" not in log


def converge(load):
    until(load.converged, 240)


def begin_apply(load, name):
    """Start an apply that goes on until the witness releases it."""
    load.witness.hold(name)
    load.edit_workspace(name)
    until(lambda: load.witness.is_applying(name), 240, f"the apply of {name}")


def runner_of(cluster, name):
    status = cluster.kubectl(
        "exec", "deploy/reconfleet-watcher", "--", "reconfleet", "status", "--json"
    )
    [run] = [run for run in json.loads(status)["running"] if run["key"].endswith(f"/{name}")]
    return run["replica"]


def is_terminating(cluster, name):
    return "deletionTimestamp" in cluster.kube.get("v1", "Pod", "fleet", name)["metadata"]


def aws_writes(cluster):
    return [call["operation"] for call in cluster.simulator.log() if call["write"]]


def run_times(logs):
    return [line["ts"] for log in logs for line in log_lines(log) if line["msg"] == "Reconciled"]


def test_an_upgrade_from_the_last_release_ends_by_itself_with_no_overlap(cluster, load, tmp_path):
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "chart"], cwd=K8S)
    subprocess.run(["tar", "-x"], input=archive, cwd=tmp_path, check=True)
    cluster.helm("install", chart=tmp_path / "chart")
    cluster.settle()
    load.edit_route("old")
    load.edit_workspace("old")
    converge(load)
    begin_apply(load, "straddling")
    applier, writes = runner_of(cluster, "straddling"), aws_writes(cluster)
    old_logs = [cluster.follow(pod) for pod in cluster.pod_names("worker")]

    cluster.helm("upgrade")
    until(lambda: is_terminating(cluster, applier), 240, "the rollout to reach the apply")
    load.edit_workspace("new")
    load.witness.release("straddling")
    cluster.settle()
    converge(load)

    new_logs = [cluster.follow(pod) for pod in cluster.pod_names("worker")]
    until(lambda: all(run_times([log]) for log in new_logs), what="a run on each new worker")
    assert max(run_times(old_logs)) < min(run_times(new_logs))
    assert {pod["spec"]["containers"][0]["image"] for pod in cluster.pods("worker")} == {IMAGE}
    assert [load.witness.applies(name) for name in ("old", "straddling", "new")] == [1, 1, 1]
    assert aws_writes(cluster) == writes


def test_a_route_is_served_and_doctor_finds_nothing_wrong(cluster, load):
    load.edit_route("first")
    converge(load)
    for role in ("watcher", "worker"):
        doctor = ("reconfleet", "doctor", "--role", role)
        assert "Kubernetes API" in cluster.kubectl(
            "exec", f"deploy/reconfleet-{role}", "--", *doctor
        )


def test_a_teams_workspace_cannot_read_the_token_that_saves_its_state(cluster, load):
    token = "/var/run/secrets/kubernetes.io/serviceaccount/token"
    cluster.kubectl("exec", "deploy/reconfleet-worker", "--", "test", "-r", token)
    module = f"""
    resource "terraform_data" "this" {{
      provisioner "local-exec" {{ command = "! cat {token} && ! env | grep REDIS_URL" }}
    }}
    output "token" {{ value = can(file("{token}")) }}
    output "environment" {{ value = can(file("/proc/1/environ")) }}
    """
    spec = {"forProvider": {"source": "Inline", "module": module}}
    load.apply(TERRAFORM_API, "Workspace", "curious", spec=spec)
    assert until(lambda: load.outputs("curious"), 120) == {"token": False, "environment": False}


def test_redis_and_flower_ask_for_their_passwords(cluster):
    assert "NOAUTH" in cluster.kubectl("exec", "deploy/reconfleet-redis", "--", "redis-cli", "ping")
    page = cluster.forward("fleet", "service/reconfleet-flower", 5555) + "/fleet"
    with pytest.raises(urllib.error.HTTPError, match="401"):
        fetch(page)
    login = base64.b64encode(cluster.secret("reconfleet", "flower-basic-auth").encode()).decode()

    def opened(path):
        request = urllib.request.Request(page + path, None, {"Authorization": f"Basic {login}"})
        # The first page loads every plug-in, on the small share of CPU that Flower requests.
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as answer:
            return answer.read().decode()

    until(lambda: all(name in opened("") for name in cluster.pod_names("worker")))
    assert json.loads(opened("/status.json"))["cluster_error"] is None
    for kind in ("HTTPRoute.gateway.networking.k8s.io", "Workspace.tf.m.upbound.io"):
        assert "shop/old" in opened(f"/object?kind={kind}&namespace=shop&name=old")


def test_a_container_killed_in_mid_apply_leaves_no_lock_and_makes_nothing_twice(cluster, load):
    begin_apply(load, "killed")
    applier = runner_of(cluster, "killed")
    # The first process ends with its child, the worker, and takes the CLI with it.
    [worker] = cluster.kubectl("exec", applier, "--", "cat", "/proc/1/task/1/children").split()
    cluster.kubectl("exec", applier, "--", "sh", "-c", f"kill -KILL {worker}", check=False)
    until(lambda: not load.witness.is_applying("killed"), what="the apply to die")
    load.witness.release("killed")
    until(lambda: "It may have made terraform_data.this" in str(load.workspace("killed")), 120)
    assert load.witness.applies("killed") == 1
    workspace = "workspaces.tf.m.upbound.io/killed"
    cluster.kubectl("annotate", "--namespace=shop", workspace, "reconfleet.io/interrupted-")
    converge(load)
    [container] = cluster.kube.get("v1", "Pod", "fleet", applier)["status"]["containerStatuses"]
    assert container["restartCount"] == 1


def test_an_upgrade_in_mid_apply_lets_the_apply_finish(cluster, load):
    begin_apply(load, "rolled")
    applier = runner_of(cluster, "rolled")
    cluster.values["routeMaxConcurrentReconciles"] = 3
    cluster.helm("upgrade")
    until(lambda: is_terminating(cluster, applier), 240, "the rollout to reach the apply")
    load.witness.release("rolled")
    cluster.settle()
    converge(load)
    assert load.witness.applies("rolled") == 1


def test_the_loss_of_the_redis_pod_loses_no_edit_and_restarts_nothing(cluster, load):
    def others():
        pods = [*cluster.pods("watcher"), *cluster.pods("worker")]
        return [pod["status"]["containerStatuses"][0]["containerID"] for pod in pods]

    before = others()
    begin_apply(load, "unleased")
    cluster.kubectl("delete", "pod", *cluster.pod_names("redis"))
    load.edit_route("meanwhile")
    until(lambda: load.simulator.resolve("meanwhile-shop")["service"], 240)
    load.witness.release("unleased")
    converge(load)
    assert load.witness.applies("unleased") == 1
    assert others() == before


def test_terraform_workers_of_their_own_need_no_more_rights(cluster, load):
    cluster.values["worker"]["replicas"] = 0
    cluster.helm("upgrade")
    cluster.settle()
    cluster.values["worker"]["replicas"] = 1
    cluster.values["terraformWorker"]["enabled"] = True
    cluster.values["webhook"] = {"enabled": True, "replicas": 1}
    cluster.helm("upgrade")
    cluster.settle()
    load.edit_route("apart")
    load.edit_workspace("apart")
    converge(load)
    assert cluster.secret("apart", "value", "shop") == load.workspaces["apart"]
    applier = load.workspace("apart")["metadata"]["annotations"]["reconfleet.io/applied-by"]
    assert [applier] == cluster.pod_names("terraform-worker")

    del load.routes["apart"], load.workspaces["apart"]
    for api_version, kind in ((GATEWAY_API, "HTTPRoute"), (TERRAFORM_API, "Workspace")):
        where = (api_version, kind, "shop", "apart")
        cluster.kube.delete(*where)
        until(lambda where=where: not cluster.kube.get(*where), 120, f"the {kind} to go")
    assert not load.simulator.resolve("apart-shop")["service"]


def test_the_webhook_gates_a_pod_until_lattice_would_send_to_it(cluster, load):
    cluster.kubectl("label", "namespace", "shop", f"{GATE}-inject=enabled")
    cluster.kubectl("rollout", "restart", "--namespace=shop", "deployment/web")
    cluster.kubectl("rollout", "status", "--namespace=shop", "deployment/web", "--timeout=3m")
    until(lambda: len(cluster.kube.list("v1", "Pod", "shop")) == 1)
    [pod] = cluster.kube.list("v1", "Pod", "shop")
    assert pod["spec"]["readinessGates"] == [{"conditionType": GATE}]
    converge(load)


def test_an_uninstall_in_mid_apply_loses_nothing(cluster, load):
    def the_deleted_routes_group_to_be_collected():
        return len(cluster.simulator.state()["targetGroups"]) == len(load.routes)

    until(the_deleted_routes_group_to_be_collected, 240)
    begin_apply(load, "survivor")
    writes = aws_writes(cluster)
    cluster.helm("uninstall")
    until(lambda: not cluster.pods("redis"), 120, "Redis to end")
    load.witness.release("survivor")
    until(lambda: not cluster.pods(), 240, "the worker to end")
    assert load.converged()

    applies = {name: load.witness.applies(name) for name in load.workspaces}
    cluster.helm("install")
    cluster.settle()
    logs = [cluster.follow(pod) for pod in cluster.pod_names("terraform-worker")]
    until(lambda: len(run_times(logs)) > len(applies), 240, "each Workspace to be run again")
    converge(load)
    assert {name: load.witness.applies(name) for name in load.workspaces} == applies
    assert aws_writes(cluster) == writes
