"""What routes cost the fleet, the cluster and the AWS budget."""

import base64
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from bench.contenders import Running, leader_among
from bench.mesh import LATENCY_MS, NO_ROUTINE_RESYNC, Mesh
from bench.results import BASELINE, OURS, Measure, Sample, beside
from bench.rig import Rig, manifest, until
from bench.scenarios.routes import all_read, all_replaced

_ROLLOUTS = 10


def cost(rig: Rig) -> Iterator[Sample]:
    """Routes created on one replica of 25 slots, with no rate limit."""
    count = rig.size(150, 30)
    for repeat in rig.repeats():
        seconds, cpu, requests = {}, defaultdict[str, dict[str, float]](dict), {}
        for name in rig.checkouts():
            with Mesh(rig, count, repeat) as mesh, mesh.controller(1, 25, name) as running:
                running.wait_idle()
                served, before = rig.requests_served(), running.cpu_seconds()
                seconds[name] = mesh.create_routes(running.check)
                running.wait_idle()  # What it does after the last status is a cost too.
                for role, spent in running.cpu_since(before).items():
                    cpu[role][name] = 1000 * spent / count
                # One request for each route is the benchmark's own, which made it.
                requests[name] = (rig.requests_served() - served) / count - 1
                mesh.verify()
        taken = Measure(f"{count} routes on 25 slots", "s", headline=True)
        yield from beside(taken, seconds, {BASELINE: 0.7})
        total = {name: sum(spent[name] for spent in cpu.values()) for name in seconds}
        yield from beside(Measure("CPU per route", "ms", headline=True), total, {BASELINE: 0.5})
        for role, spent in cpu.items():
            yield from beside(Measure(f"of which {role}", "ms"), spent, {})
        yield from beside(Measure("Kubernetes requests per route", at_most=4.3), requests, {})


def leader(rig: Rig) -> Iterator[Sample]:
    """AWS calls from killing the leading watcher until its successor has served a change."""
    count, repeats = rig.size(2000, 60), rig.repeats()
    options = {"watchers": len(repeats) + 1, **NO_ROUTINE_RESYNC}
    with Mesh(rig, count, 0, services=20) as mesh, mesh.controller(1, 25, **options) as running:
        rig.simulator.configure(latency_ms=0)
        mesh.create_routes(running.check)
        rig.simulator.configure(latency_ms=LATENCY_MS)
        watchers = list(running.roles["watcher"])
        for repeat in repeats:
            mesh.calls_until(lambda calls: True, running)
            watchers.remove(killed := leader_among(rig, watchers))
            killed.kill()
            until("another watcher to lead", lambda: leader_among(rig, watchers))
            mesh.add_route(f"after-{repeat}", running.check)
            calls = mesh.calls_until(bool, running)
            title = f"AWS calls for a change of leader and one new route, at {count:,} routes"
            yield Sample(Measure(title, at_most=99, headline=True), OURS, len(calls))
        mesh.verify()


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
                if repeat:
                    mesh.calls_until(partial(all_read, groups.values()), running, 0)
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
    mesh.new_calls()
    began = time.time()
    mesh.replace_endpoint(name)
    calls = mesh.calls_until(partial(all_replaced, [group]), running, 0)
    return max(c["time"] for c in calls if c["write"] and group in c["resources"]) - began
