"""`reconfleet sandbox`, as a script would use it."""

import os
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import redis

from app.sandbox.fleet import RECONFLEET
from app.sandbox.process import Process
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def sandbox_in(folder, *options):
    argv = [*RECONFLEET, "sandbox", "--dir", folder / "my world", *options]
    ready = (folder / "my world" / "env").exists
    return Process("sandbox", argv, None, folder / "log", cwd=folder, ready=ready)


def settings(folder):
    lines = (folder / "my world" / "env").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines)


def listens(url):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_its_env_file_is_enough_to_use_it_and_sigterm_stops_all_of_it(tmp_path):
    with sandbox_in(tmp_path) as command:
        env = settings(tmp_path)
        for argv in (["kubectl", "get", "httproutes"], ["tofu", "version"]):
            subprocess.run(argv, env=env, cwd=tmp_path, check=True, capture_output=True)
        assert Path(env["KUBECONFIG"]).stat().st_mode & 0o077 == 0
        assert listens(env["REDIS_URL"])
        assert command.stop() == 0
    assert not (tmp_path / "my world" / "env").exists()
    assert not listens(env["REDIS_URL"])
    assert not listens(env["LATTICE_ENDPOINT"])


def test_a_server_that_dies_is_named_and_ends_the_rest(tmp_path):
    with sandbox_in(tmp_path) as command:
        env = settings(tmp_path)
        with redis.Redis.from_url(env["REDIS_URL"]) as client:
            os.kill(client.info("server")["process_id"], signal.SIGKILL)
        assert command.wait(60) == 1
    assert "redis was killed by signal 9" in command.log_text()
    assert "Traceback" not in command.log_text()
    until(lambda: not listens(env["LATTICE_ENDPOINT"]))


def test_a_port_in_use_is_refused_without_a_traceback(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = sandbox_in(tmp_path, f"--api-port={port}").start(wait=False)
        assert command.wait(120) == 1
        command.kill()
    assert f"Cannot listen on 127.0.0.1:{port}" in command.log_text()
    assert "Traceback" not in command.log_text()
