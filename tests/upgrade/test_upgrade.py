"""What a fleet of the last release stored is taken over, with no AWS write and no second apply.

That release is exported from git, so this needs the history. It runs with today's dependencies
and CRDs, and AWS is simulated.
"""

import os
from contextlib import closing
from pathlib import Path

import pytest

from app.api.fleet import Fleet
from app.core.priority import Priority
from app.fleet.queue import RunRequest
from app.sandbox.fleet import LocalFleet, log_lines, replica_name
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from app.settings import Settings
from bench.release import export_last_release
from tests.integration.lattice import manifests as m
from tests.integration.terraform.project import Project, recording_cli
from tests.support.fleet import ROOT
from tests.support.waiting import until

HERE = Path(__file__).parent
ROUTES = {"plain": {"10.0.0.1"}, "split": {"10.0.0.1", "10.0.0.2"}, "guarded": {"10.0.0.2"}}
POLICY = '{"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "*", "Resource": "*"}]}'


class Rollout:
    """One fleet whose processes may be of either release, and the objects that it manages."""

    def __init__(self, project, processes, old_source):
        env = project.sandbox.env
        self.project, self.processes = project, processes
        self.old = {"PYTHONPATH": os.pathsep.join([str(old_source), str(HERE)])}
        """The environment that makes a process one of the last release."""
        self.simulator = Simulator(env["LATTICE_ENDPOINT"])
        self.fleet = Fleet(Settings(redis_url=env["REDIS_URL"], kubeconfig=env["KUBECONFIG"]))
        self.managed = {}

    def create_objects(self):
        for found in (m.gateway_class(), m.gateway()):
            self._create(found)
        for name, address in {"a": "10.0.0.1", "b": "10.0.0.2"}.items():
            self._create(m.service(name))
            self._create(m.endpoints(name, [address]))
        target = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "guarded"}
        policy = {"targetRef": target, "policy": POLICY}
        self.source = self.project.add("v1", "ConfigMap", "source", data={"a": "1", "b": "2"})
        for found in (
            m.route("plain", m.rule("a")),
            m.route("split", m.rule("a", path="/a"), m.rule("a", "b")),
            m.route("guarded", m.rule("b")),
            m.manifest(m.AWS_API, "IAMAuthPolicy", "policy", spec=policy),
            m.export("a"),
            m.manifest("example.org/v1", "Mirror", "copy", spec={"source": "source"}),
        ):
            self.managed[found["metadata"]["name"]] = self._create(found)
        self.managed["workspace"] = self.project.add_workspace()

    def _create(self, found):
        rest = {name: value for name, value in found.items() if name not in ("apiVersion", "kind")}
        return self.project.add(
            found["apiVersion"], found["kind"], found["metadata"]["name"], **rest
        )

    def reaches(self, route):
        groups = self.simulator.resolve(f"{route}-{self.project.namespace}")["targetGroups"]
        return {t["id"] for group in groups for t in group["targets"] if t["status"] != "DRAINING"}

    def copied(self):
        found = self.project.kube.get("v1", "ConfigMap", self.project.namespace, "copy")
        return found and found["data"]

    def converged(self):
        state = self.simulator.state()
        assert len(state["serviceAssociations"]) == len(ROUTES)
        assert {route: self.reaches(route) for route in ROUTES} == ROUTES
        assert [service["authType"] for service in state["services"]].count("AWS_IAM") == 1
        assert any("ServiceExport" in group["tags"].values() for group in state["targetGroups"])
        assert self.copied() == {"a": "1", "b": "2"}
        return self.managed["workspace"].ready

    def aws_writes(self):
        return [call["operation"] for call in self.simulator.log(0) if call["write"]]

    def applies(self):
        return [launch.command for launch in self.project.launches].count("apply")

    def stored(self):
        state = self.project.state_secret()
        finalizers = {n: h.read()["metadata"].get("finalizers") for n, h in self.managed.items()}
        return self.aws_writes(), self.applies(), state["data"], finalizers, self.copied()

    def run_everything(self, *workers):
        """Wait until just these workers serve, and they have verified every object."""
        self.processes.wait_ready()
        names = sorted(map(replica_name, workers))
        until(lambda: [replica.name for replica in self.fleet.roster.replicas()] == names)
        seen = {worker: len(log_lines(worker)) for worker in workers}
        keys = [handle.key for handle in self.managed.values()]
        self.fleet.queue.add_all(RunRequest(key, Priority.URGENT, verify=True) for key in keys)

        def all_ran():
            lines = [line for worker in workers for line in log_lines(worker)[seen[worker] :]]
            ran = {line["key"] for line in lines if line["msg"] == "Reconciled"}
            assert set(map(str, keys)) - ran == set()
            return True

        until(all_ran, 120)
        until(self.converged)


@pytest.fixture
def rollout(tmp_path):
    old_source = export_last_release(tmp_path / "old")
    with (
        Sandbox(tmp_path / "sandbox", crds=ROOT / "examples/mirror/crd.yaml") as sandbox,
        closing(Project(sandbox, tmp_path, recording_cli(tmp_path))) as project,
    ):
        env = sandbox.env | project.env
        env["CONTROLLERS"] = "lattice,terraform,mirrors:mirrors"
        env["DEFAULT_SERVICE_NETWORK"] = "mesh"
        env["TARGET_GROUP_GC_INTERVAL_SECONDS"] = "2"
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(HERE)])
        with LocalFleet(env, tmp_path / "logs") as processes:
            yield Rollout(project, processes, old_source)


def has_added_every_key(watcher, times=1):
    return [line["msg"] for line in log_lines(watcher)].count("Adding every key") >= times


@pytest.mark.timeout(900)
def test_a_rollout_takes_everything_over_and_changes_nothing(rollout):
    processes = rollout.processes
    old_watcher = processes.add_watcher(**rollout.old)
    old_worker = processes.add_worker(**rollout.old)
    processes.wait_ready()
    rollout.create_objects()
    until(rollout.converged, 180)
    rollout.run_everything(old_worker)
    stored = rollout.stored()
    assert rollout.applies() == 1

    # Both releases work, under the old watcher. Only the new one names its kinds in the roster.
    new_worker, new_watcher = processes.add_worker(), processes.add_watcher()
    rollout.run_everything(old_worker, new_worker)
    assert sorted(bool(r.kinds) for r in rollout.fleet.roster.replicas()) == [False, True]
    assert rollout.stored() == stored

    # Both work under the new watcher.
    old_watcher.stop()
    until(lambda: has_added_every_key(new_watcher), 120)
    rollout.run_everything(old_worker, new_worker)
    assert rollout.stored() == stored

    # Shards move both ways in a rollout, so each release must take every key from the other.
    old_worker.stop()
    rollout.run_everything(new_worker)
    assert rollout.stored() == stored
    old_worker = processes.add_worker(**rollout.old)
    new_worker.stop()
    rollout.run_everything(old_worker)
    assert rollout.stored() == stored
    new_worker = processes.add_worker()
    old_worker.stop()
    rollout.run_everything(new_worker)
    assert rollout.stored() == stored

    # With Redis emptied, the tags and annotations are enough.
    rollout.fleet.store.redis.flushdb()
    until(lambda: has_added_every_key(new_watcher, times=2), 120)
    rollout.run_everything(new_worker)
    assert rollout.stored() == stored

    # The new release edits and removes what the old one made.
    rollout.source.patch({"data": {"b": None}})
    until(lambda: rollout.copied() == {"a": "1"})
    for handle in rollout.managed.values():
        handle.delete()
    until(lambda: not any(handle.read() for handle in rollout.managed.values()), 120)
    assert rollout.copied() is None
    assert rollout.simulator.state()["services"] == []
    assert rollout.project.names("v1", "Secret") == []
    assert rollout.simulator.trespasses() == []
