"""The engine alone, beside its peers, on a kind whose reconciler only writes its status."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from app.kube.transport import Json
from bench.contenders import (
    Running,
    cpu_seconds,
    fleet,
    let_lead,
    widget_contenders,
    widget_controller,
)
from bench.results import KOPF, OURS, Measure, Sample, beside, percentile
from bench.rig import NAMESPACE, Arrival, Arrivals, Rig, manifest

_WIDGET = ("bench.example.org/v1", "Widget")
_SLOTS = 4
_WARM_UP = 20
_IDLE_SECONDS = 0.02
_LONG_IDLE_SECONDS = 0.7
"""By then a replica's drainer has ended, so the edit has to start a Celery task."""


def replicas(rig: Rig) -> Iterator[Sample]:
    """A reconciler that waits 200 ms, on five replicas against one, with 3 slots each."""
    for name in widget_contenders(rig):
        # Only shards make the number of objects matter, so the peers are spared most of them.
        count = rig.size(600 if name in rig.checkouts() else 60, 60)
        for repeat in rig.repeats(2):
            rates = {}
            for size, label in ((1, "1 replica"), (5, "5 replicas")):
                rates[size], busiest = _slow_widgets(rig, name, size, 3, count, repeat)
                yield Sample(Measure(label, "per s", more_is_better=True), name, rates[size])
            yield Sample(Measure("The busiest replica's share", "%"), name, 100 * busiest)
            gain = Measure(
                "200 ms reconciler, 5 replicas against 1", "times", at_least=4.4, headline=True
            )
            yield Sample(gain, name, rates[5] / rates[1])
            rate, _ = _slow_widgets(rig, name, 1, 25, rig.size(250, 100), repeat)
            yield Sample(
                Measure("1 replica with 25 slots", "per s", more_is_better=True), name, rate
            )


def _slow_widgets(
    rig: Rig, name: str, size: int, slots: int, count: int, repeat: int
) -> tuple[float, float]:
    with _warmed(rig, name, size, slots) as running:
        began = time.monotonic()
        arrivals = _create(rig, running, f"widget-{repeat}", count, wait_ms=200)
    shares = Counter(arrival.found["status"]["pid"] for arrival in arrivals)
    return count / (arrivals[-1].at - began), max(shares.values()) / count


def latency(rig: Rig) -> Iterator[Sample]:
    """From sending an edit to seeing its status, with nothing else to do."""
    edits, lone_edits = rig.size((200, 9), (30, 3))
    for _ in rig.repeats():
        waits, lone = {}, {}
        for name in widget_contenders(rig):
            with _warmed(rig, name, 1, _SLOTS) as running:
                waits[name] = list(_edit(rig, running, range(edits), _IDLE_SECONDS))
                if name in (OURS, KOPF):
                    numbers = range(edits, edits + lone_edits)
                    lone[name] = median(_edit(rig, running, numbers, _LONG_IDLE_SECONDS))
        for percent, most in ((50, {KOPF: 1.1}), (99, {})):
            taken = {name: percentile(found, percent) for name, found in waits.items()}
            measure = Measure(f"Edit to status, p{percent}", "ms", headline=percent == 50)
            yield from beside(measure, taken, most)
        yield from beside(Measure(f"After {_LONG_IDLE_SECONDS} s idle, p50", "ms"), lone, {})


def _edit(rig: Rig, running: Running, edits: range, pause_seconds: float) -> Iterator[float]:
    with rig.watching(*_WIDGET, lambda w: w["spec"]["edit"] in edits and _is_observed(w)) as edited:
        for count, edit in enumerate(edits, 1):
            time.sleep(pause_seconds)
            began = time.monotonic()
            rig.kube.patch(*_WIDGET, NAMESPACE, f"warm-{edit % _WARM_UP}", {"spec": {"edit": edit}})
            yield 1000 * (edited.wait(count, running.check)[-1].at - began)


def cpu(rig: Rig) -> Iterator[Sample]:
    """CPU per trivial reconcile, while objects are created as fast as they can be."""
    count = rig.size(1000, 200)
    servers = [rig.sandbox.processes[name] for name in ("apiserver", "etcd")]
    for repeat in rig.repeats():
        totals, details = {}, []
        for name in widget_contenders(rig):
            with _warmed(rig, name, 1, _SLOTS) as running:
                before, served = running.cpu_seconds(), sum(map(cpu_seconds, servers))
                began = time.monotonic()
                ended = _create(rig, running, f"widget-{repeat}", count)[-1].at
                spent, served = running.cpu_since(before), sum(map(cpu_seconds, servers)) - served
            totals[name] = 1000 * sum(spent.values()) / count
            for role, seconds in spent.items() if name in rig.checkouts() else ():
                details.append((Measure(f"of which {role}", "ms"), name, 1000 * seconds / count))
            plane = Measure("API server and etcd, creation included", "ms")
            rate = Measure("Reconciles", "per s", more_is_better=True)
            details += [(plane, name, 1000 * served / count), (rate, name, count / (ended - began))]
        yield from beside(Measure("CPU per reconcile", "ms", headline=True), totals, {KOPF: 1})
        yield from map(Sample._make, details)


def waiting(rig: Rig) -> Iterator[Sample]:
    """`async def` runs that each wait a second, on one replica, from the first request."""
    count = rig.size(200, 50)
    env = {"CONCURRENCY": str(count), "CONTROLLERS": "bench.peers.on_reconfleet_async:widgets"}
    with fleet(rig, 1, **env) as running:
        _create(rig, running, "warm", _WARM_UP)
        for repeat in rig.repeats():
            with _observing(rig, f"widget-{repeat}") as widgets:
                began = time.monotonic()
                rig.create(_widget(f"widget-{repeat}-{n}", wait_ms=1000) for n in range(count))
                seconds = widgets.wait(count, running.check)[-1].at - began
            taken = Measure(f"{count} async runs of 1 s", "s", at_most=3, headline=True)
            yield Sample(taken, OURS, seconds)


class _ColdStart(NamedTuple):
    seconds: float
    cpu_ms_each: float
    megabytes: dict[str, float]


def scale(rig: Rig) -> Iterator[Sample]:
    """Start on a cluster that already has its objects, and reconcile them all."""
    sizes = few, many, most = rig.size((1000, 10_000, 50_000), (100, 300, 600))
    peers = [(name, 0) for name in widget_contenders(rig) if name not in rig.checkouts()]
    ours = [(OURS, repeat) for repeat in rig.repeats()]
    found, pids = {}, {None}
    for start, count in pairwise((0, *sizes)):
        rig.create(_widget(f"widget-{number}") for number in range(start, count))
        for trial in ours if count == most else ours + peers:
            name = trial[0]
            run = found[trial, count] = _cold_start(rig, name, count, pids)
            taken = Measure(f"{count:,} objects: time", "s", headline=count == many)
            yield Sample(taken, name, run.seconds)
            if name == OURS:
                yield Sample(Measure(f"{count:,} objects: CPU each", "ms"), name, run.cpu_ms_each)
            for role, peak in run.megabytes.items():
                shown = count == many and role == "worker"
                yield Sample(
                    Measure(f"{count:,} objects: {role}", "MB", headline=shown), name, peak
                )
    slower = Measure(f"Time, {many:,} against {few:,}", "times", at_most=1.05 * many / few)
    for trial in ours + peers:
        yield Sample(slower, trial[0], found[trial, many].seconds / found[trial, few].seconds)
    dearer = Measure(f"CPU each, {most:,} against {few:,}", "times", at_most=1.2)
    for trial in ours:
        yield Sample(dearer, OURS, found[trial, most].cpu_ms_each / found[trial, few].cpu_ms_each)


def _cold_start(rig: Rig, name: str, count: int, earlier_pids: set[int | None]) -> _ColdStart:
    """Starting up would flatter the larger size, so it is left out.

    Time runs from the first status to the last. A fleet's CPU counts from when it may lead.
    """

    def is_done(widget: Json) -> bool:
        return widget.get("status", {}).get("pid") not in earlier_pids

    with (
        rig.watching(*_WIDGET, is_done) as widgets,
        widget_controller(rig, name, 1, _SLOTS, held=True) as running,
    ):
        before = running.cpu_seconds()
        if name == OURS:
            let_lead(rig)
        arrivals = widgets.wait(count, running.check)
        cpu = sum(running.cpu_since(before).values())
        running.check()
    earlier_pids.add(arrivals[0].found["status"]["pid"])
    return _ColdStart(arrivals[-1].at - arrivals[0].at, 1000 * cpu / count, running.peak_megabytes)


@contextmanager
def _warmed(rig: Rig, name: str, size: int, slots: int) -> Iterator[Running]:
    with widget_controller(rig, name, size, slots) as running:
        if name == KOPF and size > 1:
            _until_peered(rig, running, size)
        _create(rig, running, "warm", _WARM_UP)
        yield running
    rig.clear(*_WIDGET)


def _until_peered(rig: Rig, running: Running, size: int) -> None:
    """A replica of kopf works until it has seen a higher one."""
    while len(rig.kube.list("kopf.dev/v1", "ClusterKopfPeering")[0].get("status", {})) < size:
        running.check()
        time.sleep(0.2)


def _create(rig: Rig, running: Running, prefix: str, count: int, wait_ms: int = 0) -> list[Arrival]:
    with _observing(rig, prefix) as widgets:
        rig.create(_widget(f"{prefix}-{number}", wait_ms) for number in range(count))
        return widgets.wait(count, running.check)


def _observing(rig: Rig, prefix: str) -> AbstractContextManager[Arrivals]:
    def is_done(widget: Json) -> bool:
        return widget["metadata"]["name"].startswith(prefix) and _is_observed(widget)

    return rig.watching(*_WIDGET, is_done)


def _widget(name: str, wait_ms: int = 0) -> Json:
    return manifest(*_WIDGET, name, spec={"waitMs": wait_ms, "edit": -1})


def _is_observed(widget: Json) -> bool:
    observed = widget.get("status", {}).get("observedGeneration")
    return bool(observed == widget["metadata"]["generation"])
