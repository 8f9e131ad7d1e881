"""The chart installed in a sandbox, and objects to keep it busy."""

import base64
import functools
import itertools
import json
import os
import threading
import time

from app.fleet.roster import Roster
from app.fleet.store import RedisStore
from app.kube.client import Kube
from app.sandbox.simulator.control import Simulator
from app.settings import Settings
from tests.support.chart import K8S, helm
from tests.support.waiting import until

GATEWAY_API, TERRAFORM_API = "gateway.networking.k8s.io/v1", "tf.m.upbound.io/v1beta1"
_PASSED_ON = (
    *("LATTICE_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "TF_CLI_CONFIG_FILE", "CHECKPOINT_DISABLE"),
)
# The folder exists while an apply runs, so an overlapping apply fails and leaves a line.
_MODULE = """
variable "value" {}
variable "witness" {}
resource "terraform_data" "this" {
  triggers_replace = var.value
  provisioner "local-exec" {
    command     = "mkdir \\"$W\\" || echo overlap >> \\"$W.log\\"; sleep 1; rmdir \\"$W\\""
    environment = { W = var.witness }
  }
}
output "value" { value = terraform_data.this.triggers_replace }
"""


class Release:
    def __init__(self, sandbox, runtime):
        self.sandbox, self.runtime = sandbox, runtime
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        self.installed = False
        env = {name: sandbox.env[name] for name in _PASSED_ON}
        env |= {"RECORD_HISTORY": True, "DEFAULT_SERVICE_NETWORK": "mesh"}
        env |= {"TERRAFORM_BINARY": "tofu", "PYTHONPATH": str(K8S.parent)}
        config_maps = {"apiGroups": [""], "resources": ["configmaps"]}
        self.values = {
            "controllers": ["lattice", "terraform", "tests.support.stamps:stamps"],
            "enableWorkspaceSharding": True,
            "env": env,
            "watcher": {"extraRules": [config_maps | {"verbs": ["list", "watch"]}]},
            "worker": {"replicas": 1, "extraRules": [config_maps | {"verbs": ["get", "patch"]}]},
        }

    def helm(self, command, *flags, release="reconfleet", **values):
        """`values` replace the release's own, for this command alone."""
        home = {"HOME": str(self.sandbox.directory), "PATH": os.environ["PATH"]}
        env = home | {"KUBECONFIG": self.sandbox.env["KUBECONFIG"]}
        helm(command, self.values | values, *flags, env=env, release=release)
        self.installed = command != "uninstall"

    def kubectl(self, *arguments):
        return self.sandbox.kubectl("--namespace=fleet", *arguments)

    def until(self, condition, what=None):
        """As `until`, but a pod that has failed ends the wait."""

        def checked():
            if self.runtime.failures:
                raise RuntimeError("\n".join(self.runtime.failures))
            time.sleep(0.3)  # These conditions are dear, and the pods need the CPU.
            return condition()

        return until(checked, 300, what or condition.__name__)

    def settle(self):
        """Wait until every Deployment has rolled out and its old pods have ended."""

        def rolled_out():
            for found in self.kube.list("apps/v1", "Deployment", "fleet"):
                status, wanted = found["status"], found["spec"]["replicas"]
                assert status.get("observedGeneration") == found["metadata"]["generation"]
                for count in ("replicas", "updatedReplicas", "readyReplicas"):
                    assert status.get(count, 0) == wanted, found["metadata"]["name"]
                component = found["metadata"]["labels"]["app.kubernetes.io/component"]
                assert len(self.runtime.live(component)) == wanted
            return True

        self.until(rolled_out)

    def secret(self, name, key, namespace="fleet"):
        data = self.kube.get("v1", "Secret", namespace, name)["data"]
        return base64.b64decode(data[key]).decode()

    def roster(self):
        return Roster(self._store).replicas()

    def history(self):
        return [json.loads(entry["event"]) for _, entry in self._store.redis.xrange("rf:history")]

    @functools.cached_property
    def _store(self):
        port = self.runtime.service_port("fleet", "reconfleet-redis")
        password = self.secret("reconfleet", "redis-password")
        return RedisStore(Settings(redis_url=f"redis://:{password}@127.0.0.1:{port}/0"))


class Load:
    """Routes, Workspaces and ConfigMaps in the namespace `shop`, with what was last asked of each.

    While entered, it edits them. It also makes ConfigMaps that it never touches again, since a
    later edit would hide a lost one.
    """

    def __init__(self, release):
        self._kube, self._sandbox = release.kube, release.sandbox
        self.simulator = Simulator(self._sandbox.env["LATTICE_ENDPOINT"])
        self.witnesses = self._sandbox.directory / "witnesses"
        self.witnesses.mkdir()
        self.routes, self.workspaces, self.stamps = {}, {}, {}
        self._edits = itertools.count(1)
        self._stopping = threading.Event()
        self._sandbox.kubectl("create", "namespace", "shop")
        self._sandbox.kubectl("-n", "shop", "create", "deployment", "web", "--image=web")
        self._sandbox.kubectl("-n", "shop", "expose", "deployment", "web", "--port=80")
        owner = {"controllerName": "application-networking.k8s.aws/gateway-api-controller"}
        self.apply(GATEWAY_API, "GatewayClass", "lattice", spec=owner)
        listeners = [{"name": "http", "port": 80, "protocol": "HTTP"}]
        gateway = {"gatewayClassName": "lattice", "listeners": listeners}
        self.apply(GATEWAY_API, "Gateway", "mesh", spec=gateway)
        self.apply(TERRAFORM_API, "ClusterProviderConfig", "default", spec={})

    def __enter__(self):
        self._stopping.clear()
        self._thread = threading.Thread(target=self._churn)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def apply(self, api_version, kind, name, **body):
        metadata = {"name": name}
        if self._kube.resource(api_version, kind).namespaced:
            metadata["namespace"] = "shop"
        self._kube.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    def edit_route(self, name):
        self.routes[name] = path = f"/v{next(self._edits)}"
        rule = {"matches": [{"path": {"type": "PathPrefix", "value": path}}]}
        rule["backendRefs"] = [{"name": "web", "port": 80}]
        spec = {"parentRefs": [{"name": "mesh"}], "rules": [rule]}
        self.apply(GATEWAY_API, "HTTPRoute", name, spec=spec)

    def edit_workspace(self, name):
        self.workspaces[name] = value = f"v{next(self._edits)}"
        varmap = {"value": value, "witness": str(self.witnesses / name)}
        spec = {"forProvider": {"source": "Inline", "module": _MODULE, "varmap": varmap}}
        spec["writeConnectionSecretToRef"] = {"name": name}
        self.apply(TERRAFORM_API, "Workspace", name, spec=spec)

    def edit_stamp(self, name):
        self.stamps[name] = value = f"v{next(self._edits)}"
        self.apply("v1", "ConfigMap", name, data={"value": value})

    def converged(self):
        stamped = self._kube.list("v1", "ConfigMap", "shop", "stamp")
        labels = {m["metadata"]["name"]: m["metadata"]["labels"]["stamp"] for m in stamped}
        assert labels == self.stamps
        for name, value in self.workspaces.items():
            status = self._kube.get(TERRAFORM_API, "Workspace", "shop", name).get("status", {})
            assert status.get("atProvider", {}).get("outputs") == {"value": value}, status
        for name, path in self.routes.items():
            found = self.simulator.resolve(f"{name}-shop", path=path)
            assert found["reachable"], name
            assert [len(group["targets"]) for group in found["targetGroups"]] == [1], name
        return True

    def _churn(self):
        for turn in itertools.count():
            self.edit_route(f"route-{turn % 10}")
            self.edit_stamp(f"hot-{turn % 3}")
            self.edit_stamp(f"once-{next(self._edits)}")
            if turn % 10 == 0:
                self.edit_workspace(f"stack-{turn // 10 % 3}")
            if self._stopping.wait(0.4):
                return
