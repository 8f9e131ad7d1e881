"""The chart installed in a sandbox."""

import base64
import functools
import json
import os
import time

from app.fleet.roster import Roster
from app.fleet.store import RedisStore
from app.kube.client import Kube
from app.settings import Settings
from tests.support.chart import K8S, helm
from tests.support.waiting import until

_PASSED_ON = (
    *("LATTICE_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "TF_CLI_CONFIG_FILE", "CHECKPOINT_DISABLE"),
)


class Release:
    def __init__(self, sandbox, runtime):
        self.sandbox, self.runtime = sandbox, runtime
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        env = {name: sandbox.env[name] for name in _PASSED_ON}
        env |= {"RECORD_HISTORY": True, "DEFAULT_SERVICE_NETWORK": "mesh"}
        env |= {"TERRAFORM_BINARY": "tofu", "PYTHONPATH": str(K8S.parent)}
        config_maps = {"apiGroups": [""], "resources": ["configmaps"]}
        lease = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"]}
        lease["resourceNames"] = ["reconfleet-runs-tests-support-stamps-configmap"]
        lease["verbs"] = ["create", "get", "update"]
        self.values = {
            "controllers": ["lattice", "terraform", "tests.support.stamps:stamps"],
            "enableWorkspaceSharding": True,
            "env": env,
            "watcher": {"extraRules": [config_maps | {"verbs": ["list", "watch"]}, lease]},
            "worker": {"replicas": 1, "extraRules": [config_maps | {"verbs": ["get", "patch"]}]},
        }

    def helm(self, command, *flags, release="reconfleet", **values):
        """`values` replace the release's own, for this command alone."""
        home = {"HOME": str(self.sandbox.directory), "PATH": os.environ["PATH"]}
        env = home | {"KUBECONFIG": self.sandbox.env["KUBECONFIG"]}
        helm(command, self.values | values, *flags, env=env, release=release)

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
