"""docker-compose.yml on the Docker engine at hand. The tests share one stack, and run in order."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from app.sandbox.binaries import tool
from app.sandbox.fleet import fetch
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
PROJECT = "reconfleet-test"
"""Not the file's own name, so that `down` cannot take a stack that someone is using."""
ROUTES, WORKSPACES = "httproutes,grpcroutes,tlsroutes", "workspaces.tf.m.upbound.io"
PROGRAMMED = '.status.parents[0].conditions[?(@.type=="Programmed")]'
FLOWER = "http://127.0.0.1:5555"

pytestmark = pytest.mark.timeout(900)


def run(*argv):
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(*arguments):
    return run(tool("docker-compose"), "--env-file", os.devnull, "-p", PROJECT, *arguments)


def kubectl(*arguments):
    return compose("exec", "-T", "sandbox", "kubectl", *arguments)


def objects(kinds):
    return json.loads(kubectl("get", kinds, "--all-namespaces", "--output=json"))["items"]


def replicas():
    return json.loads(compose("exec", "-T", "watcher", "reconfleet", "status", "--json"))[
        "replicas"
    ]


def shares():
    return sorted(len(replica["shards"]["httproute"]) for replica in replicas())


def wait_for(kinds, condition):
    kubectl("wait", kinds, "--all", "--all-namespaces", f"--for={condition}", "--timeout=300s")


@pytest.fixture(scope="module", autouse=True)
def _stack(tmp_path_factory):
    for service in ("sandbox", "watcher", "worker", "flower"):
        run("docker", "tag", "reconfleet-sandbox", f"{PROJECT}-{service}")
    try:
        compose("up", "--wait", "--no-build")
        yield
    finally:
        (tmp_path_factory.mktemp("compose") / "log").write_text(compose("logs"))
        compose("down", "--volumes", "--rmi=local")


def test_the_samples_converge():
    wait_for(ROUTES, f"jsonpath={{{PROGRAMMED}.status}}=True")
    wait_for(WORKSPACES, "condition=Ready")
    state = ("curl", "--silent", "--noproxy", "*", "http://sandbox:4566/_sim/state")
    services = json.loads(compose("exec", "-T", "sandbox", *state))["services"]
    assert len(services) == len(objects(ROUTES)) > 0
    workspaces = objects(WORKSPACES)
    assert all(found["status"]["atProvider"]["outputs"] for found in workspaces)
    appliers = {w["metadata"]["annotations"]["reconfleet.io/applied-by"] for w in workspaces}
    assert len(appliers) > 1
    assert appliers <= {replica["name"] for replica in replicas()}
    assert "superuser" not in compose("logs", "worker")


def test_five_workers_share_the_shards():
    compose("up", "--wait", "--no-build", "--scale", "worker=5")
    until(lambda: shares() == [12, 13, 13, 13, 13], 120)


def test_the_others_take_over_from_a_killed_worker():
    run("docker", "kill", compose("ps", "--quiet", "worker").split()[0])
    routes = json.loads(kubectl("get", "httproutes", "--output=json"))["items"]
    names = [f"httproute/{route['metadata']['name']}" for route in routes]
    path = {"op": "replace", "path": "/spec/rules/0/matches/0/path/value", "value": "/moved"}
    kubectl("patch", *names, "--type=json", f"--patch={json.dumps([path])}")
    observed = f"{{{PROGRAMMED}.observedGeneration}}=2"
    kubectl("wait", *names, f"--for=jsonpath={observed}", "--timeout=300s")
    until(lambda: shares() == [16] * 4, 120)


def test_the_fleet_page_and_the_metrics_are_published():
    names = [replica["name"] for replica in replicas()]
    until(lambda: all(name in fetch(f"{FLOWER}/fleet") for name in names))
    until(lambda: all(name in fetch(f"{FLOWER}/workers?json=1") for name in names))
    assert json.loads(fetch(f"{FLOWER}/fleet/status.json"))["cluster_error"] is None
    assert 'workqueue_depth{name="httproute"}' in fetch("http://127.0.0.1:8080/metrics")


def test_each_service_stops_cleanly_and_down_leaves_nothing():
    running = compose("ps", "--quiet").split()
    compose("stop")
    assert set(run("docker", "inspect", "--format={{.State.ExitCode}}", *running).split()) == {"0"}
    compose("down", "--volumes")
    label = f"--filter=label=com.docker.compose.project={PROJECT}"
    assert run("docker", "ps", "--all", "--quiet", label) == ""
    assert run("docker", "volume", "ls", "--quiet", label) == ""
