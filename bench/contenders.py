"""Start the controllers that are measured, and account for their CPU and memory."""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from redis import Redis

from app.kube.lease import LEASE, WATCHER_LEASE
from app.sandbox.fleet import LocalFleet, log_lines
from app.sandbox.process import Process
from bench.results import BASELINE, KOPF, OURS, OUTSIDE, RUNTIME
from bench.rig import NAMESPACE, BenchError, Rig, manifest, until

ROOT = Path(__file__).parents[1]
BASELINE_PYTHON = ".venv/bin/python"

_PEERS = ROOT / "bench/peers"
_PEERING = ("kopf.dev/v1", "ClusterKopfPeering")
_SHARD_MOVE_SECONDS = 0.6


class Running:
    """A contender's processes by role. A fleet has a watcher, workers and Redis."""

    def __init__(self, name: str, roles: Mapping[str, Sequence[Process]]) -> None:
        self.name, self.roles = name, roles
        self.peak_megabytes = dict.fromkeys(roles, 0.0)
        """Of the largest process in each role, as far as `check` has seen."""

    def check(self) -> None:
        for role, processes in self.roles.items():
            for process in (process for process in processes if not process.stopped):
                if not process.running:
                    raise BenchError(process.exit_report())
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                self.peak_megabytes[role] = max(self.peak_megabytes[role], megabytes)

    def cpu_seconds(self) -> dict[str, float]:
        return {role: sum(map(cpu_seconds, found)) for role, found in self.roles.items()}

    def wait_idle(self) -> None:
        """Let it finish what it is doing."""

        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.3)
            return sum(self.cpu_since(before).values()) < 0.06 * len(self.roles["worker"])

        until(f"{self.name} to be idle", is_idle)

    def cpu_since(self, before: Mapping[str, float]) -> dict[str, float]:
        return {role: now - before[role] for role, now in self.cpu_seconds().items()}


def cpu_seconds(process: Process) -> float:
    """User and system time, with that of its children, living or dead."""
    root, total = psutil.Process(process.pid), 0.0
    for member in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


@contextmanager
def fleet(
    rig: Rig, replicas: int, name: str = OURS, *, watchers: int = 1, held: bool = False, **env: str
) -> Iterator[Running]:
    """A first install, whose watchers start once its workers have shared out the shards.

    If `held`, no watcher leads until `let_lead`, so that starting up is no part of a measure.
    """
    with Redis.from_url(rig.sandbox.env["REDIS_URL"]) as redis:
        redis.flushdb()
    rig.kube.delete(*LEASE, NAMESPACE, WATCHER_LEASE)
    if held:
        spec = {"holderIdentity": "bench", "leaseDurationSeconds": 3600}
        rig.kube.create(manifest(*LEASE, WATCHER_LEASE, spec=spec))
    checkout = rig.options.baseline if name == BASELINE else ROOT
    with LocalFleet(rig.sandbox.env | env | {"PYTHONPATH": str(checkout)}, rig.new_logs()) as local:
        if name == BASELINE:
            local.program = [str(checkout / BASELINE_PYTHON), *local.program[1:]]
        workers = [local.add_worker() for _ in range(replicas)]
        local.wait_ready()
        until("the roster to settle", lambda: all(_roster_size(w) == replicas for w in workers))
        time.sleep(_SHARD_MOVE_SECONDS)
        started = [local.add_watcher() for _ in range(watchers)]
        local.wait_ready()
        store = rig.sandbox.processes["redis"]
        yield Running(name, {"watcher": started, "worker": workers, "Redis": [store]})


def let_lead(rig: Rig) -> None:
    rig.kube.patch(*LEASE, NAMESPACE, WATCHER_LEASE, {"spec": {"holderIdentity": ""}})


def leader_among(rig: Rig, watchers: Sequence[Process]) -> Process | None:
    lease = rig.kube.get(*LEASE, NAMESPACE, WATCHER_LEASE) or {}
    holder = lease["spec"]["holderIdentity"].rpartition("_")[0]
    return next((watcher for watcher in watchers if holder.endswith(f"-{watcher.pid}")), None)


@contextmanager
def route_controller(
    rig: Rig, replicas: int, concurrency: int, name: str = OURS, **options: Any
) -> Iterator[Running]:
    """An outside controller is one process, with the slots of all the replicas."""
    if argv := rig.options.controller_cmd:
        options["ROUTE_MAX_CONCURRENT_RECONCILES"] = str(concurrency * replicas)
        starting = _processes(rig, OUTSIDE, [argv], options)
    else:
        options["ROUTE_MAX_CONCURRENT_RECONCILES"] = str(concurrency)
        starting = fleet(rig, replicas, name, **{"CONTROLLERS": "lattice"} | options)
    with starting as running:
        yield running


@contextmanager
def widget_controller(
    rig: Rig, name: str, replicas: int, concurrency: int, *, held: bool = False
) -> Iterator[Running]:
    env = {"CONCURRENCY": str(concurrency)}
    if name in rig.checkouts():
        env["CONTROLLERS"] = "bench.peers.on_reconfleet:widgets"
        starting = fleet(rig, replicas, name, held=held, **env)
    else:
        commands = _kopf_commands(rig, replicas) if name == KOPF else _go(replicas, concurrency)
        starting = _processes(rig, name, commands, env)
    with starting as running:
        yield running


def widget_contenders(rig: Rig) -> list[str]:
    peers = [name for name in rig.options.peers if name != RUNTIME or _go_program()]
    return [*rig.checkouts(), *peers]


def _kopf_commands(rig: Rig, replicas: int) -> list[list[str]]:
    run = [sys.executable, "-m", "kopf", "run", "--quiet", "--all-namespaces"]
    run.append(str(_PEERS / "on_kopf.py"))
    if replicas == 1:
        return [[*run, "--standalone"]]
    rig.kube.delete(*_PEERING, "", "bench")
    rig.kube.create({"apiVersion": _PEERING[0], "kind": _PEERING[1], "metadata": {"name": "bench"}})
    # Replicas of equal priority would all pause.
    return [[*run, "--peering=bench", f"--priority={-rank}"] for rank in range(replicas)]


def _go(replicas: int, concurrency: int) -> list[list[str]]:
    flags = [f"--concurrency={concurrency}", f"--leader-elect={replicas > 1}"]
    return [[str(_go_program()), *flags]] * replicas


@functools.cache
def _go_program() -> Path | None:
    if not shutil.which("go"):
        print(f"Skipping {RUNTIME}, because go is not on the PATH.", flush=True)
        return None
    print(f"Building the {RUNTIME} peer, which takes minutes the first time.", flush=True)
    program = ROOT / "build/bench-runtime"
    argv = ["go", "build", "-buildvcs=false", "-o", str(program)]
    built = subprocess.run(argv, cwd=_PEERS / "runtime", capture_output=True, text=True)
    if built.returncode:
        print(f"Skipping {RUNTIME}, which did not build:\n{built.stderr[-1000:]}", flush=True)
        return None
    return program


@contextmanager
def _processes(
    rig: Rig, name: str, commands: Sequence[Sequence[str]], env: Mapping[str, str]
) -> Iterator[Running]:
    logs = rig.new_logs()
    # None of our own environment is passed on, so no real cluster or account can be reached.
    whole = {"HOME": os.fspath(logs), **rig.sandbox.env, **env}
    with ExitStack() as stack:
        started = [
            stack.enter_context(Process(name, argv, whole, logs / f"controller-{number}.log"))
            for number, argv in enumerate(commands)
        ]
        yield Running(name, {"worker": started})


def _roster_size(worker: Process) -> int:
    sizes = [line["replicas"] for line in log_lines(worker) if line["msg"] == "Shards assigned"]
    return sizes[-1] if sizes else 0
