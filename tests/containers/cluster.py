"""The chart on the cluster that KUBECONFIG names, whose node has the images of `make images`."""

import base64
import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from app.kube.client import Kube
from app.sandbox import definitions
from app.sandbox.binaries import tool
from app.sandbox.process import Process
from app.sandbox.simulator.control import Simulator
from k8s.render import VERSION
from tests.support import witness
from tests.support.chart import helm
from tests.support.waiting import until

IMAGE = f"reconfleet:{VERSION}"
NAMESPACES = ("fleet", "outside", "shop")
_AWS = "http://world.outside:4566"
_SMALL = {"resources": {"requests": {"cpu": "50m", "memory": "256Mi"}}}


class Cluster(contextlib.ExitStack):
    """While entered it has our CRDs, and a pod that stands for AWS. It leaves nothing behind."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.kube = Kube(os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config"))
        env = {"LATTICE_ENDPOINT": _AWS, "AWS_ENDPOINT_URL": _AWS}
        env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        env |= {"AWS_EC2_METADATA_DISABLED": True, "CHECKPOINT_DISABLE": "1"}
        self.values = {
            "enableWorkspaceSharding": True,
            "env": env | {"DEFAULT_SERVICE_NETWORK": "mesh"},
            "watcher": {"replicas": 1},
            "worker": {"replicas": 2, **_SMALL},
            "terraformWorker": {"replicas": 1, **_SMALL},
        }

    def prepare(self):
        crds = definitions.gather([])
        names = [f"crd/{crd['metadata']['name']}" for crd in crds]
        names += [f"namespace/{name}" for name in NAMESPACES]
        if taken := self.kubectl("get", "--ignore-not-found", "--output=name", *names).split():
            raise RuntimeError(
                f"The cluster already has {', '.join(taken)}, which these tests would delete. "
                "Point KUBECONFIG at an empty cluster, such as a new one from kind."
            )
        # The chart brings the others.
        theirs = [crd for crd in crds if crd["spec"]["group"] != "reconfleet.io"]
        self.callback(self._remove, theirs, names)
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": theirs}, default=str)
        self.kubectl("create", "--validate=false", "--filename=-", stdin=listing)
        for name in NAMESPACES:
            self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", "fleet", "pod-security.kubernetes.io/enforce=restricted")
        self._start_world()

    def kubectl(self, *arguments, stdin="", check=True):
        argv = [tool("kubectl"), "--namespace=fleet", *arguments]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def helm(self, command, *flags, **options):
        helm(command, self.values, *flags, **options)

    def pods(self, component=""):
        label = "app.kubernetes.io/component=" + component
        return self.kube.list("v1", "Pod", "fleet", label if component else "")

    def pod_names(self, component=""):
        return [pod["metadata"]["name"] for pod in self.pods(component)]

    def settle(self):
        """Wait until every Deployment has rolled out, and its old pods have ended."""

        def rolled_out():
            deployments = self.kube.list("apps/v1", "Deployment", "fleet")
            for found in deployments:
                status, wanted = found["status"], found["spec"]["replicas"]
                assert status.get("observedGeneration") == found["metadata"]["generation"]
                for count in ("replicas", "updatedReplicas", "readyReplicas"):
                    assert status.get(count, 0) == wanted, found["metadata"]["name"]
            return len(self.pods()) == sum(found["spec"]["replicas"] for found in deployments)

        until(rolled_out, 300)

    def secret(self, name, key, namespace="fleet"):
        data = self.kube.get("v1", "Secret", namespace, name)["data"]
        return base64.b64decode(data[key]).decode()

    def follow(self, pod):
        """A process whose log is the pod's, and outlives the pod."""
        return self._background(pod, "logs", "--namespace=fleet", "--follow", pod)

    def forward(self, namespace, target, port):
        """Return a loopback URL that leads to a port in the cluster."""
        arguments = ("port-forward", f"--namespace={namespace}", "--address=127.0.0.1")
        process = self._background(f"port-{port}", *arguments, target, f":{port}")
        return "http://" + until(lambda: re.search(r"127\.0\.0\.1:\d+", process.log_text()))[0]

    def _background(self, name, *arguments):
        log = self.folder / f"{name}.log"
        log.unlink(missing_ok=True)
        return self.enter_context(Process(name, [tool("kubectl"), *arguments], None, log))

    def _start_world(self):
        programs = {
            4566: ["-m", "app.sandbox.simulator", "--host=0.0.0.0", "--port=4566"],
            8000: ["-c", Path(witness.__file__).read_text(), "0.0.0.0", "8000"],
        }
        containers = [
            {"name": f"port-{port}", "image": IMAGE, "args": ["python", *arguments]}
            | {"readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1}}
            for port, arguments in programs.items()
        ]
        labels = {"app": "world"}
        head = {"apiVersion": "v1"}
        head["metadata"] = {"name": "world", "namespace": "outside", "labels": labels}
        ports = [{"name": f"port-{port}", "port": port} for port in programs]
        self.kube.create(head | {"kind": "Service", "spec": {"selector": labels, "ports": ports}})
        until(lambda: self.kube.get("v1", "ServiceAccount", "outside", "default"))
        self.kube.create(head | {"kind": "Pod", "spec": {"containers": containers}})
        self.kubectl("wait", "-n=outside", "pod/world", "--for=condition=Ready", "--timeout=3m")
        self.simulator = Simulator(self.forward("outside", "pod/world", 4566))
        outside = self.forward("outside", "pod/world", 8000)
        self.witness = witness.Witness("http://world.outside:8000", outside)

    def _remove(self, crds, names):
        for pod in self.pod_names():
            (self.folder / f"{pod}.last.log").write_text(self.kubectl("logs", pod, check=False))
        self.helm("uninstall", "--ignore-not-found")
        self.kubectl("delete", "pods", "--all", "--grace-period=1")
        # No worker is left to take the finalizers off.
        ours = ",".join(crd["metadata"]["name"] for crd in crds)
        held = json.loads(self.kubectl("get", ours, "--all-namespaces", "--output=json"))["items"]
        for namespace in NAMESPACES:
            kinds = ("secrets,configmaps,services,serviceaccounts", f"--namespace={namespace}")
            held += json.loads(self.kubectl("get", *kinds, "--output=json"))["items"]
        for found in held:
            if (meta := found["metadata"]).get("finalizers"):
                where = (found["apiVersion"], found["kind"], meta.get("namespace", ""))
                self.kube.patch(*where, meta["name"], {"metadata": {"finalizers": None}})
        for worker in ("worker", "terraform-worker"):
            names += [f"clusterrole{end}/reconfleet-{worker}.fleet" for end in ("", "binding")]
        self.kubectl("delete", "--ignore-not-found", "--timeout=3m", *names)
