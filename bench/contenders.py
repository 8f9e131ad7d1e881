"""Start the controllers that are measured, and account for their CPU and memory."""

import functools
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from redis import Redis

from app.kube.lease import LEASE
from app.sandbox.fleet import LocalFleet, log_lines
from app.sandbox.process import Process
from app.watcher.election import LEASE_NAME
from bench.results import OURS
from bench.rig import NAMESPACE, STALL_SECONDS, BenchError, Rig

KOPF, RUNTIME, OUTSIDE = "kopf", "controller-runtime", "outside controller"
ROOT = Path(__file__).parents[1]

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
            for process in processes:
                if not process.running:
                    raise BenchError(process.exit_report())
                megabytes = psutil.Process(process.pid).memory_info().rss / 1e6
                self.peak_megabytes[role] = max(self.peak_megabytes[role], megabytes)

    def cpu_seconds(self) -> dict[str, float]:
        return {role: sum(map(cpu_seconds, found)) for role, found in self.roles.items()}

    def wait_idle(self) -> None:
        """Let it finish with the objects that were there when it started."""

        def is_idle() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.3)
            return sum(self.cpu_since(before).values()) < 0.06 * len(self.roles["worker"])

        _until(f"{self.name} to be idle", is_idle)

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
def fleet(rig: Rig, replicas: int, **env: str) -> Iterator[Running]:
    """A first install, whose watcher starts once its workers have shared out the shards."""
    with Redis.from_url(rig.sandbox.env["REDIS_URL"]) as redis:
        redis.flushdb()
    rig.kube.delete(*LEASE, NAMESPACE, LEASE_NAME)
    with LocalFleet(rig.sandbox.env | {"PYTHONPATH": str(ROOT)} | env, rig.new_logs()) as local:
        workers = [local.add_worker() for _ in range(replicas)]
        local.wait_ready()
        _until("the roster to settle", lambda: all(_roster_size(w) == replicas for w in workers))
        time.sleep(_SHARD_MOVE_SECONDS)
        watcher = local.add_watcher()
        local.wait_ready()
        store = rig.sandbox.processes["redis"]
        yield Running(OURS, {"watcher": [watcher], "worker": workers, "Redis": [store]})


@contextmanager
def route_controller(rig: Rig, replicas: int, concurrency: int, **env: str) -> Iterator[Running]:
    """An outside controller is one process, with the slots of all the replicas."""
    if argv := rig.options.controller_cmd:
        env["ROUTE_MAX_CONCURRENT_RECONCILES"] = str(concurrency * replicas)
        with _processes(rig, OUTSIDE, [argv], env) as running:
            yield running
    else:
        env["ROUTE_MAX_CONCURRENT_RECONCILES"] = str(concurrency)
        with fleet(rig, replicas, **{"CONTROLLERS": "lattice"} | env) as running:
            yield running


@contextmanager
def widget_controller(rig: Rig, name: str, replicas: int, concurrency: int) -> Iterator[Running]:
    env = {"CONCURRENCY": str(concurrency)}
    if name == OURS:
        starting = fleet(rig, replicas, CONTROLLERS="bench.peers.on_reconfleet:widgets", **env)
    else:
        commands = _kopf_commands(rig, replicas) if name == KOPF else _go(replicas, concurrency)
        starting = _processes(rig, name, commands, env)
    with starting as running:
        yield running


def widget_contenders() -> list[str]:
    return [OURS, KOPF, RUNTIME] if _go_program() else [OURS, KOPF]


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


def _until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"Gave up waiting for {what}.")
        time.sleep(0.1)
