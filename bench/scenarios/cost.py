"""What a route costs the fleet and the cluster: beside the last release, and in a crowd."""

import base64
import statistics
import time
from collections.abc import Iterator
from functools import partial

from bench.contenders import Running
from bench.mesh import Mesh
from bench.release import LAST_RELEASE, export_last_release
from bench.results import OURS, Measure, Sample
from bench.rig import Rig, manifest
from bench.scenarios.routes import all_read, all_replaced

_ROLLOUTS = 10


def cost(rig: Rig) -> Iterator[Sample]:
    """Routes created on 25 slots with no rate limit, by this release and by the last."""
    count = rig.size(150, 30)
    contenders = {OURS: {}, LAST_RELEASE: {"PYTHONPATH": str(export_last_release(rig.new_logs()))}}
    for repeat in rig.repeats():
        cpu = {}
        for name, env in contenders.items():
            with Mesh(rig, count, repeat) as mesh, mesh.controller(1, 25, **env) as running:
                running.wait_idle()
                before, requests = running.cpu_seconds(), rig.requests_served()
                seconds = mesh.create_routes(running.check)
                spent = running.cpu_since(before)
                requests = rig.requests_served() - requests - count  # Ours made the routes.
                mesh.verify()
            cpu[name] = 1000 * (spent["watcher"] + spent["worker"]) / count
            yield Sample(Measure(f"{count} routes", "s"), name, seconds)
            yield Sample(Measure("CPU per route, watcher and worker", "ms"), name, cpu[name])
            yield Sample(Measure("CPU per route, Redis", "ms"), name, 1000 * spent["Redis"] / count)
            asked = Measure("Kubernetes requests per route", at_most=4, headline=True)
            yield Sample(asked, name, requests / count)
        ratio = Measure(f"CPU against {LAST_RELEASE}'s", "times", at_most=0.5)
        yield Sample(ratio, OURS, cpu[OURS] / cpu[LAST_RELEASE])


def crowd(rig: Rig) -> Iterator[Sample]:
    """Both controllers, with 2,000 routes among 20,000 unrelated Secrets and 5,000 Services."""
    count, secrets, services = rig.size((2000, 20_000, 5000), (40, 400, 100))
    data = {"token": base64.b64encode(bytes(1024)).decode()}
    spec = {"clusterIP": "None", "ports": [{"port": 80}]}
    rig.create(manifest("v1", "Secret", f"other-{n}", data=data) for n in range(secrets))
    rig.create(manifest("v1", "Service", f"other-{n}", spec=spec) for n in range(services))
    with Mesh(rig, count, 0) as mesh:
        # The first fleet creates the routes, and each later one verifies them.
        groups: dict[str, str] = {}
        for repeat in rig.repeats():
            with mesh.controller(1, 25, CONTROLLERS="lattice,terraform") as running:
                if not groups:
                    mesh.create_routes(running.check)
                    groups = mesh.verify()
                mesh.calls_until(partial(all_read, groups.values()) if repeat else bool, running)
                names = mesh.names[repeat :: count // _ROLLOUTS]
                waits = [_roll_out(mesh, running, name, groups[name]) for name in names]
            for role, most in (("watcher", 400), ("worker", None), ("Redis", 200)):
                memory = Measure(f"In a crowd: {role}", "MB", at_most=most)
                yield Sample(memory, OURS, running.peak_megabytes[role])
            yield Sample(Measure("In a crowd: median rollout", "s"), OURS, statistics.median(waits))
            slowest = Measure("In a crowd: slowest rollout", "s", at_most=1, headline=True)
            yield Sample(slowest, OURS, max(waits))
        mesh.verify()


def _roll_out(mesh: Mesh, running: Running, name: str, group: str) -> float:
    """Return the seconds from replacing an endpoint until AWS has both writes."""
    began = time.time()
    mesh.replace_endpoint(name)
    calls = mesh.calls_until(partial(all_replaced, [group]), running)
    return max(c["time"] for c in calls if c["write"] and group in c["resources"]) - began
