"""What the Compose files say. tests/containers runs them."""

import json
import os
import subprocess
from pathlib import Path

from app.sandbox.binaries import tool

ROOT = Path(__file__).parents[2]


def services(*overrides):
    argv = [tool("docker-compose"), "--env-file", os.devnull]
    argv += [f"--file={ROOT / name}" for name in ("docker-compose.yml", *overrides)]
    return json.loads(
        subprocess.check_output(
            [*argv, "config", "--format=json"], env={"REDIS_PASSWORD": "secret"}
        )
    )["services"]


def test_ports_are_published_on_loopback_only_and_workers_have_none():
    stack = services()
    published = [port for service in stack.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    assert not stack["worker"].keys() & {"ports", "container_name"}


def test_the_file_for_a_real_cluster_leaves_nothing_of_the_sandbox():
    real = services("docker-compose.cluster.yml")
    assert real.keys() == {"redis", "watcher", "worker", "flower"}
    for service in real.values():
        assert "sandbox" not in json.dumps({**service, "build": None})


def test_beside_a_real_cluster_redis_has_a_password():
    real = services("docker-compose.cluster.yml")
    command = real.pop("redis")["command"]
    assert command[command.index("--requirepass") + 1] == "secret"
    urls = {service["environment"]["REDIS_URL"] for service in real.values()}
    assert urls == {"redis://:secret@redis:6379/0"}
