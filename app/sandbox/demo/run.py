"""Run the demo from start to end."""

import contextlib
import shlex
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from rich.table import Table

from app.core.keys import SHARDS, Key
from app.fleet.roster import Roster
from app.fleet.store import RedisStore
from app.kube.client import Kube
from app.sandbox.credentials import write_private
from app.sandbox.demo.samples import apply_samples
from app.sandbox.demo.verdict import DemoCheck
from app.sandbox.errors import SandboxError
from app.sandbox.fleet import LocalFleet, log_lines, replica_name
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox, can_confine
from app.settings import Settings

_REPLICAS = 3
_LATENCY_MS = 50
_PATIENCE_SECONDS = 240
_LIMITS = {"ROUTE_MAX_CONCURRENT_RECONCILES": "5", "WORKSPACE_MAX_CONCURRENT_RECONCILES": "2"}

console = Console(markup=False, highlight=False, soft_wrap=True)


def run_demo(*, keep: bool) -> None:
    """Raises SandboxError, saying what failed. Its folder is then kept, for the logs."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console.print("Starting etcd, a Kubernetes control plane, Redis and a VPC Lattice simulator")
    if not can_confine():
        console.print("Confinement needs Landlock from Linux 6.12, so the demo trusts its teams")
    with _folder() as home, Sandbox(home) as world:
        simulator = Simulator(world.env["LATTICE_ENDPOINT"])
        with LocalFleet(world.web_identity_env | _LIMITS, home / "logs") as fleet:
            page = _start(world, fleet)
            simulator.configure(latency_ms=_LATENCY_MS)
            console.print(f"Applying the samples. Each simulated AWS call takes {_LATENCY_MS} ms")
            began, kube = time.monotonic(), Kube(world.env["KUBECONFIG"])
            apply_samples(world.env)
            _wait_for(DemoCheck(kube, simulator), world, fleet)
            seconds = time.monotonic() - began
            console.print("", _shares(fleet), "", _workspaces(kube), "", sep="\n")
            counts = {operation: count["calls"] for operation, count in simulator.calls().items()}
            sessions, calls = counts.pop("AssumeRoleWithWebIdentity", 0), sum(counts.values())
            console.print(
                f"The workers ran on web identity, as on EKS: STS gave them {sessions} sessions."
            )
            console.print(
                f"All correct after {seconds:.1f} s and {calls} AWS calls: every route reaches "
                "its pods, and every Workspace has its output."
            )
            if keep:
                _stay_up(world, page)
            else:
                console.print("To look around in the Fleet page, run `reconfleet demo --keep`.")


@contextlib.contextmanager
def _folder() -> Iterator[Path]:
    home = Path(tempfile.mkdtemp(prefix="reconfleet-demo-"))
    try:
        yield home
    except SandboxError as error:
        raise SandboxError(f"The demo failed. {error}\nLogs are in {home / 'logs'}") from None
    except KeyboardInterrupt:
        shutil.rmtree(home, ignore_errors=True)
        raise
    shutil.rmtree(home, ignore_errors=True)


def _start(world: Sandbox, fleet: LocalFleet) -> str:
    """Return the Fleet page's address, once the shards are dealt."""
    port = world.free_port()
    page = f"http://127.0.0.1:{port}/fleet"
    console.print(f"Starting a watcher, {_REPLICAS} workers, and Flower on {page}")
    fleet.add_flower(port)
    fleet.add_watcher("--enable-workspace-sharding")
    for _ in range(_REPLICAS):
        fleet.add_worker()
    fleet.wait_ready()
    roster = Roster(RedisStore(Settings.model_construct(redis_url=world.env["REDIS_URL"])))
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        if sum(len(replica.shards["httproute"]) for replica in roster.replicas()) == SHARDS:
            break
        time.sleep(0.1)
    return page


def _wait_for(verdict: DemoCheck, world: Sandbox, fleet: LocalFleet) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with Progress("{task.description}", BarColumn(), MofNCompleteColumn()) as progress:
        bars = {kind: progress.add_task(kind, total=n) for kind, n in verdict.totals.items()}
        while verdict.problems and time.monotonic() < deadline:
            time.sleep(0.3)
            world.check()
            fleet.check()
            verdict.review()
            for kind, bar in bars.items():
                progress.update(bar, completed=verdict.passed(kind))
    if verdict.problems:
        lines = [f"{kind} {name}: {why}" for (kind, name), why in verdict.problems.items()]
        heading = f"After {_PATIENCE_SECONDS} s, {len(lines)} samples are not right:"
        raise SandboxError("\n  ".join([heading, *lines[:10]]))


def _shares(fleet: LocalFleet) -> Table:
    kinds = ("HTTPRoute", "GRPCRoute", "TLSRoute", "Workspace")
    table = Table("REPLICA", *kinds, box=None, pad_edge=False)
    for worker in fleet.workers:
        keys = {line["key"] for line in log_lines(worker) if "key" in line}
        share = Counter(Key.parse(key).kind for key in keys)
        table.add_row(replica_name(worker), *(str(share[kind]) for kind in kinds))
    return table


def _workspaces(kube: Kube) -> Table:
    table = Table("NAMESPACE", "WORKSPACE", "APPLIED BY", "RAN", "OUTPUT", box=None, pad_edge=False)
    for group in ("tf.m.upbound.io", "tf.upbound.io"):
        for found in kube.list(f"{group}/v1beta1", "Workspace"):
            metadata, outputs = found["metadata"], found["status"]["atProvider"]["outputs"]
            table.add_row(
                metadata.get("namespace", "(cluster)"),
                metadata["name"],
                metadata["annotations"]["reconfleet.io/applied-by"],
                "confined" if outputs["confined"] else "trusted",
                outputs["greeting"],
            )
    return table


def _stay_up(world: Sandbox, page: str) -> None:
    settings = world.directory / "env"
    lines = (f"{name}={shlex.quote(value)}\n" for name, value in (world.env | _LIMITS).items())
    write_private(settings, "".join(lines))
    console.print(
        f"\nThe fleet stays up until Ctrl-C. Watch it at {page}\n"
        "In another terminal:\n\n"
        f"  set -a; . {shlex.quote(str(settings))}; set +a\n"
        "  reconfleet status\n"
        "  kubectl get httproutes,workspaces.tf.m.upbound.io --all-namespaces\n"
    )
    with contextlib.suppress(KeyboardInterrupt):
        while True:  # A worker may be killed to see what happens, so only the servers are checked.
            world.check()
            time.sleep(0.5)
