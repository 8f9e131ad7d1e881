"""Objects to keep an installed chart busy."""

import itertools
import threading

from tests.support.witness import MODULE

GATEWAY_API, TERRAFORM_API = "gateway.networking.k8s.io/v1", "tf.m.upbound.io/v1beta1"


class Load:
    """Routes, Workspaces and ConfigMaps in the namespace `shop`, with what was last asked of each.

    While entered, it edits them. It also makes ConfigMaps that it never touches again, since a
    later edit would hide a lost one. `backend` is the container of the pod that routes lead to.
    """

    def __init__(self, kube, simulator, witness, backend):
        self._kube, self.simulator, self.witness = kube, simulator, witness
        self.routes, self.workspaces, self.stamps = {}, {}, {}
        self._edits = itertools.count(1)
        self._stopping = threading.Event()
        self.apply("v1", "Namespace", "shop")
        labels = {"app": "web"}
        pod = {"containers": [{"name": "web", **backend}], "terminationGracePeriodSeconds": 1}
        template = {"metadata": {"labels": labels}, "spec": pod}
        deployment = {"selector": {"matchLabels": labels}, "template": template}
        self.apply("apps/v1", "Deployment", "web", spec=deployment)
        service = {"selector": labels, "ports": [{"port": 80, "targetPort": 8000}]}
        self.apply("v1", "Service", "web", spec=service)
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
        varmap = {"value": value, "witness": self.witness.url_for(name)}
        spec = {"forProvider": {"source": "Inline", "module": MODULE, "varmap": varmap}}
        spec["writeConnectionSecretToRef"] = {"name": name}
        self.apply(TERRAFORM_API, "Workspace", name, spec=spec)

    def edit_stamp(self, name):
        self.stamps[name] = value = f"v{next(self._edits)}"
        self.apply("v1", "ConfigMap", name, data={"value": value})

    def workspace(self, name):
        return self._kube.get(TERRAFORM_API, "Workspace", "shop", name)

    def outputs(self, name):
        return self.workspace(name).get("status", {}).get("atProvider", {}).get("outputs")

    def converged(self):
        stamped = self._kube.list("v1", "ConfigMap", "shop", "stamp")
        labels = {m["metadata"]["name"]: m["metadata"]["labels"]["stamp"] for m in stamped}
        assert labels == self.stamps
        for name, value in self.workspaces.items():
            assert self.outputs(name) == {"value": value}, self.workspace(name).get("status")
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
