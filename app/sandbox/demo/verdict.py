"""Judge each sample by what the simulator would serve, or by what OpenTofu gave out."""

from collections import Counter
from collections.abc import Collection

from app.kube.client import Kube
from app.kube.transport import Json
from app.sandbox.demo.samples import samples
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import can_confine

# A request that each kind of route must carry, as its port, method and path.
_REQUESTS = {
    "HTTPRoute": (80, "GET", "/shop/basket"),
    "GRPCRoute": (443, "POST", "/shop.Cart/Add"),
    "TLSRoute": (8443, "GET", "/"),
}
_PODS = 2


class DemoCheck:
    def __init__(self, kube: Kube, simulator: Simulator) -> None:
        self._kube, self._simulator = kube, simulator
        judged = [s for s in samples() if s["kind"] in (*_REQUESTS, "Workspace")]
        self._versions = {(sample["apiVersion"], sample["kind"]) for sample in judged}
        self.totals = Counter(sample["kind"] for sample in judged)
        self.problems = {(s["kind"], s["metadata"]["name"]): "It does not exist." for s in judged}
        """Why each sample that has not passed yet has not."""

    def passed(self, kind: str) -> int:
        return self.totals[kind] - sum(failing == kind for failing, _ in self.problems)

    def review(self) -> None:
        pods = self._kube.list("v1", "Pod", "default", "app=shop")
        addresses = {address for pod in pods if (address := pod["status"].get("podIP"))}
        pending = {kind for kind, _ in self.problems}
        for api_version, kind in self._versions:
            for found in self._kube.list(api_version, kind) if kind in pending else ():
                if (which := (kind, found["metadata"]["name"])) in self.problems:
                    problem = self._route(found, addresses) if kind in _REQUESTS else _output(found)
                    if problem:
                        self.problems[which] = problem
                    else:
                        del self.problems[which]

    def _route(self, route: Json, addresses: Collection[str]) -> str | None:
        parents = route.get("status", {}).get("parents") or [{}]
        if problem := _unmet(parents[0].get("conditions", []), "Programmed"):
            return problem
        port, method, path = _REQUESTS[route["kind"]]
        service = f"{route['metadata']['name']}-default"
        answer = self._simulator.resolve(service, port=port, method=method, path=path)
        reached = {target["id"] for group in answer["targetGroups"] for target in group["targets"]}
        if not answer["reachable"] or len(reached) != _PODS or reached != addresses:
            return f"{method} {path} reaches {sorted(reached)}, not the pods {sorted(addresses)}."
        return None


def _output(workspace: Json) -> str | None:
    status = workspace.get("status", {})
    if problem := _unmet(status.get("conditions", []), "Ready"):
        return problem
    metadata, outputs = workspace["metadata"], status["atProvider"].get("outputs")
    confined = "namespace" in metadata and can_confine()
    wanted = {"greeting": f"Hello, {metadata['name']}", "confined": confined}
    return None if outputs == wanted else f"Its outputs are {outputs}."


def _unmet(conditions: list[Json], needed: str) -> str | None:
    for condition in conditions:
        if condition["status"] != "True":
            return f"{condition['type']} is {condition['status']}: {condition.get('message', '')}"
    return None if any(c["type"] == needed for c in conditions) else f"It is not {needed} yet."
