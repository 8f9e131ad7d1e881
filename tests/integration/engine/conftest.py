import contextlib
import json
import uuid

import pytest

from app.api import Controller, Kind
from app.kube.errors import NotFound
from tests.support import probes as probe_kinds
from tests.support.fleet import first_install, running_fleet
from tests.support.inline import Inline
from tests.support.waiting import until

CONTROLLERS = "tests.support.probes:controllers"


class Probes:
    """Objects for the probe controllers, and what the controllers have reported."""

    def __init__(self, sandbox, kube):
        self.kube, self.sandbox = kube, sandbox
        self.namespace = f"probes-{uuid.uuid4().hex[:8]}"
        self.notes = probe_kinds.notebook(sandbox.env["REDIS_URL"])
        self.notes.flushdb()
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})

    def put(self, name, kind="Probe", **spec):
        metadata = {"namespace": self.namespace, "name": name}
        body = {"apiVersion": probe_kinds.API, "kind": kind, "metadata": metadata, "spec": spec}
        return self.kube.apply(body)

    def get(self, name, kind="Probe"):
        return self.kube.get(probe_kinds.API, kind, self.namespace, name)

    def status(self, name, kind="Probe"):
        return self.get(name, kind).get("status", {})

    def settle(self, kind="Probe"):
        def every_status_matches_its_spec():
            found = self.kube.list(probe_kinds.API, kind, self.namespace)
            return all(p.get("status", {}).get("value") == p["spec"].get("value") for p in found)

        until(every_status_matches_its_spec)

    def open(self, gate):
        self.notes.set(f"probe:gate:{gate}", 1)

    def runs(self, what=None, **match):
        entries = map(json.loads, self.notes.lrange("probe:runs", 0, -1))
        match |= {"what": what} if what else {}
        return [entry for entry in entries if match.items() <= entry.items()]

    def peak(self, **match):
        running = peak = 0
        for entry in self.runs(**match):
            running += {"start": 1, "end": -1}.get(entry["what"], 0)
            peak = max(peak, running)
        return peak

    def clear(self):
        for kind in probe_kinds.KINDS:
            for found in self.kube.list(probe_kinds.API, kind, self.namespace):
                where = (probe_kinds.API, kind, self.namespace, found["metadata"]["name"])
                self.kube.delete(*where)
                with contextlib.suppress(NotFound):
                    self.kube.patch(*where, {"metadata": {"finalizers": None}})


@pytest.fixture(scope="session")
def probe_crds(sandbox, kube):
    sandbox.wait_served(*(kube.apply(probe_kinds.crd(kind)) for kind in probe_kinds.KINDS))


@pytest.fixture
def probes(sandbox, kube, probe_crds):
    made = Probes(sandbox, kube)
    yield made
    made.clear()


@pytest.fixture
def run(sandbox, probes):
    """Runs a controller, or a reconcile function, on one object. The Probe `a` exists."""
    first_install(sandbox)
    probes.put("a")

    def run(controller, name="a", kind="Probe", **options):
        if callable(function := controller):
            controller = Controller(probe_kinds.API, kind, **options)
            controller.reconcile(function)
        run.inline = Inline(sandbox, [controller])
        return run.inline.run(Kind.of(probe_kinds.API, kind).key(probes.namespace, name))

    return run


@pytest.fixture(scope="session")
def probe_fleet(sandbox, probe_crds, tmp_path_factory):
    """Makes fleets that run the probe controllers."""

    def start(**options):
        logs = tmp_path_factory.mktemp("fleet")
        return running_fleet(sandbox, logs, **{"CONTROLLERS": CONTROLLERS} | options)

    return start
