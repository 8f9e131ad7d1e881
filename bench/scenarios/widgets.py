"""The engine alone, beside its peers, on a kind whose reconciler only writes its status."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from app.kube.transport import Json
from bench.contenders import KOPF, Running, cpu_seconds, widget_contenders, widget_controller
from bench.results import OURS, Measure, Sample, percentile
from bench.rig import NAMESPACE, Arrival, Rig, manifest

_WIDGET = ("bench.example.org/v1", "Widget")
_SLOTS = 4
_WARM_UP = 20
_IDLE_SECONDS = 0.02


def replicas(rig: Rig) -> Iterator[Sample]:
    """A reconciler that waits 200 ms, on five replicas against one, with 3 slots each."""
    for name in widget_contenders():
        # Only shards make the number of objects matter, so the peers are spared most of them.
        count = rig.size(600 if name == OURS else 60, 60)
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
    for _ in rig.repeats():
        waits = {}
        for name in widget_contenders():
            with _warmed(rig, name, 1, _SLOTS) as running:
                waits[name] = list(_edit(rig, running, rig.size(200, 30)))
        for percent, most in ((50, 1.1), (99, 1)):
            taken = {name: percentile(found, percent) for name, found in waits.items()}
            measure = Measure(f"Edit to status, p{percent}", "ms", headline=percent == 99)
            yield from (Sample(measure, name, value) for name, value in taken.items())
            ratio = Measure(f"p{percent} against kopf's", "times", at_most=most)
            yield Sample(ratio, OURS, taken[OURS] / taken[KOPF])


def _edit(rig: Rig, running: Running, edits: int) -> Iterator[float]:
    with rig.watching(*_WIDGET, lambda w: w["spec"]["edit"] and _is_observed(w)) as edited:
        for edit in range(1, edits + 1):
            time.sleep(_IDLE_SECONDS)
            began = time.monotonic()
            rig.kube.patch(*_WIDGET, NAMESPACE, f"warm-{edit % _WARM_UP}", {"spec": {"edit": edit}})
            yield 1000 * (edited.wait(edit, running.check)[-1].at - began)


def cpu(rig: Rig) -> Iterator[Sample]:
    """CPU per trivial reconcile, while objects are created as fast as they can be."""
    count = rig.size(1000, 200)
    servers = [rig.sandbox.processes[name] for name in ("apiserver", "etcd")]
    for repeat in rig.repeats():
        totals = {}
        for name in widget_contenders():
            with _warmed(rig, name, 1, _SLOTS) as running:
                before, served = running.cpu_seconds(), sum(map(cpu_seconds, servers))
                began = time.monotonic()
                ended = _create(rig, running, f"widget-{repeat}", count)[-1].at
                spent, served = running.cpu_since(before), sum(map(cpu_seconds, servers)) - served
            totals[name] = 1000 * sum(spent.values()) / count
            yield Sample(Measure("CPU per reconcile", "ms", headline=True), name, totals[name])
            for role, seconds in spent.items() if name == OURS else ():
                yield Sample(Measure(f"of which {role}", "ms"), name, 1000 * seconds / count)
            plane = Measure("API server and etcd, creation included", "ms")
            yield Sample(plane, name, 1000 * served / count)
            rate = Measure("Reconciles", "per s", more_is_better=True)
            yield Sample(rate, name, count / (ended - began))
        ratio = Measure("CPU against kopf's", "times", at_most=1.25)
        yield Sample(ratio, OURS, totals[OURS] / totals[KOPF])


def scale(rig: Rig) -> Iterator[Sample]:
    """Start on a cluster that already has its objects, and reconcile them all."""
    few, many = rig.size((1000, 10_000), (100, 500))
    trials = [
        (name, r) for name in widget_contenders() for r in rig.repeats(3 if name == OURS else 1)
    ]
    seconds, megabytes = {}, {}
    for start, count in ((0, few), (few, many)):
        rig.create(_widget(f"widget-{number}") for number in range(start, count))
        for trial in trials:
            name = trial[0]
            seconds[trial, count], peaks = _cold_start(rig, name, count)
            megabytes[trial, count] = sum(peaks.values())
            taken = Measure(f"{count:,} objects: time", "s", headline=count == many)
            yield Sample(taken, name, seconds[trial, count])
            for role, peak in peaks.items():
                most = {"watcher": 300, "worker": 200}.get(role)
                shown = count == many and role == "worker"
                size = Measure(f"{count:,} objects: {role}", "MB", at_most=most, headline=shown)
                yield Sample(size, name, peak)
    for label, figures in (("Time", seconds), ("Memory", megabytes)):
        growth = Measure(f"{label}, {many:,} against {few:,}", "times", at_most=1.05 * many / few)
        for trial in trials:
            yield Sample(growth, trial[0], figures[trial, many] / figures[trial, few])


def _cold_start(rig: Rig, name: str, count: int) -> tuple[float, dict[str, float]]:
    """Time runs from the first status to the last, or start-up would flatter the larger size."""
    earlier = {widget.get("status", {}).get("pid") for widget in rig.kube.list(*_WIDGET)}
    with (
        rig.watching(*_WIDGET, lambda w: w.get("status", {}).get("pid") not in earlier) as widgets,
        widget_controller(rig, name, 1, _SLOTS) as running,
    ):
        arrivals = widgets.wait(count, running.check)
        running.check()
    return arrivals[-1].at - arrivals[0].at, running.peak_megabytes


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
    def is_done(widget: Json) -> bool:
        return widget["metadata"]["name"].startswith(prefix) and _is_observed(widget)

    with rig.watching(*_WIDGET, is_done) as widgets:
        rig.create(_widget(f"{prefix}-{number}", wait_ms) for number in range(count))
        return widgets.wait(count, running.check)


def _widget(name: str, wait_ms: int = 0) -> Json:
    return manifest(*_WIDGET, name, spec={"waitMs": wait_ms, "edit": 0})


def _is_observed(widget: Json) -> bool:
    observed = widget.get("status", {}).get("observedGeneration")
    return bool(observed == widget["metadata"]["generation"])
