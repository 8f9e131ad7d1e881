"""Workspaces applied by real OpenTofu, with their state in the cluster."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from app.kube.transport import Json
from bench.contenders import fleet
from bench.results import OURS, Measure, Sample
from bench.rig import Rig, manifest

_API = "tf.m.upbound.io/v1beta1"
# The ledger is written by the apply itself, so it counts applies whatever the fleet believes.
_MODULE = """
variable "name" {}
variable "ledger" {}
variable "seconds" {}
resource "terraform_data" "slow" {
  provisioner "local-exec" {
    command     = "echo \\"$NAME\\" >> \\"$LEDGER\\" && exec sleep ${var.seconds}"
    environment = { NAME = var.name, LEDGER = var.ledger }
  }
}
"""


def workspaces(rig: Rig) -> Iterator[Sample]:
    """Workspaces whose apply waits 3 s, on three replicas against one."""
    count, slots = rig.size((300, 3), (18, 2))
    config = {"apiVersion": _API, "kind": "ClusterProviderConfig", "metadata": {"name": "default"}}
    rig.kube.create(config | {"spec": {}})
    for repeat in rig.repeats(1):
        seconds = {}
        for size, label in ((1, "1 replica"), (3, "3 replicas")):
            names = [f"workspace-{repeat}-{size}-{number}" for number in range(count)]
            seconds[size], cpu, busiest, wrong = _apply(rig, names, size, slots)
            case = f"{count} Workspaces, {label} of {slots} slots"
            yield Sample(Measure(case, "s"), OURS, seconds[size])
            yield Sample(Measure(f"{label}: not applied exactly once", at_most=0), OURS, wrong)
        yield Sample(Measure("The busiest replica's share", "%"), OURS, 100 * busiest / count)
        yield Sample(Measure("CPU per Workspace, with OpenTofu's", "ms"), OURS, 1000 * cpu / count)
        gain = Measure("Workspaces, 3 replicas against 1", "times", at_least=2.6, headline=True)
        yield Sample(gain, OURS, seconds[1] / seconds[3])


def _apply(rig: Rig, names: list[str], size: int, slots: int) -> tuple[float, float, int, int]:
    ledger = rig.sandbox.directory / f"{names[0]}.ledger"
    env = {
        "CONTROLLERS": "terraform",
        "ENABLE_WORKSPACE_SHARDING": "true",
        "WORKSPACE_MAX_CONCURRENT_RECONCILES": str(slots),
    }
    with fleet(rig, size, **env) as running, rig.watching(_API, "Workspace", _is_ready) as ready:
        before, began = running.cpu_seconds(), time.monotonic()
        rig.create(_workspace(name, ledger) for name in names)
        arrivals = ready.wait(len(names), running.check)
        cpu = sum(running.cpu_since(before).values())
    found = rig.kube.list(_API, "Workspace")
    shares = Counter(w["metadata"]["annotations"]["reconfleet.io/applied-by"] for w in found)
    applies = Counter(ledger.read_text().split())
    for kind in ("Workspace", "ProviderConfigUsage"):
        rig.clear(_API, kind)
    wrong = sum(applies[name] != 1 for name in names)
    return arrivals[-1].at - began, cpu, max(shares.values()), wrong


def _workspace(name: str, ledger: Path) -> Json:
    values = {"name": name, "ledger": str(ledger), "seconds": "3"}
    variables = [{"key": key, "value": value} for key, value in values.items()]
    spec = {"forProvider": {"source": "Inline", "module": _MODULE, "vars": variables}}
    return manifest(_API, "Workspace", name, spec=spec)


def _is_ready(workspace: Json) -> bool:
    conditions = workspace.get("status", {}).get("conditions", [])
    return {c["type"] for c in conditions if c["status"] == "True"} >= {"Ready", "Synced"}
