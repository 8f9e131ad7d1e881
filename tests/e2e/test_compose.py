"""Run docker-compose.yml without a container engine.

Each service's command, environment, replica count, dependencies and health check come from
`docker-compose config` and run as local processes. Only host names, ports and paths are rewritten.
The image, the network and the volume's ownership are not tested here.
"""

import contextlib
import functools
import graphlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from app.sandbox.binaries import cache_directory, tool
from app.sandbox.fleet import fetch
from app.sandbox.ports import Ports
from app.sandbox.process import Process
from app.sandbox.simulator.control import Simulator
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
SANDBOX, WATCHER, FLOWER = ("sandbox", 1), ("watcher", 1), ("flower", 1)

pytestmark = pytest.mark.timeout(900)


@functools.cache
def services(*overrides):
    argv = [tool("docker-compose"), "--env-file", os.devnull]
    argv += [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    output = subprocess.check_output([*argv, "config", "--format=json"], env={})
    return json.loads(output)["services"]


class Stack(contextlib.ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.containers = {}
        reserved = self.enter_context(contextlib.closing(Ports()))
        self.port = functools.cache(lambda container, number: reserved.reserve())
        (directory / "bin").mkdir()
        for name in ("redis-server", "redis-cli", "kubectl", "tofu"):
            (directory / "bin" / name).symlink_to(tool(name))

    def up(self, **scale):
        order = {name: set(service.get("depends_on", ())) for name, service in services().items()}
        for name in graphlib.TopologicalSorter(order).static_order():
            self._wait_healthy(order[name])
            replicas = scale.get(name, services()[name].get("deploy", {}).get("replicas", 1))
            for number in range(1, replicas + 1):
                if (name, number) not in self.containers:
                    self._start((name, number))
        self._wait_healthy(services())

    def exec(self, container, *command):
        argv = [self._localise(container, word) for word in command]
        env = self.containers[container].env
        return subprocess.run(argv, env=env, cwd=self.directory, capture_output=True, text=True)

    def output(self, container, *command):
        done = self.exec(container, *command)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _start(self, container):
        service = services()[container[0]]
        env = {k: self._localise(container, v) for k, v in service.get("environment", {}).items()}
        path = [self.directory / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        home = self.directory / "{}-{}".format(*container)
        (home / "tf").mkdir(parents=True)
        env |= {"PATH": ":".join(map(str, path)), "HOME": str(home)}
        env |= {"XDG_CACHE_HOME": str(cache_directory().parents[1])}
        env |= {"SANDBOX_BIN_DIR": os.environ.get("SANDBOX_BIN_DIR", "")}
        argv = [self._localise(container, word) for word in service["command"]]
        if "--host" in argv:
            assert argv[argv.index("--host") + 1] == container[0]
            argv[argv.index("--host") + 1] = "127.0.0.1"
        check = service["healthcheck"]["test"][1:]

        def healthy():
            if failed := self.exec(container, *check).returncode:
                time.sleep(1)  # Each check starts an interpreter.
            return not failed

        process = Process(home.name, argv, env, home / "log", cwd=home, ready=healthy)
        self.containers[container] = process.start(wait=False)
        self.callback(process.kill)

    def _wait_healthy(self, names):
        for (name, _), process in self.containers.items():
            if name in names:
                process.wait_ready()

    def _localise(self, container, text):
        if text == "0.0.0.0":
            return "127.0.0.1"
        if re.fullmatch(r"\d{4}", text):
            return str(self.port(container, text))
        if text == "/tf":
            return str(self.directory / "{}-{}".format(*container) / "tf")
        if text.startswith("/sandbox"):
            assert services()[container[0]]["volumes"][0]["target"] == "/sandbox"
            return f"{self.directory}{text}"

        def address(match):
            owner = container if match[1] == "127.0.0.1" else (match[1], 1)
            assert owner[0] in services()
            return f"//127.0.0.1:{self.port(owner, match[2])}"

        return re.sub(r"//([\w.]+):(\d+)", address, text)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("compose")) as running:
        running.up()
        yield running


def objects(stack, kinds):
    return json.loads(stack.output(SANDBOX, "kubectl", "get", kinds, "-A", "-o=json"))["items"]


def wait_for_samples(stack, kinds, condition):
    stack.output(SANDBOX, "kubectl", "wait", kinds, "--all", "-A", condition, "--timeout=300s")


def test_the_sample_routes_are_programmed(stack):
    programmed = '{.status.parents[0].conditions[?(@.type=="Programmed")].status}=True'
    kinds = "httproutes,grpcroutes,tlsroutes"
    wait_for_samples(stack, kinds, f"--for=jsonpath={programmed}")
    simulator = Simulator(f"http://127.0.0.1:{stack.port(SANDBOX, '4566')}")
    assert len(simulator.state()["services"]) == len(objects(stack, kinds)) > 0
    assert simulator.calls()["AssumeRoleWithWebIdentity"]["calls"] >= 3


def test_the_sample_workspaces_show_their_outputs_and_their_replica(stack):
    wait_for_samples(stack, "workspaces.tf.m.upbound.io", "--for=condition=Ready")
    replicas = json.loads(stack.output(WATCHER, "reconfleet", "status", "--json"))["replicas"]
    workspaces = objects(stack, "workspaces.tf.m.upbound.io")
    assert all(found["status"]["atProvider"]["outputs"] for found in workspaces)
    appliers = {w["metadata"]["annotations"]["reconfleet.io/applied-by"] for w in workspaces}
    assert len(appliers) > 1
    assert appliers <= {replica["name"] for replica in replicas}


def test_flower_lists_the_workers_and_the_watcher_serves_metrics(stack):
    workers = f"http://127.0.0.1:{stack.port(FLOWER, '5555')}/workers?json=1"
    until(lambda: len(json.loads(fetch(workers))["data"]) == 3)
    status = json.loads(fetch(workers.replace("workers?json=1", "fleet/status.json")))
    assert status["cluster_error"] is None
    metrics = fetch(f"http://127.0.0.1:{stack.port(WATCHER, '8080')}/metrics")
    assert 'workqueue_depth{name="httproute"}' in metrics


def test_a_worker_added_by_scaling_takes_its_share(stack):
    def shares():
        status = json.loads(stack.output(WATCHER, "reconfleet", "status", "--json"))
        return [len(replica["shards"]["httproute"]) for replica in status["replicas"]]

    stack.up(worker=4)
    until(lambda: shares() == [16] * 4, 120)


def test_sigterm_ends_each_service_cleanly(stack):
    for (name, _), process in reversed(stack.containers.items()):
        assert process.stop(120) == 0, name
    assert not (stack.directory / "sandbox" / "env").exists()


def test_ports_are_published_on_loopback_only_and_workers_have_none():
    published = [port for service in services().values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    assert not services()["worker"].keys() & {"ports", "container_name"}


def test_the_file_for_a_real_cluster_leaves_nothing_of_the_sandbox():
    real = services("docker-compose.cluster.yml")
    assert real.keys() == {"redis", "watcher", "worker", "flower"}
    for service in real.values():
        assert "sandbox" not in json.dumps({**service, "build": None})


def test_the_workflow_passes_actionlint():
    subprocess.run([tool("actionlint"), *(ROOT / ".github/workflows").iterdir()], check=True)
