"""Run a fleet's processes on this machine, against a sandbox."""

import json
import os
import signal
import sys
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from app.sandbox.errors import SandboxError
from app.sandbox.process import Process

RECONFLEET = [sys.executable, "-P", "-m", "app.cli"]

_INHERITED = ("HOME", "LANG", "LC_ALL", "PYTHONPATH", "TMPDIR")
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class LocalFleet:
    """Processes get `env`, and of our own environment only what any program needs.

    They run in `cwd`, by default the folder of their logs, so that no stray `.env` reaches them.
    Each is started without waiting: call `wait_ready`.
    """

    def __init__(self, env: Mapping[str, str], logs: Path, *, cwd: Path | None = None) -> None:
        self.env = {**{k: os.environ[k] for k in _INHERITED if k in os.environ}, **env}
        self.program = RECONFLEET
        self.watchers: list[Process] = []
        self.workers: list[Process] = []
        self._all: list[Process] = []
        self._logs, self._cwd = logs, cwd or logs
        logs.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._all:
            process.signal(signal.SIGTERM)
        for process in self._all:
            process.signal(signal.SIGCONT)
            process.wait(10)
            process.kill()

    def add_watcher(self, *flags: str, **env: str) -> Process:
        self.watchers.append(self._start(f"watcher-{len(self.watchers)}", ["watch", *flags], env))
        return self.watchers[-1]

    def add_worker(self, *flags: str, **env: str) -> Process:
        name = f"worker-{len(self.workers)}"
        if work := self.env.get("XP_TF_DIR"):
            env = {"XP_TF_DIR": str(Path(work, f"{self._logs.name}-{name}")), **env}
        self.workers.append(self._start(name, ["worker", *flags], env))
        return self.workers[-1]

    def add_flower(self, port: int, **env: str) -> Process:
        prefix = f"/{env.get('FLOWER_URL_PREFIX', '').strip('/')}".rstrip("/")
        url = f"http://127.0.0.1:{port}{prefix}/healthcheck"
        return self._start("flower", ["flower", "--port", str(port)], env, health=url)

    def add_webhook(self, port: int, certificates: Path) -> Process:
        argv = ["webhook", "--port", str(port), "--cert-dir", str(certificates)]
        return self._start("webhook", argv, {}, port="webhook_port")

    def wait_ready(self) -> None:
        """Raises SandboxError if a process that has not been stopped cannot start."""
        for process in self._all:
            if not process.stopped:
                process.wait_ready()

    def check(self) -> None:
        for process in self._all:
            if not process.stopped and not process.running:
                raise SandboxError(process.exit_report())

    def _start(
        self, name: str, argv: list[str], env: dict[str, str], health: str = "", port: str = ""
    ) -> Process:
        """It is ready when its `health` URL answers, or when it has logged its `port`."""

        def ready() -> bool:
            if port:
                return bool(address(process, port))
            return bool(fetch(health or f"{address(process, 'health_port')}/readyz"))

        log = self._logs / f"{name}.log"
        command = self.program + argv
        process = Process(name, command, self.env | env, log, cwd=self._cwd, ready=ready)
        self._all.append(process)
        return process.start(wait=False)


def log_lines(process: Process) -> list[dict[str, Any]]:
    lines = process.log_text().rpartition("\n")[0].splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"ts"') and line.endswith("}")]


def address(process: Process, port: str) -> str:
    """The URL of `health_port` or `metrics_port`. Raises OSError until the process has said."""
    said = [line[port] for line in log_lines(process) if port in line]
    if not said:
        raise ConnectionError(f"{process.name} is not listening yet.")
    return f"http://127.0.0.1:{said[-1]}"


def replica_name(process: Process) -> str:
    return str(log_lines(process)[-1]["replica"])


def fetch(url: str) -> str:
    with _direct.open(url, timeout=5) as response:
        return str(response.read().decode())
