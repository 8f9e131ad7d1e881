"""Workspaces applied by real OpenTofu, with their state in the cluster."""

import shlex
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from app.kube.transport import Json
from app.sandbox.binaries import tool
from app.sandbox.fleet import log_lines
from bench.contenders import Running, fleet
from bench.results import OURS, Measure, Sample
from bench.rig import NAMESPACE, Rig, manifest, until

_API = "tf.m.upbound.io/v1beta1"
# The ledger is written by the apply itself, so it counts applies whatever the fleet believes.
_SLOW = """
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
_QUICK = """
variable "value" {}
resource "random_id" "this" {
  byte_length = 8
  keepers     = { value = var.value }
}
output "value" { value = random_id.this.keepers.value }
"""
_KUBERNETES_BACKEND = """
terraform {
  backend "kubernetes" {
    secret_suffix = "declared"
    config_path   = "%s"
  }
}
"""
_TENANT = "tenant"
_POLLS = 2
_POLL_INTERVAL = "reconfleet.io/poll-interval"
_LAUNCH_CASES = {"a create": None, "an edit": 1, "an unchanged poll": 1}


def workspaces(rig: Rig) -> Iterator[Sample]:
    """Workspaces whose apply waits 3 s, on three replicas against one."""
    count, slots = rig.size((300, 3), (18, 2))
    _add_config(rig)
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
        "WORKSPACE_TRUSTED_NAMESPACES": NAMESPACE,  # A confined apply could not write the ledger.
    }
    with fleet(rig, size, **env) as running, rig.watching(_API, "Workspace", _is_ready) as ready:
        before, began = running.cpu_seconds(), time.monotonic()
        rig.create(_workspace(n, _SLOW, name=n, ledger=str(ledger), seconds="3") for n in names)
        arrivals = ready.wait(len(names), running.check)
        cpu = sum(running.cpu_since(before).values())
    found = rig.kube.list(_API, "Workspace")
    shares = Counter(w["metadata"]["annotations"]["reconfleet.io/applied-by"] for w in found)
    applies = Counter(ledger.read_text().split())
    for kind in ("Workspace", "ProviderConfigUsage"):
        rig.clear(_API, kind)
    wrong = sum(applies[name] != 1 for name in names)
    return arrivals[-1].at - began, cpu, max(shares.values()), wrong


def confinement(rig: Rig) -> Iterator[Sample]:
    """From creating a Workspace to its being ready, confined and trusted in turn."""
    _add_config(rig)
    rig.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _TENANT}})
    env = {"CONTROLLERS": "terraform", "WORKSPACE_TRUSTED_NAMESPACES": NAMESPACE}
    with fleet(rig, 1, **env) as running, rig.watching(_API, "Workspace", _is_ready, "") as ready:
        made = 0

        def create(namespace: str) -> float:
            nonlocal made
            made += 1
            workspace = _workspace(f"workspace-{made}", _QUICK, value="first")
            workspace["metadata"]["namespace"] = namespace
            began = time.monotonic()
            rig.kube.create(workspace)
            return ready.wait(made, running.check)[-1].at - began

        for namespace in (_TENANT, NAMESPACE):
            create(namespace)  # The first in each also installs the provider.
        for _ in rig.repeats():
            seconds = defaultdict(list)
            for namespace in (_TENANT, NAMESPACE) * rig.size(10, 2):
                running.wait_idle()
                seconds[namespace].append(create(namespace))
            confined, trusted = (statistics.median(seconds[n]) for n in (_TENANT, NAMESPACE))
            yield Sample(Measure("A confined create", "s"), OURS, confined)
            yield Sample(Measure("A trusted create", "s"), OURS, trusted)
            ratio = Measure("A confined create against a trusted one", "times", at_most=1.1)
            yield Sample(ratio, OURS, confined / trusted)


def launches(rig: Rig) -> Iterator[Sample]:
    """Launches of the CLI, as a script in front of it counts them, in a trusted namespace."""
    _add_config(rig)
    ledger, script = rig.sandbox.directory / "launches", rig.sandbox.directory / "counting-tofu"
    ledger.touch()
    quoted = [shlex.quote(str(path)) for path in (ledger, tool("tofu"))]
    script.write_text('#!/bin/sh\necho "$1" >> {}\nexec {} "$@"\n'.format(*quoted))
    script.chmod(0o700)
    env = {"CONTROLLERS": "terraform", "WORKSPACE_TRUSTED_NAMESPACES": NAMESPACE}
    declared = _KUBERNETES_BACKEND % rig.sandbox.env["KUBECONFIG"]
    with fleet(rig, 1, TERRAFORM_BINARY=str(script), **env) as running:
        for repeat in rig.repeats():
            for backend, module in (("supplied", _QUICK), ("kubernetes", _QUICK + declared)):
                counts = _count_launches(rig, running, ledger, f"{backend}-{repeat}", module)
                for (case, most), count in zip(_LAUNCH_CASES.items(), counts, strict=True):
                    title = f"Launches for {case}, {backend} backend"
                    yield Sample(Measure(title, at_most=most), OURS, count)


def _count_launches(
    rig: Rig, running: Running, ledger: Path, name: str, module: str
) -> Iterator[float]:
    """Yield a count for each of _LAUNCH_CASES."""
    where = (_API, "Workspace", NAMESPACE, name)

    def launched() -> int:
        return sum(command != "version" for command in ledger.read_text().split())

    def has_applied(value: str) -> bool:
        running.check()
        found = rig.kube.get(*where) or {}
        return _is_ready(found) and found["status"]["atProvider"]["outputs"] == {"value": value}

    def runs() -> int:
        lines = log_lines(running.roles["worker"][0])
        return sum(n["msg"] == "Reconciled" and n["key"].endswith(f"/{name}") for n in lines)

    for value in ("first", "second"):
        before = launched()
        rig.kube.apply(_workspace(name, module, value=value))
        until(f"Workspace {name} to apply", lambda value=value: has_applied(value))
        running.wait_idle()
        yield launched() - before
    ran = runs()
    rig.kube.patch(*where, {"metadata": {"annotations": {_POLL_INTERVAL: "3s"}}})
    # The first run may be the annotation's, so the count starts after a second.
    until("a first poll", lambda: runs() >= ran + 2)
    before, ran = launched(), runs()
    until("more polls", lambda: runs() >= ran + _POLLS)
    yield (launched() - before) / _POLLS
    rig.kube.delete(*where)
    until(f"Workspace {name} to go", lambda: not rig.kube.get(*where))
    running.wait_idle()


def _add_config(rig: Rig) -> None:
    config = {"apiVersion": _API, "kind": "ClusterProviderConfig", "metadata": {"name": "default"}}
    rig.kube.create(config | {"spec": {}})


def _workspace(name: str, module: str, /, **values: str) -> Json:
    variables = [{"key": key, "value": value} for key, value in values.items()]
    spec = {"forProvider": {"source": "Inline", "module": module, "vars": variables}}
    return manifest(_API, "Workspace", name, spec=spec)


def _is_ready(workspace: Json) -> bool:
    conditions = workspace.get("status", {}).get("conditions", [])
    return {c["type"] for c in conditions if c["status"] == "True"} >= {"Ready", "Synced"}
