"""One test's Workspaces: a namespace of their own, and a record of every launch of the CLI."""

import base64
import gzip
import json
import os
import re
import secrets
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from typer.testing import CliRunner

from app.cli import cli as reconfleet
from app.core.keys import Kind
from app.kube.approvals import ApprovalStore
from app.kube.client import Kube
from app.kube.errors import NotFound
from app.sandbox import binaries
from tasks.terraform.model.kinds import CLUSTER_API, NAMESPACED_API
from tasks.terraform.model.records import is_command
from tests.support.waiting import until

LEASE = ("coordination.k8s.io/v1", "Lease")
GREETING = """
variable "name" { default = "world" }
resource "terraform_data" "greeting" { input = "Hello, ${var.name}" }
output "greeting" { value = terraform_data.greeting.output }
"""


DATABASE = """
variable "engine" { default = "v1" }
variable "note" { default = "none" }
resource "terraform_data" "db" {
  triggers_replace = var.engine
  input            = var.note
}
output "id" { value = terraform_data.db.id }
"""


def command(*arguments):
    """Run `reconfleet` in this process, and so with the environment that `new_replica` set."""
    return CliRunner().invoke(reconfleet, arguments, catch_exceptions=False, env={"COLUMNS": "200"})


def annotated(**annotations):
    """Metadata with these annotations of ours."""
    named = {f"reconfleet.io/{k.replace('_', '-')}": v for k, v in annotations.items()}
    return {"annotations": named}


def real_cli():
    return binaries.tool(os.environ.get("TEST_TERRAFORM") or "tofu")


def advice(error, name):
    """The annotation of this name that an error advises, as a key and a value."""
    found = re.search(rf"(reconfleet.io/{name})=([\w-]+)", error)
    assert found, error
    return found.groups()


def recording_cli(folder):
    """The real CLI, behind a script that notes each launch."""
    script = folder / "cli"
    script.write_text(
        "#!/bin/sh\n"
        'echo "$1|$2|$PWD|$XP_TF_DIR|$PROBE|$$" >> "$LAUNCH_LOG"\n'
        f'exec {shlex.quote(str(real_cli()))} "$@"\n'
    )
    script.chmod(0o700)
    return script


class Launch(NamedTuple):
    command: str
    directory: str
    root: str
    probe: str
    pid: int


class Gate:
    """A resource whose creation waits until the test lets it finish."""

    def __init__(self, folder, name):
        self._entries, self._opened = folder / f"{name}.entered", folder / f"{name}.open"
        self._entries.touch()
        script = f"echo >> {self._entries}; until [ -e {self._opened} ]; do sleep 0.1; done"
        self.resource = f"""
            resource "terraform_data" "before_{name}" {{}}
            resource "terraform_data" "{name}" {{
              depends_on = [terraform_data.before_{name}]
              provisioner "local-exec" {{ command = {json.dumps(script)} }}
            }}
        """

    @property
    def entries(self):
        return len(self._entries.read_text())

    def wait(self, entries=1):
        until(lambda: self.entries >= entries, 120, "an apply to reach the gate")

    def open(self):
        self._opened.touch()


class Handle:
    """An object in the cluster. Every property reads it afresh."""

    def __init__(self, kube, body):
        metadata = body["metadata"]
        self.name, self.namespace = metadata["name"], metadata.get("namespace", "")
        self.uid = metadata["uid"]
        self.where = (body["apiVersion"], body["kind"], self.namespace, self.name)
        self.key = Kind.of(*self.where[:2]).key(self.namespace, self.name)
        self._kube = kube

    def read(self):
        return self._kube.get(*self.where)

    def patch(self, patch, part=""):
        self._kube.patch(*self.where, patch, part)

    def edit(self, **for_provider):
        self.patch({"spec": {"forProvider": for_provider}})

    def set_vars(self, **values):
        self.edit(vars=[{"key": key, "value": value} for key, value in values.items()])

    def annotate(self, key, value):
        self.patch({"metadata": {"annotations": {key: value}}})

    def delete(self):
        self._kube.delete(*self.where)

    def condition(self, type):
        return next((c for c in self.status.get("conditions", []) if c["type"] == type), {})

    def wait_ready(self):
        def ready():
            assert self.ready, self.status
            return True

        until(ready, 120)

    @property
    def status(self):
        return self.read().get("status", {})

    @property
    def annotations(self):
        return self.read()["metadata"].get("annotations", {})

    @property
    def runs(self):
        found = self.annotations.items()
        return {k: json.loads(v) for k, v in found if is_command(k)}

    @property
    def awaited(self):
        """The id of the approval for which its last pass said that it waits."""
        found = re.search(r"reconfleet approve (\w+)", self.condition("Synced").get("message", ""))
        return found and found[1]

    @property
    def outputs(self):
        return self.status.get("atProvider", {}).get("outputs")

    @property
    def ready(self):
        return all(self.condition(type).get("status") == "True" for type in ("Ready", "Synced"))

    @property
    def events(self):
        found = self._kube.list(
            "v1", "Event", self.namespace or "default", fields=f"involvedObject.uid={self.uid}"
        )
        return {event["reason"]: event["message"] for event in found}


class Project:
    def __init__(self, sandbox, folder, cli):
        self.sandbox, self.folder = sandbox, folder
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        self._made, self._gates, self._namespaces = [], [], []
        self._log, self._seen = folder / "launches", 0
        self._log.touch()
        self.namespace = self.add_namespace()
        self.env = {
            "CONTROLLERS": "terraform",
            "TERRAFORM_BINARY": str(cli),
            "LAUNCH_LOG": str(self._log),
            "WORKSPACE_STATE_NAMESPACE": self.namespace,
            "WORKSPACE_TRUSTED_NAMESPACES": "*",  # Gates and the launch log write outside a run.
            "XP_TF_DIR": str(folder / "work"),
        }
        self.config = self.add_config("ClusterProviderConfig", self.namespace)

    def add_namespace(self):
        name = f"t-{secrets.token_hex(4)}"
        self.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._namespaces.append(name)
        return name

    def add(self, api_version, kind, name, *, metadata=None, **fields):
        metadata = {"name": name, **(metadata or {})}
        if self.kube.resource(api_version, kind).namespaced:
            metadata.setdefault("namespace", self.namespace)
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        self._made.append(Handle(self.kube, self.kube.create(body)))
        return self._made[-1]

    def add_crd(self, crd):
        self.add(crd["apiVersion"], crd["kind"], crd["metadata"]["name"], spec=crd["spec"])
        self.sandbox.wait_served(crd)

    def add_config(self, kind, name, api_version=NAMESPACED_API, metadata=None, **spec):
        return self.add(api_version, kind, name, metadata=metadata, spec=spec)

    def add_secret(self, name, **values):
        return self.add("v1", "Secret", name, stringData=values)

    def add_workspace(self, module=GREETING, name="app", *, metadata=None, spec=None, **parameters):
        spec = {
            "providerConfigRef": {"kind": "ClusterProviderConfig", "name": self.config.name},
            "forProvider": {"source": "Inline", "module": module, **parameters},
            **(spec or {}),
        }
        return self.add(NAMESPACED_API, "Workspace", name, metadata=metadata, spec=spec)

    def add_cluster_workspace(self, **spec):
        config = self.add_config("ProviderConfig", self.namespace, CLUSTER_API)
        spec = {
            "providerConfigRef": {"name": config.name},
            "forProvider": {"source": "Inline", "module": GREETING},
            **spec,
        }
        return self.add(CLUSTER_API, "Workspace", self.namespace, spec=spec)

    def gate(self, name="gate"):
        self._gates.append(Gate(self.folder, name))
        return self._gates[-1]

    def backend(self, suffix="shared"):
        return f"""
            terraform {{
              backend "kubernetes" {{
                secret_suffix = "{suffix}"
                namespace     = "{self.namespace}"
                config_path   = "{self.sandbox.env["KUBECONFIG"]}"
              }}
            }}
        """

    def by_hand(self, module):
        """A person's checkout of a module. Returns a function that starts the CLI in it."""
        folder = self.folder / "by-hand"
        folder.mkdir()
        (folder / "main.tf").write_text(module)

        def start(*arguments):
            argv = [real_cli(), *arguments]
            return subprocess.Popen(
                argv, cwd=folder, env=self.sandbox.env, stdout=subprocess.DEVNULL
            )

        return start

    def secret(self, name):
        data = self.kube.get("v1", "Secret", self.namespace, name).get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def names(self, api_version, kind):
        return [o["metadata"]["name"] for o in self.kube.list(api_version, kind, self.namespace)]

    def remove(self, api_version, kind, name):
        """Delete an object at once, whatever finalizers it has."""
        with suppress(NotFound):
            where = (api_version, kind, self.namespace, name)
            self.kube.patch(*where, {"metadata": {"finalizers": None}})
            self.kube.delete(*where)

    def state_secret(self, workspace="app"):
        (found,) = self.kube.list("v1", "Secret", self.namespace, f"tfstateWorkspace={workspace}")
        return found

    def resources(self, workspace="app"):
        """The status of each resource in a state: `ok` or `tainted`."""
        packed = base64.b64decode(self.state_secret(workspace)["data"]["tfstate"])
        resources = json.loads(gzip.decompress(packed))["resources"]
        return {r["name"]: r["instances"][0].get("status", "ok") for r in resources}

    @property
    def held_locks(self):
        leases = self.kube.list(*LEASE, self.namespace, "tfstate=true")
        return [holder for lease in leases if (holder := lease["spec"].get("holderIdentity"))]

    @property
    def launches(self):
        rows = [line.split("|") for line in self._log.read_text().splitlines()]
        return [
            Launch(f"{verb} {noun}" if verb in ("state", "workspace") else verb, *rest, int(pid))
            for verb, noun, *rest, pid in rows
            if verb != "version"
        ]

    def launched(self):
        """The commands launched since this was last asked."""
        new = self.launches[self._seen :]
        self._seen += len(new)
        return [launch.command for launch in new]

    def work_directory(self, workspace):
        return Path(self.env["XP_TF_DIR"], workspace.uid)

    def open_gates(self):
        for gate in self._gates:
            gate.open()

    def close(self):
        self.open_gates()
        for handle in reversed(self._made):
            with suppress(NotFound):
                handle.delete()
                handle.patch({"metadata": {"finalizers": None}})
        approvals = ApprovalStore(self.kube, "default")
        for request in approvals.requests():
            approvals.withdraw(request)
        for kind in (("v1", "Secret"), LEASE):
            for name in self.names(*kind):
                self.remove(*kind, name)
