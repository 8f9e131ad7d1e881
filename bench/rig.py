"""What every scenario has: a sandbox, its options, and cheap ways to load and observe it."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from prometheus_client.parser import text_string_to_metric_families

from app.core.errors import FleetError
from app.kube.client import Kube
from app.kube.informer import Informer
from app.kube.transport import Json
from app.sandbox.simulator.control import Simulator
from app.sandbox.world import Sandbox
from bench.results import BASELINE, KOPF, OURS, OUTSIDE, RUNTIME

NAMESPACE = "default"
STALL_SECONDS = 120
_CLIENTS = 4
_T = TypeVar("_T")


class BenchError(FleetError):
    """A run stalled or ended in the wrong state, so it has no figure."""


@dataclass(frozen=True)
class Options:
    short: bool = False
    repeats: int | None = None
    controller_cmd: Sequence[str] = ()
    baseline: Path | None = None
    """Another checkout of reconfleet, whose runs alternate with this one's."""
    peers: Sequence[str] = (KOPF, RUNTIME)


class Rig:
    def __init__(self, sandbox: Sandbox, logs: Path, options: Options) -> None:
        self.sandbox, self.options = sandbox, options
        self.kube = Kube(sandbox.env["KUBECONFIG"])
        self.simulator = Simulator(sandbox.env["LATTICE_ENDPOINT"])
        self._logs = (logs / f"run-{number}" for number in itertools.count())

    def size(self, full: _T, short: _T) -> _T:
        return short if self.options.short else full

    def repeats(self, usual: int = 3) -> range:
        return range(self.options.repeats or self.size(usual, 1))

    def checkouts(self) -> list[str]:
        """The contender on trial, and then any baseline."""
        first = OUTSIDE if self.options.controller_cmd else OURS
        return [first, BASELINE] if self.options.baseline else [first]

    def new_logs(self) -> Path:
        return next(self._logs)

    def create(self, bodies: Iterable[Json]) -> None:
        side_by_side(self.kube.create, bodies)

    def requests_served(self) -> int:
        """Count the API server's requests so far, less watches and those for Leases."""
        families = text_string_to_metric_families(self.sandbox.kubectl("get", "--raw=/metrics"))
        samples = (s for f in families for s in f.samples if s.name == "apiserver_request_total")
        counted = (s for s in samples if s.labels["resource"] != "leases")
        return round(sum(s.value for s in counted if s.labels["verb"] != "WATCH"))

    def clear(self, api_version: str, kind: str, labels: str = "") -> None:
        """Delete every object of a kind, finalizers or not. No controller may be running."""

        def release(name: str) -> None:
            self.kube.patch(api_version, kind, NAMESPACE, name, {"metadata": {"finalizers": None}})

        pages = self.kube.pages(api_version, kind, NAMESPACE, labels, metadata_only=True)
        found = [item["metadata"] for page in pages for item in page["items"]]
        side_by_side(release, [metadata["name"] for metadata in found if "finalizers" in metadata])
        path = self.kube.resource(api_version, kind).path(NAMESPACE)
        query = {"labelSelector": labels}
        self.kube.transport.send("DELETE", path, query=query, timeout_seconds=STALL_SECONDS)

    @contextmanager
    def watching(
        self,
        api_version: str,
        kind: str,
        is_done: Callable[[Json], object],
        namespace: str = NAMESPACE,
    ) -> Iterator["Arrivals"]:
        arrivals = Arrivals(kind, is_done)
        informer = Informer(self.kube, api_version, kind, arrivals, namespace=namespace)
        informer.start()
        informer.settled.wait(STALL_SECONDS)
        try:
            yield arrivals
        finally:
            informer.stop()


class Arrival(NamedTuple):
    at: float
    found: Json


class Arrivals:
    """Notes when each generation of each object is first seen to be done."""

    def __init__(self, kind: str, is_done: Callable[[Json], object]) -> None:
        self._kind, self._is_done = kind, is_done
        self._seen: dict[tuple[str, int], Arrival] = {}
        self._wanted = 0
        self._enough = threading.Condition()

    def listed(self, objects: Iterator[Json]) -> None:
        for found in objects:
            self.changed(found)

    def changed(self, current: Json) -> None:
        if self._is_done(current):
            key = current["metadata"]["name"], current["metadata"]["generation"]
            with self._enough:
                self._seen.setdefault(key, Arrival(time.monotonic(), current))
                if len(self._seen) >= self._wanted:
                    self._enough.notify()

    def deleted(self, last: Json) -> None:
        """What has arrived stays counted."""

    def wait(self, count: int, meanwhile: Callable[[], object]) -> list[Arrival]:
        """Return the first `count` arrivals in order, calling `meanwhile` twice a second."""
        began, self._wanted = time.monotonic(), count
        while True:
            with self._enough:
                self._enough.wait_for(lambda: len(self._seen) >= count, 0.5)
                seen = list(self._seen.values())
            if len(seen) >= count:
                return seen[:count]
            meanwhile()
            if time.monotonic() - max(began, seen[-1].at if seen else 0) > STALL_SECONDS:
                raise BenchError(f"Work stalled with {len(seen)} of {count} {self._kind}s done.")


def until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"Gave up waiting for {what}.")
        time.sleep(0.1)


def side_by_side(function: Callable[[_T], object], items: Iterable[_T]) -> None:
    with ThreadPoolExecutor(_CLIENTS) as pool:
        list(pool.map(function, items))


def manifest(api_version: str, kind: str, name: str, **body: object) -> Json:
    metadata = {"name": name, "namespace": NAMESPACE}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
