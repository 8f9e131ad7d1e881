"""Controllers that do what their objects say and report it, for tests of the engine.

A run appends its start and end to the Redis list `probe:runs` in database 1. While the key
`probe:gate:<spec.gate>` is absent there, the run stays in progress.
"""

import gc
import json
import os
import time

import redis

from app.api import Controller, PermanentError, Requeue

API = "test.reconfleet.io/v1"
KINDS = ("Probe", "Other")


def crd(kind):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.test.reconfleet.io"},
        "spec": {
            "group": "test.reconfleet.io",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "scope": "Namespaced",
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        },
    }


def notebook(redis_url):
    return redis.Redis.from_url(redis_url.rpartition("/")[0] + "/1", decode_responses=True)


def controllers():
    notes = notebook(os.environ.get("PROBE_REDIS_URL") or os.environ["REDIS_URL"])

    def note(what, probe):
        entry = {"what": what, "kind": probe["kind"], "name": probe.name, "pid": os.getpid()}
        notes.rpush("probe:runs", json.dumps(entry | {"value": probe.spec.get("value")}))

    def reconcile(probe, ctx):
        note("start", probe)
        try:
            return obey(probe, ctx)
        finally:
            note("end", probe)

    def obey(probe, ctx):
        spec = probe.spec
        while "gate" in spec and not notes.exists(f"probe:gate:{spec['gate']}"):
            ctx.check()
            time.sleep(0.02)
        time.sleep(spec.get("seconds", 0))
        if "fail" in spec:
            raise (PermanentError if spec.get("permanent") else RuntimeError)(spec["fail"])
        ctx.debounce(spec.get("debounce", 0))
        if "census" in spec:
            ctx.set_status(alive=sum(type(o).__name__ == spec["census"] for o in gc.get_objects()))
        source = ctx.get("v1", "ConfigMap", spec["source"]) if "source" in spec else None
        ctx.set_status(value=spec.get("value"), source=source and source.get("data"))
        return Requeue(spec["again"]) if "again" in spec else None

    probes = Controller(API, "Probe", concurrency=int(os.environ.get("PROBE_LIMIT", 4)))
    others = Controller(API, "Other", concurrency=2)
    for controller in (probes, others):
        controller.reconcile(reconcile)
    others.cleanup(lambda other, ctx: note("cleanup", other))
    probes.depends_on("v1", "ConfigMap")(lambda p: [p.spec["source"]] if "source" in p.spec else [])
    return [probes, others]


def namesake():
    """Another group's Probe, which sorts first and so keeps the lane `probe`."""
    controller = Controller("example.org/v1", "Probe", concurrency=50)
    controller.reconcile(lambda probe, ctx: None)
    return controller
