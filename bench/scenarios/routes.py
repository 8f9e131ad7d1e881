"""How fast routes reach Lattice, and in how many calls."""

import statistics
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from app.sandbox.simulator.control import LoggedCall
from bench.contenders import Running
from bench.mesh import LATENCY_MS, NO_ROUTINE_RESYNC, PREFIX, Mesh
from bench.results import BASELINE, Measure, Sample, beside
from bench.rig import BenchError, Rig, until

_TARGET_WRITES = ("RegisterTargets", "DeregisterTargets")
_PROBE_SECONDS = 0.6


def concurrency(rig: Rig) -> Iterator[Sample]:
    """Routes on one replica, on the default one slot and on five."""
    count = rig.size(50, 10)
    for repeat in rig.repeats():
        one = {name: _create(rig, count, repeat, name, slots=1) for name in rig.checkouts()}
        yield from beside(
            Measure(f"{count} routes on 1 slot", "s", headline=True), one, {BASELINE: 0.7}
        )
        five = _create(rig, count, repeat, rig.checkouts()[0], slots=5)
        yield Sample(Measure(f"{count} routes on 5 slots", "s"), rig.checkouts()[0], five)


def _create(rig: Rig, count: int, repeat: int, name: str, slots: int) -> float:
    with Mesh(rig, count, repeat) as mesh, mesh.controller(1, slots, name) as running:
        running.wait_idle()
        seconds = mesh.create_routes(running.check)
        mesh.verify()
    return seconds


def calls(rig: Rig) -> Iterator[Sample]:
    """AWS calls per route, in a small account and a large one, shared listings included."""
    few, many = rig.size((50, 500), (20, 60))
    for repeat in rig.repeats():
        small = list(_count_calls(rig, few, repeat, f"{few} routes"))
        large = list(_count_calls(rig, many, repeat, f"{many} routes", headline=True))
        yield from small + large
        # A prefix then takes one Lattice rule in place of two.
        case = f"{few} routes in list order"
        yield from _count_calls(rig, few, repeat, case, ROUTE_MATCHING="list-order")
        pairs = [(a.value, b.value) for a, b in zip(small, large, strict=True) if a.value]
        measure = Measure(f"Largest change per route, {many} against {few}", "%", at_most=10)
        yield Sample(measure, small[0].contender, 100 * max(abs(b / a - 1) for a, b in pairs))


def _count_calls(
    rig: Rig, count: int, repeat: int, case: str, *, headline: bool = False, **env: str
) -> Iterator[Sample]:
    env |= NO_ROUTINE_RESYNC
    with Mesh(rig, count, repeat) as mesh:
        with mesh.controller(1, 25, **env) as running:
            mesh.create_routes(running.check)
            create = mesh.calls_until(bool, running)
            groups = mesh.verify().values()
        with mesh.controller(1, 25, **env) as running:
            verify = mesh.calls_until(partial(all_read, groups), running)
            for name in mesh.names:
                mesh.replace_endpoint(name)
            change = mesh.calls_until(partial(all_replaced, groups), running)
            mesh.verify()
    writes = sum(call["write"] for call in verify)
    for label, total, most in (
        ("calls to create one", len(create), 6.2),
        ("reads to verify one", len(verify) - writes, 7.2),
        ("writes to verify one", writes, 0),
        ("calls to replace an endpoint", len(change), 2.1),
    ):
        measure = Measure(f"{case}: {label}", at_most=most, headline=headline and most > 0)
        yield Sample(measure, running.name, total / count)


def all_read(groups: Collection[str], calls: list[LoggedCall]) -> bool:
    return _touched("ListTargets", calls).issuperset(groups)


def all_replaced(groups: Collection[str], calls: list[LoggedCall]) -> bool:
    return all(_touched(operation, calls).issuperset(groups) for operation in _TARGET_WRITES)


def _touched(operation: str, calls: list[LoggedCall]) -> set[str]:
    done = (call for call in calls if call["operation"] == operation and not call["error"])
    return {resource for call in done for resource in call["resources"]}


def rate_limit(rig: Rig) -> Iterator[Sample]:
    """Three replicas that could call far faster than the account allows."""
    rate = 50
    for repeat in rig.repeats():
        # There are more routes than slots, or the concurrency would never be reached.
        for limit, count in rig.size([(25, 133), (100, 333)], [(25, 66)]):
            with Mesh(rig, count, repeat) as mesh, mesh.controller(3, limit) as running:
                running.wait_idle()
                rig.simulator.configure(calls_per_second=rate)
                mesh.new_calls()
                seconds = mesh.create_routes(running.check)
                made = [call for call in mesh.new_calls() if call["api"] == "lattice"]
                mesh.verify()
            throttled = sum(call["status"] == 429 for call in made)
            budget = rate * (seconds + 1)  # The bucket starts full, with one second of calls.
            case = f"Concurrency {limit}, {rate} calls/s allowed"
            used = Measure(f"{case}: budget used", "%", at_least=92, worst=True, headline=True)
            yield Sample(used, running.name, 100 * (len(made) - throttled) / budget)
            refused = Measure(f"{case}: throttled", "%", at_most=5)
            yield Sample(refused, running.name, 100 * throttled / len(made))


def resync(rig: Rig) -> Iterator[Sample]:
    """Endpoint changes while a restarted controller verifies every route, at 100 calls/s."""
    count, probes = rig.size((500, 15), (100, 3))
    with Mesh(rig, count, 0) as mesh:
        with mesh.controller(1, 25) as running:
            mesh.create_routes(running.check)
        groups = mesh.verify()
        rig.simulator.configure(calls_per_second=100)
        for repeat in rig.repeats():
            with mesh.controller(3, 5) as running:
                waits = list(_probe(mesh, running, groups, mesh.names[repeat :: count // probes]))
            mesh.verify()
            case = f"Endpoint change during a {count}-route resync"
            yield Sample(Measure(f"{case}: median", "s"), running.name, statistics.median(waits))
            slowest = Measure(f"{case}: slowest", "s", at_most=1, headline=True)
            yield Sample(slowest, running.name, max(waits))


def _probe(
    mesh: Mesh, running: Running, groups: dict[str, str], names: list[str]
) -> Iterator[float]:
    """Yield the time from each edit until AWS has both of its writes."""
    mesh.new_calls()
    seen: list[LoggedCall] = []

    def wait_for(is_done: Callable[[list[LoggedCall]], object]) -> None:
        deadline = time.monotonic() + 300
        while not is_done(seen):
            running.check()
            if time.monotonic() > deadline:
                raise BenchError("An endpoint change or the resync never reached AWS.")
            time.sleep(0.1)
            seen.extend(mesh.new_calls())

    wait_for(partial(_touched, "ListTargets"))
    for name in names:
        if all_read(groups.values(), seen):
            return  # The resync is over.
        began = time.time()
        mesh.replace_endpoint(name)
        wait_for(partial(all_replaced, [groups[name]]))
        yield max(c["time"] for c in seen if c["write"] and groups[name] in c["resources"]) - began
        time.sleep(max(0, began + _PROBE_SECONDS - time.time()))


def gc(rig: Rig) -> Iterator[Sample]:
    """Routes created beside a standing heap of garbage, collected every second against never."""
    count, heap = rig.size((200, 400), (80, 100))
    for repeat in rig.repeats():
        spared, _, name = _create_beside_garbage(rig, count, heap, repeat, interval=86400)
        seconds, deleted, _ = _create_beside_garbage(rig, count, heap, repeat, interval=1)
        for label, taken in (("no collection", spared), ("collection", seconds)):
            measure = Measure(f"Routes with {label}", "per s", more_is_better=True)
            yield Sample(measure, name, count / taken)
        title = "Target groups collected a minute beside routes"
        yield Sample(Measure(title, at_least=300, headline=True), name, 60 * deleted / seconds)
        kept = Measure("Throughput kept under collection", "%", at_least=95, headline=True)
        yield Sample(kept, name, 100 * spared / seconds)


def _create_beside_garbage(
    rig: Rig, count: int, heap: int, repeat: int, interval: int
) -> tuple[float, int, str]:
    """Return the routes' seconds, the groups deleted within them, and the controller's name."""
    env = {"TARGET_GROUP_GC_INTERVAL_SECONDS": str(interval)}
    with Mesh(rig, count, repeat) as mesh:
        # Made beforehand, so that making it costs the routes nothing.
        rig.simulator.configure(latency_ms=0)
        for _ in range(heap):
            _litter(rig, mesh)
        rig.simulator.configure(latency_ms=LATENCY_MS)
        with mesh.controller(1, 5, **env) as running:
            # Both runs start with the heap listed, and the second with its deletion under way.
            awaited = "DeleteTargetGroup" if interval == 1 else "ListTargetGroups"
            _await_call(mesh, running, awaited)
            if interval != 1:
                running.wait_idle()
            began = time.time()
            seconds = mesh.create_routes(running.check)
            done = [call for call in mesh.new_calls() if not call["error"]]
            mesh.verify()
    times = [call["time"] for call in done if call["operation"] == "DeleteTargetGroup"]
    return seconds, sum(began <= at <= began + seconds for at in times), running.name


def _await_call(mesh: Mesh, running: Running, operation: str) -> None:
    def is_called() -> bool:
        running.check()
        return any(call["operation"] == operation for call in mesh.new_calls())

    until(f"garbage collection to call {operation}", is_called)


def _litter(rig: Rig, mesh: Mesh) -> None:
    """Leave a target group, tagged as the controller tags them, for a route that does not exist."""
    env, name = rig.sandbox.env, f"gone-{time.monotonic_ns()}"
    cluster, vpc = env["CLUSTER_NAME"], env["CLUSTER_VPC_ID"]
    tags = {
        "ManagedBy": f"{env['AWS_ACCOUNT_ID']}/{cluster}/{vpc}",
        "ClusterName": cluster,
        "SourceTypeKey": "HTTPRoute",
        "ProtocolVersion": "HTTP1",
        **dict.fromkeys(["RouteName", "ServiceName"], name),
        **dict.fromkeys(["RouteNamespace", "ServiceNamespace"], "default"),
    }
    mesh.lattice.create_target_group(
        name=f"k8s-{name}",
        type="IP",
        config={"port": 80, "protocol": "HTTP", "vpcIdentifier": vpc},
        tags={PREFIX + key: value for key, value in tags.items()},
    )
