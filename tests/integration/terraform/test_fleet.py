"""Workspaces under a real watcher and real Celery workers."""

import contextlib
import os
import signal
from collections import Counter
from itertools import count, islice

import pytest
import redis

from app.core.keys import Kind
from app.sandbox.fleet import log_lines, replica_name
from tasks.terraform.model.kinds import NAMESPACED_API
from tests.integration.lattice import manifests
from tests.integration.lattice.world import World
from tests.support.waiting import until

pytestmark = pytest.mark.slow

SHARDING = ["--enable-workspace-sharding"]
APPLIED_BY = "reconfleet.io/applied-by"
WORKSPACES = Kind.of(NAMESPACED_API, "Workspace")
SMALL = 'output "done" { value = true }'


def settled(workers):
    """Wait until the workers have divided the shards, and return them by index."""

    def index(worker):
        shares = [line for line in log_lines(worker) if "replicas" in line]
        assert shares
        assert shares[-1]["replicas"] == len(workers)
        return shares[-1]["index"]

    return until(lambda: sorted(workers, key=index))


def names_for(project, index, replicas):
    """Names of Workspaces whose shard belongs to one replica."""
    names = (f"w{n}" for n in count())
    return (n for n in names if WORKSPACES.key(project.namespace, n).shard % replicas == index)


def applies(project):
    return Counter(one.directory for one in project.launches if one.command == "apply")


def waiting(project):
    with redis.Redis.from_url(project.sandbox.env["REDIS_URL"]) as client:
        return int(client.hget("rf3:depth", "workspace") or 0)


def test_with_sharding_every_replica_works_and_each_workspace_is_applied_once(project, start_fleet):
    workers = settled(start_fleet(workers=3, flags=SHARDING).workers)
    for index, worker in enumerate(workers):
        workspace = project.add_workspace(SMALL, next(names_for(project, index, 3)))
        workspace.wait_ready()
        assert workspace.annotations[APPLIED_BY] == replica_name(worker)

    gate = project.gate()
    of_one_replica = islice(names_for(project, 0, 3), 1, 4)
    crowd = [project.add_workspace(gate.resource, name) for name in of_one_replica]
    gate.wait(entries=3)
    gate.open()
    for workspace in crowd:
        workspace.wait_ready()
    assert {w.annotations[APPLIED_BY] for w in crowd} == set(map(replica_name, workers))
    until(lambda: project.config.status.get("users") == 6)
    assert Counter(project.launched()) == {"init": 6, "apply": 6}


def test_without_sharding_one_replica_works_and_sigterm_lets_its_apply_finish(project, start_fleet):
    fleet = start_fleet(workers=2, WORKSPACE_MAX_CONCURRENT_RECONCILES="2")
    active, standby = settled(fleet.workers)
    gate = project.gate()
    slow = project.add_workspace(gate.resource, next(names_for(project, 1, 2)))
    gate.wait()
    quick = project.add_workspace(SMALL, next(names_for(project, 0, 2)))
    quick.wait_ready()
    assert quick.annotations[APPLIED_BY] == replica_name(active)

    active.signal(signal.SIGTERM)
    settled([standby])
    quick.edit(module='output "done" { value = "again" }')
    until(lambda: quick.outputs == {"done": "again"})
    assert quick.annotations[APPLIED_BY] == replica_name(standby)
    assert active.running
    gate.open()
    assert active.wait(60) == 0
    assert slow.ready
    assert slow.annotations[APPLIED_BY] == replica_name(active)
    assert gate.entries == 1


def test_a_shard_move_and_a_watcher_restart_neither_interrupt_nor_repeat_an_apply(
    project, start_fleet
):
    fleet = start_fleet(flags=SHARDING, WORKSPACE_MAX_CONCURRENT_RECONCILES="2")
    gates = [project.gate(f"g{index}") for index in range(2)]
    # One for each index, so that one moves wherever the newcomer sorts.
    workspaces = [
        project.add_workspace(gate.resource, next(names_for(project, index, 2)))
        for index, gate in enumerate(gates)
    ]
    for gate in gates:
        gate.wait()
    fleet.watchers[0].stop()
    watcher = fleet.add_watcher(*SHARDING, ANY_SETTING="new")  # Or it would only resume.
    fleet.add_worker()
    settled(fleet.workers)
    until(lambda: any(line["msg"] == "Adding every key" for line in log_lines(watcher)))
    for workspace in workspaces:
        workspace.annotate("example.test/touched", "yes")
    project.open_gates()
    until(lambda: len({one.root for one in project.launches if one.command == "plan"}) == 2)
    for workspace in workspaces:
        workspace.wait_ready()
    assert [gate.entries for gate in gates] == list(applies(project).values()) == [1, 1]


def test_kill_9_loses_no_apply_that_lives_and_leaves_no_lock_of_one_that_died(project, start_fleet):
    fleet = start_fleet(WORKSPACE_MAX_CONCURRENT_RECONCILES="2")
    lives, dies = project.gate("lives"), project.gate("dies")
    survivor = project.add_workspace(lives.resource, "survivor")
    lives.wait()
    victim = project.add_workspace(dies.resource, "victim")
    dies.wait()
    fleet.workers[0].kill()
    os.killpg(project.launches[-1].pid, signal.SIGKILL)
    dies.open()
    fleet.add_worker(XP_TF_DIR=project.launches[-1].root)  # As a restarted container has.

    until(lambda: "was interrupted" in victim.condition("Synced").get("message", ""), 120)
    assert "ReleasedStateLock" in victim.events
    assert len(project.held_locks) == 1
    lives.open()
    survivor.wait_ready()
    assert (lives.entries, survivor.runs, project.held_locks) == (1, {}, [])
    assert "RecoveredState" in survivor.events  # Its state's endpoint had gone with the worker.
    assert project.resources("survivor") == {"before_lives": "ok", "lives": "ok"}


def test_edits_to_what_a_workspace_reads_reach_it_and_no_other(project, start_fleet):
    start_fleet()
    secret, key = project.add_secret("input", a="old-a"), project.add_secret("cloud", c="old-c")
    config_map = project.add("v1", "ConfigMap", "input", data={"b": "old-b"})
    ref = {"namespace": project.namespace, "name": "cloud", "key": "c"}
    config = project.add_config(
        "ProviderConfig",
        "own",
        credentials=[{"filename": "c", "source": "Secret", "secretRef": ref}],
        configuration='locals { d = "old-d" }',
    )
    bystander = project.add_workspace(SMALL, "bystander")
    reference = {"kind": "ProviderConfig", "name": "own"}
    workspace = project.add_workspace(
        'variable "a" {}\nvariable "b" {}\n'
        'output "all" { value = [var.a, var.b, file("c"), local.d] }',
        spec={"providerConfigRef": reference, "writeConnectionSecretToRef": {"name": "out"}},
        env=[
            {"name": "TF_VAR_a", "secretKeyRef": {"name": "input", "key": "a"}},
            {"name": "TF_VAR_b", "configMapKeyRef": {"name": "input", "key": "b"}},
        ],
    )
    workspace.wait_ready()
    bystander.wait_ready()
    mark = len(project.launches)
    edits = {
        "new-a": (secret, {"stringData": {"a": "new-a"}}),
        "new-b": (config_map, {"data": {"b": "new-b"}}),
        "new-c": (key, {"stringData": {"c": "new-c"}}),
        "new-d": (config, {"spec": {"configuration": 'locals { d = "new-d" }'}}),
    }
    for value, (target, patch) in edits.items():
        target.patch(patch)
        until(lambda value=value: value in workspace.outputs["all"], what=value)
    until(lambda: "new-d" in project.secret("out")["all"])
    project.kube.delete("v1", "Secret", project.namespace, "out")
    until(lambda: "out" in project.names("v1", "Secret"), what="the connection Secret")
    assert not any(bystander.uid in launch.directory for launch in project.launches[mark:])
    workspace.delete()
    config.delete()
    until(lambda: config.read() is None)
    assert workspace.read() is None


def test_an_edit_overtakes_polls_and_one_namespaces_burst(project, start_fleet):
    gate, polled = project.gate(), project.add_workspace(SMALL, "polled")
    fleet = start_fleet()
    polled.wait_ready()
    project.add_workspace(gate.resource, "slow")
    gate.wait()
    fleet.watchers[0].stop()
    fleet.add_watcher(ANY_SETTING="new")  # So it adds every key, as routine work like a poll.
    until(lambda: waiting(project) == 1)
    # A paused Workspace takes its turn like any other, and costs no launch.
    paused = {"annotations": {"crossplane.io/paused": "true"}}
    for n in range(30):
        project.add_workspace(name=f"burst-{n}", metadata=paused)
    until(lambda: waiting(project) == 31)
    project.add_workspace(name="single", metadata=paused | {"namespace": project.add_namespace()})
    until(lambda: waiting(project) == 32)
    before = len(log_lines(fleet.workers[0]))
    gate.open()

    def finished():
        lines = log_lines(fleet.workers[0])[before:]
        keys = [line["key"] for line in lines if line["msg"] == "Reconciled"]
        names = [key.rpartition("/")[2] for key in keys if "/Workspace/" in key]
        return {"polled", "single"} <= set(names) and names

    order = until(finished)
    assert order.index("single") < order.index("polled")
    assert order.index("single") < 15


def test_routes_converge_while_every_workspace_slot_is_busy(project, start_fleet, monkeypatch):
    with contextlib.closing(World(project.sandbox, monkeypatch, project.folder)) as shop:
        shop.aws.create_service_network(name="mesh")
        shop.apply(manifests.gateway_class(), manifests.gateway())
        shop.apply(manifests.service("a"), manifests.endpoints("a", ["10.0.0.1"]))
        fleet = start_fleet(CONTROLLERS="lattice,terraform")
        gate = project.gate()
        running = project.add_workspace(gate.resource, "running")
        gate.wait()
        queued = project.add_workspace(SMALL, "queued")
        shop.apply(manifests.route("r", manifests.rule("a")))
        until(lambda: shop.reaches("r") == {"10.0.0.1:8080"})
        assert (running.ready, queued.condition("Synced")) == (False, {})
        gate.open()
        queued.wait_ready()
        fleet.workers[0].stop()
