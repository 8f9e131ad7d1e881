"""The route scenarios' world, seen only through Kubernetes and the simulator.

Each route has one listener, one rule and a Service of its own with two endpoints. So any
controller of Gateway API routes on Lattice can be measured in it.
"""

import ipaddress
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import boto3

from app.kube.transport import Json
from app.sandbox.simulator.control import LoggedCall
from bench.contenders import Running, route_controller
from bench.results import OURS
from bench.rig import NAMESPACE, STALL_SECONDS, BenchError, Rig, manifest

PREFIX = "application-networking.k8s.aws/"
LATENCY_MS = 50
QUOTAS = {"services": 5000, "target_groups": 5000, "services_per_network": 5000}
NO_ROUTINE_RESYNC = {"RECONCILE_DEFAULT_RESYNC_SECONDS": "86400"}
"""For counting calls: a routine resync goes on whatever happens, and would be counted too."""

_API = "gateway.networking.k8s.io/v1"
_SLICES = ("discovery.k8s.io/v1", "EndpointSlice")
_DOMAIN = PREFIX + "lattice-assigned-domain-name"
_BACKEND_LABEL = "bench.example.org/backend"
_FIRST_ADDRESS = ipaddress.ip_address("10.1.0.0")
_LONGEST_SECONDS = 900


class Mesh:
    """An empty account, a Gateway and the backends of `count` routes, for one `with`.

    Route names hold the number of the repeat, so each repeat falls on the shards differently.
    Give `services` to have the routes share that many, which is quicker to set up.
    """

    def __init__(self, rig: Rig, count: int, repeat: int, services: int | None = None) -> None:
        self._rig, self._simulator = rig, rig.simulator
        self.names = [f"route-{repeat}-{number}" for number in range(count)]
        self._addresses = (str(_FIRST_ADDRESS + number) for number in range(1 << 20))
        self._backends = dict(zip(self.names, itertools.cycle(self.names[:services])))
        self._endpoints = {
            name: [next(self._addresses), next(self._addresses)] for name in self.names[:services]
        }
        self._domains: dict[str, str] = {}
        self._calls_read = 0
        env = rig.sandbox.env
        self.lattice: Any = boto3.client(
            "vpc-lattice",
            region_name=env["REGION"],
            endpoint_url=env["LATTICE_ENDPOINT"],
            aws_access_key_id=env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=env["AWS_SECRET_ACCESS_KEY"],
        )

    def __enter__(self) -> "Mesh":
        self._simulator.reset()
        self.lattice.create_service_network(name="mesh")
        self._simulator.configure(latency_ms=LATENCY_MS, quotas=QUOTAS)
        self.new_calls()
        listeners = [{"name": "http", "port": 80, "protocol": "HTTP"}]
        controller = {"controllerName": PREFIX + "gateway-api-controller"}
        gateway = {"gatewayClassName": "lattice", "listeners": listeners}
        self._rig.kube.create(manifest(_API, "GatewayClass", "lattice", spec=controller))
        self._rig.kube.create(manifest(_API, "Gateway", "mesh", spec=gateway))
        self._rig.create(body for name in self._endpoints for body in self._backend(name))
        return self

    def __exit__(self, *_: object) -> None:
        for kind in ("HTTPRoute", "Gateway", "GatewayClass"):
            self._rig.clear(_API, kind)
        self._rig.clear(*_SLICES, _BACKEND_LABEL)
        self._rig.clear("v1", "Service", _BACKEND_LABEL)
        self._simulator.reset()

    @contextmanager
    def controller(
        self, replicas: int, concurrency: int, name: str = OURS, **options: Any
    ) -> Iterator[Running]:
        with (
            self._rig.watching(_API, "Gateway", _is_programmed) as gateways,
            route_controller(self._rig, replicas, concurrency, name, **options) as running,
        ):
            gateways.wait(1, running.check)
            yield running

    def create_routes(self, meanwhile: Callable[[], object]) -> float:
        """Return the seconds from the first request until the last route is deployed."""
        return self._deploy(self.names, meanwhile)

    def add_route(self, name: str, meanwhile: Callable[[], object]) -> None:
        self._backends[name] = self.names[0]
        self._deploy([name], meanwhile)

    def _deploy(self, names: list[str], meanwhile: Callable[[], object]) -> float:
        def is_done(route: Json) -> bool:
            return route["metadata"]["name"] not in self._domains and _is_deployed(route)

        with self._rig.watching(_API, "HTTPRoute", is_done) as routes:
            began = time.monotonic()
            self._rig.create(_route(name, self._backends[name]) for name in names)
            arrivals = routes.wait(len(names), meanwhile)
        for metadata in (arrival.found["metadata"] for arrival in arrivals):
            self._domains[metadata["name"]] = metadata["annotations"][_DOMAIN]
        return arrivals[-1].at - began

    def replace_endpoint(self, name: str) -> None:
        self._endpoints[name][0] = next(self._addresses)
        self._rig.kube.patch(*_SLICES, NAMESPACE, name, {"endpoints": self._listed(name)})

    def verify(self) -> dict[str, str]:
        """Raise unless each route leads to just its endpoints. Return each one's target group."""
        groups = {}
        for name, backend in self._backends.items():
            wanted = self._endpoints[backend]
            found = self._simulator.resolve(self._domains[name], path="/items")
            targets = [target for group in found["targetGroups"] for target in group["targets"]]
            if not found["reachable"] or {target["id"] for target in targets} != set(wanted):
                raise BenchError(f"HTTPRoute {name} should lead to {wanted}, but: {found}")
            groups[name] = found["targetGroups"][0]["id"]
        return groups

    def new_calls(self) -> list[LoggedCall]:
        """Those that no earlier look has returned."""
        calls = self._simulator.log(self._calls_read)
        self._calls_read += len(calls)
        return calls

    def calls_until(
        self,
        is_done: Callable[[list[LoggedCall]], object],
        running: Running,
        quiet_seconds: float = 1,
    ) -> list[LoggedCall]:
        """Gather new calls until they satisfy `is_done`, and a spell with none has followed."""
        calls: list[LoggedCall] = []
        began = time.time()
        while True:
            time.sleep(0.1)
            running.check()
            calls += self.new_calls()
            quiet = time.time() - (calls[-1]["time"] if calls else began)
            if quiet > quiet_seconds and is_done(calls):
                return calls
            if quiet > STALL_SECONDS or time.time() - began > _LONGEST_SECONDS:
                raise BenchError(f"Work stalled after {len(calls)} AWS calls.")

    def _backend(self, name: str) -> Iterator[Json]:
        spec = {"clusterIP": "None", "ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv4"]}
        service = manifest("v1", "Service", name, spec=spec | {"ports": [{"port": 80}]})
        service["metadata"]["labels"] = {_BACKEND_LABEL: name}
        yield service
        fields = {"addressType": "IPv4", "ports": [{"port": 8080}], "endpoints": self._listed(name)}
        found = manifest(*_SLICES, name, **fields)
        found["metadata"]["labels"] = {_BACKEND_LABEL: name, "kubernetes.io/service-name": name}
        yield found

    def _listed(self, name: str) -> list[Json]:
        return [{"addresses": [ip], "conditions": {"ready": True}} for ip in self._endpoints[name]]


def _route(name: str, backend: str) -> Json:
    rule = {
        "matches": [{"path": {"type": "PathPrefix", "value": "/items"}}],
        "backendRefs": [{"name": backend, "port": 80}],
    }
    spec = {"parentRefs": [{"name": "mesh"}], "rules": [rule]}
    return manifest(_API, "HTTPRoute", name, spec=spec)


def _is_programmed(gateway: Json) -> bool:
    conditions = gateway.get("status", {}).get("conditions", [])
    return any(c["type"] == "Programmed" and c["status"] == "True" for c in conditions)


def _is_deployed(route: Json) -> bool:
    parents = route.get("status", {}).get("parents", [])
    statuses = {condition["status"] for parent in parents for condition in parent["conditions"]}
    return _DOMAIN in route["metadata"].get("annotations", {}) and statuses == {"True"}
