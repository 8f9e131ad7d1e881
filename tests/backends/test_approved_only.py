"""No sequence of edits, approvals and restarts destroys what was not shown and approved.

The real CLI runs every pass. What was destroyed is read from the state, and what was approved from
the text that `reconfleet show` printed.
"""

import base64
import gzip
import json
import random
import re
from contextlib import suppress

import pytest

from app.core.errors import FleetError, Interrupted
from tasks.terraform.act.cli.commands import Terraform
from tests.integration.terraform.project import annotated, command

MODULE = """
variable "engine" { default = "0" }
variable "note" { default = "0" }
variable "caches" { default = "1" }
variable "outside" {}
data "local_file" "outside" { filename = var.outside }
resource "terraform_data" "db" {
  triggers_replace = "${var.engine}/${data.local_file.outside.content}"
  input            = var.note
}
resource "terraform_data" "cache" { count = var.caches }
"""
ROUNDS = 10


class Trial:
    def __init__(self, project, new_replica, monkeypatch, seed):
        self.project, self.new_replica, self.monkeypatch = project, new_replica, monkeypatch
        self.random, self.outside = random.Random(seed), project.folder / "outside"
        self.outside.write_text("0")
        self.values = {"outside": str(self.outside)}
        self.workspace = project.add_workspace(MODULE, metadata=annotated(approval="destructive"))
        self.workspace.set_vars(**self.values)
        self.shown, self.approved, self.destructions, self.hosts = {}, set(), 0, 0
        self.replica = new_replica("first")
        self.replica.converge(self.workspace)

    def edit(self):
        name = self.random.choice(["engine", "note", "caches"])
        self.values[name] = self.other_than(self.values.get(name, "0"))
        self.workspace.set_vars(**self.values)

    def drift(self):
        self.outside.write_text(self.other_than(self.outside.read_text()))

    def other_than(self, value):
        return self.random.choice("012".replace(value, ""))

    def approve(self):
        """Approve the latest that was shown, or now and then an earlier one."""
        if ids := list(self.shown):
            id_ = ids[-1] if self.random.random() < 0.8 else self.random.choice(ids)
            if self.random.random() < 0.5:
                self.workspace.annotate("reconfleet.io/approve", id_)
            else:
                with suppress(FleetError):
                    command("approve", id_)
            self.approved.add(id_)

    def restart(self):
        self.hosts += 1
        self.replica.fleet.store.redis.flushdb()
        self.replica = self.new_replica(f"host-{self.hosts}")

    def crash(self):
        def die():
            raise Interrupted("crashed")

        self.run(self.random.choice(["plan", "show"]), die)

    def race(self):
        self.run("show", self.random.choice([self.edit, self.drift, self.drift]))

    def run(self, after=None, action=None):
        launch, before = Terraform.launch, self.instances()

        def launch_then_act(terraform, given, should_stop):
            finished = launch(terraform, given, should_stop)
            if given.name == after:
                action()
            return finished

        with self.monkeypatch.context() as patched:
            patched.setattr(Terraform, "launch", launch_then_act)
            assert self.replica.attempt(self.workspace).error in (None, "crashed")
        self.check(before, self.instances())
        for id_ in self.replica.runtime.waiting_approvals():
            self.shown[id_] = command("show", id_).stdout

    def check(self, before, after):
        if not (lost := before.keys() - after.keys()):
            return
        made = [found["triggers_replace"] for id_, found in after.items() if id_ not in before]
        allowing = [
            id_
            for id_ in self.approved
            if set(re.findall(r"(?:replace|delete) \S+ \(ID ([\w-]+)", self.shown[id_])) == lost
            and all(f'-> "{new["value"]}"' in self.shown[id_] for new in made if new)
        ]
        assert allowing, f"{lost} were destroyed, and {made} made"
        self.destructions += 1

    def instances(self):
        found = self.project.kube.list("v1", "Secret", self.project.namespace, "tfstate=true")
        states = (
            json.loads(gzip.decompress(base64.b64decode(s["data"]["tfstate"]))) for s in found
        )
        managed = (r for state in states for r in state["resources"] if r["mode"] == "managed")
        instances = (instance for resource in managed for instance in resource["instances"])
        return {found["attributes"]["id"]: found["attributes"] for found in instances}


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_destroyed_that_was_not_shown(project, new_replica, monkeypatch, seed):
    trial = Trial(project, new_replica, monkeypatch, seed)
    for _ in range(ROUNDS):
        # Most rounds put something between an approval and the apply that it allows.
        steps = [trial.random.choice(["edit", "drift"]), "run", "approve"]
        steps += trial.random.sample(["edit", "drift", "restart", "crash", "approve", "race"], 2)
        for step in [*steps, "run"]:
            print(step, trial.values)
            getattr(trial, step)()
    trial.workspace.delete()
    trial.run()
    while trial.workspace.read():
        trial.approve()
        trial.run()
    assert trial.instances() == {}
    assert trial.destructions > 1
