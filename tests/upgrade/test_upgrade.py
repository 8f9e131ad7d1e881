"""What each release stored is taken over, and its workers never run beside today's.

The releases are exported from git, so this needs the history. They run with today's dependencies
and CRDs, and AWS is simulated.
"""

import json
import os
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from redis import Redis

from app.kube.approvals import ApprovalStore
from app.sandbox.fleet import LocalFleet, log_lines, replica_name
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from tests.integration.lattice import manifests as m
from tests.integration.terraform.project import (
    DATABASE,
    GREETING,
    Project,
    annotated,
    real_cli,
    recording_cli,
)
from tests.support.fleet import ROOT
from tests.support.waiting import until

FIRST_RELEASE, LAST_RELEASE = "92d1726", "1d408a6"
HERE = Path(__file__).parent
ROUTES = {"plain": {"10.0.0.1"}, "split": {"10.0.0.1", "10.0.0.2"}, "guarded": {"10.0.0.2"}}
DOMAIN = m.P + "lattice-assigned-domain-name"
POLICY = '{"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "*", "Resource": "*"}]}'


pytestmark = pytest.mark.timeout(900)


class Upgrade:
    """A fleet of an earlier release, today's that follows it, and the objects of both."""

    def __init__(self, project, processes):
        self.project, self.processes = project, processes
        self.simulator = Simulator(project.sandbox.env["LATTICE_ENDPOINT"])
        self.managed = {}

    def install(self, release):
        """Start a watcher and a worker of the release, and return them once all is in place."""
        source = self.project.folder / release
        source.mkdir()
        argv = ["git", "archive", release, "app", "tasks"]
        archive = subprocess.run(argv, cwd=ROOT, capture_output=True)
        assert archive.returncode == 0, f"This needs a clone with its history: {archive.stderr}"
        subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
        old = self.start(PYTHONPATH=os.pathsep.join([str(source), str(HERE)]))
        self.create_objects()
        until(self.converged, 180)
        return old

    def start(self, **env):
        started = self.processes.add_watcher(**env), self.processes.add_worker(**env)
        self.processes.wait_ready()
        return started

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
        self.managed["supplied"] = self.project.add_workspace(name="supplied")
        team = {"namespace": self.project.add_namespace()}  # Its runs are confined from now on.
        self.managed["confined"] = self.project.add_workspace(name="confined", metadata=team)
        self.managed["declared"] = self.add_on_declared_backend("declared")

    def add_on_declared_backend(self, name):
        """Each of these names the same state, which the worker's own identity reaches."""
        api_version, project = "tf.upbound.io/v1beta1", self.project
        config = project.add_config("ProviderConfig", name, api_version)
        module = {"source": "Inline", "module": GREETING + project.backend()}
        spec = {"providerConfigRef": {"name": config.name}, "forProvider": module}
        metadata = {"annotations": {"crossplane.io/external-name": "declared"}}
        return project.add(api_version, "Workspace", name, metadata=metadata, spec=spec)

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
        return all(self.managed[name].ready for name in ("supplied", "confined", "declared"))

    def aws_writes(self):
        return [call for call in self.simulator.log(0) if call["write"]]

    def stored(self):
        states = self.project.kube.list("v1", "Secret", self.project.namespace, "tfstate=true")
        objects = {name: handle.read()["metadata"] for name, handle in self.managed.items()}
        return {
            "applies": [launch.command for launch in self.project.launches].count("apply"),
            "states": {state["metadata"]["name"]: state["data"] for state in states},
            "finalizers": {name: found.get("finalizers") for name, found in objects.items()},
            "domains": {name: objects[name]["annotations"][DOMAIN] for name in ROUTES},
            "copy": self.copied(),
        }

    def assert_taken_over(self, worker, stored, writes):
        """Once the worker has run every object, only the policy's target has been written to."""

        def every_object_to_have_run():
            ran = {line["key"] for line in log_lines(worker) if line["msg"] == "Reconciled"}
            assert {str(handle.key) for handle in self.managed.values()} - ran == set()
            return True

        until(every_object_to_have_run, 180)
        until(self.converged)
        assert self.stored() == stored
        new = [(call["operation"], call["service"]) for call in self.aws_writes()[len(writes) :]]
        assert new == [("TagResource", f"guarded-{self.project.namespace}")]

    def assert_claim_holds(self):
        rival = self.add_on_declared_backend("rival")
        until(lambda: rival.condition("Synced").get("status") == "False")
        assert "belongs to" in rival.condition("Synced")["message"]
        self.managed["rival"] = rival

    def assert_all_can_be_edited_and_removed(self):
        self.source.patch({"data": {"b": None}})
        edited = [self.managed["supplied"], self.managed["confined"]]
        for workspace in edited:
            workspace.set_vars(name="again")
        until(lambda: self.copied() == {"a": "1"})
        until(lambda: all(each.outputs == {"greeting": "Hello, again"} for each in edited))
        for handle in reversed(self.managed.values()):
            handle.delete()
        until(lambda: not any(handle.read() for handle in self.managed.values()), 120)
        assert self.copied() is None
        assert self.simulator.state()["services"] == []
        states = self.project.kube.list("v1", "Secret", self.project.namespace, "tfstate=true")
        left = {state["metadata"]["labels"]["tfstateWorkspace"] for state in states}
        assert not left & {"supplied", "confined"}
        assert self.simulator.trespasses() == []

    def history(self, worker, *ops):
        """The times at which the worker did these things to a lease."""
        with Redis.from_url(self.project.sandbox.env["REDIS_URL"]) as redis:
            events = [json.loads(entry[b"event"]) for _, entry in redis.xrange("rf:history")]
        name = replica_name(worker)
        return [event["at"] for event in events if event["op"] in ops and event["replica"] == name]


@pytest.fixture
def upgrade(tmp_path):
    with (
        Sandbox(tmp_path / "sandbox", crds=ROOT / "examples/mirror/crd.yaml") as sandbox,
        closing(Project(sandbox, tmp_path, recording_cli(tmp_path))) as project,
    ):
        env = sandbox.env | project.env
        env["CONTROLLERS"] = "lattice,terraform,mirrors:mirrors"
        env["DEFAULT_SERVICE_NETWORK"] = "mesh"
        env["TARGET_GROUP_GC_INTERVAL_SECONDS"] = "2"
        env["WORKSPACE_TRUSTED_NAMESPACES"] = project.namespace
        env["WORKSPACE_SHARED_PATHS"] = str(real_cli().parent)
        env["RECORD_HISTORY"] = "true"
        env["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(HERE)])
        with LocalFleet(env, tmp_path / "logs") as processes:
            yield Upgrade(project, processes)


def test_what_the_first_release_stored_is_taken_over(upgrade):
    for process in upgrade.install(FIRST_RELEASE):
        process.stop()
    stored, writes = upgrade.stored(), upgrade.aws_writes()
    assert stored["applies"] == 3

    _, worker = upgrade.start()

    upgrade.assert_taken_over(worker, stored, writes)
    upgrade.assert_claim_holds()
    upgrade.assert_all_can_be_edited_and_removed()


def test_a_rollout_waits_for_the_last_release_and_then_takes_over(upgrade):
    project, approvals = upgrade.project, ApprovalStore(upgrade.project.kube, "default")
    old_watcher, old_worker = upgrade.install(LAST_RELEASE)
    database = project.add_workspace(DATABASE, "db", metadata=annotated(approval="destructive"))
    database.wait_ready()
    database.set_vars(engine="v2")
    approval_id, first_outputs = until(lambda: database.awaited), database.outputs
    gate = project.gate()
    upgrade.managed |= {"db": database, "slow": project.add_workspace(gate.resource, "slow")}
    gate.wait()

    # The old worker leaves the roster at once, but its apply goes on under its lease.
    watcher, worker = upgrade.start()
    until(lambda: "Waiting for workers of another Redis format" in worker.log_text())
    old_watcher.stop()
    old_worker.signal(signal.SIGTERM)
    until(lambda: "Adding every key" in watcher.log_text())
    renewals = len(upgrade.history(old_worker, "renew"))
    until(lambda: len(upgrade.history(old_worker, "renew")) >= renewals + 3)
    worker.signal(signal.SIGSTOP)  # So that what the old release left can be read in peace.
    gate.open()
    assert old_worker.wait(60) == 0
    stored, writes = upgrade.stored(), upgrade.aws_writes()
    approvals.approve(*approvals.requests(database.key))
    worker.signal(signal.SIGCONT)

    upgrade.assert_taken_over(worker, stored, writes)
    assert max(upgrade.history(old_worker, "finish")) <= min(upgrade.history(worker, "claim"))
    assert gate.entries == 1

    # That release's approval did not cover the module's source, so the plan is asked for afresh.
    until(lambda: database.awaited not in (None, "", approval_id))
    [request] = approvals.requests(database.key)
    assert not request.approvers
    assert database.outputs == first_outputs
    approvals.approve(request)
    until(lambda: database.ready and database.outputs != first_outputs, 120)
    del upgrade.managed["db"]  # Its destroy would wait for another approval.
    upgrade.assert_claim_holds()
    upgrade.assert_all_can_be_edited_and_removed()
