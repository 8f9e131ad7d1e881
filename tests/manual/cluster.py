"""What stands in for EKS when a how-to is followed.

The API server, the controller manager, Helm and the fleet are real. Pods run as local processes of
this checkout, whatever their image's tag, and AWS is simulated. `kubectl.py` covers for the
kubelet. The variables that the blocks for AWS and Docker would set are given.
"""

import copy
import json
import os
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path

from app.kube.client import Kube
from app.sandbox.binaries import tool
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from tests.manual.pages import DOCS, blocks
from tests.manual.reader import Terminal
from tests.support.fleet import ROOT
from tests.support.pod_runtime import PodRuntime

_ACCOUNT = ("LATTICE_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_OFFLINE = ("AWS_EC2_METADATA_DISABLED", "TF_CLI_CONFIG_FILE", "CHECKPOINT_DISABLE")
_FROM_EARLIER_STEPS = {
    "AWS_REGION": "us-west-2",
    "CLUSTER_NAME": "my-cluster",
    "CLUSTER_VPC_ID": "vpc-0123456789abcdef0",
    "IMAGE": "registry.example.org/reconfleet",
}


class Pods(PodRuntime):
    """Adds variables to each pod, as EKS does for credentials, and notes them for `exec`."""

    def __init__(self, sandbox, env):
        super().__init__(sandbox)
        self._added = [{"name": name, "value": value} for name, value in env.items()]

    def run(self, manifest):
        manifest = copy.deepcopy(manifest)
        manifest["spec"]["containers"][0].setdefault("env", []).extend(self._added)
        ready, pod = super().run(manifest), self.pods.get(manifest["metadata"]["name"])
        if ready and pod and not (noted := pod.root / "env.json").exists():
            noted.write_text(json.dumps(pod.process.env))
        return ready


class Cluster:
    def __init__(self, sandbox, checkout, env):
        self.sandbox, self.checkout, self.env = sandbox, checkout, env
        self.kubectl, self.kube = sandbox.kubectl, Kube(sandbox.env["KUBECONFIG"])
        self.aws = Simulator(env["LATTICE_ENDPOINT"])
        self._bin = sandbox.directory / "operator"
        self._bin.mkdir()
        (self._bin / "helm").symlink_to(tool("helm"))
        argv = [sys.executable, Path(__file__).with_name("kubectl.py"), tool("kubectl")]
        argv += [sandbox.directory / "pods", ROOT / "app/sandbox/crds"]
        (self._bin / "kubectl").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
        (self._bin / "kubectl").chmod(0o755)

    def terminal(self):
        """The operator's own machine, which reaches the cluster and AWS, but no Redis."""
        env = {name: self.sandbox.env[name] for name in ("KUBECONFIG", "KUBECACHEDIR")}
        env["PATH"] = os.pathsep.join([str(self._bin), self.sandbox.env["PATH"]])
        env["REDIS_URL"] = f"redis://127.0.0.1:{self.sandbox.free_port()}/0"
        return Terminal(self.checkout, **env, **self.env, **_FROM_EARLIER_STEPS)

    def choose_values(self, terminal):
        """Do that step of the install, for a fleet that is small enough to start quickly."""
        install = blocks((DOCS / "howto/install.md").read_text())
        [step] = [block for block in install if "> values.yaml" in block.commands]
        terminal.run(step.commands)
        small = "watcher: {replicas: 1}\nworker: {replicas: 1}\nflower: {enabled: false}\n"
        with (self.checkout / "values.yaml").open("a") as values:
            values.write(small)

    def start_web_server(self):
        self.kubectl("create", "deployment", "web", "--image=nginx")
        self.kubectl("expose", "deployment", "web", "--port=80")

    def serves(self):
        """Whether a request to the route `web` would reach its pod."""
        [pod] = self.kube.list("v1", "Pod", "default", "app=web")
        found = self.aws.resolve("web-default")
        targets = [target["id"] for group in found["targetGroups"] for target in group["targets"]]
        return found["reachable"] and targets == [pod["status"].get("podIP")]


@contextmanager
def new_cluster(folder, checkout, *, in_account_of=None):
    with Sandbox(folder) as sandbox:
        account = in_account_of.env if in_account_of else sandbox.env
        env = {name: account[name] for name in (*_ACCOUNT, *_OFFLINE, "TERRAFORM_BINARY")}
        image = {"PYTHONPATH": str(checkout / "examples/mirror")}
        with Pods(sandbox, env | image) as pods:
            yield Cluster(sandbox, checkout, env)
            assert pods.failures == []
