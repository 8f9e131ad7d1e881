"""The watcher's metrics. Only the leader reports the queue, so sums count each key once."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Protocol

from prometheus_client import Counter, Gauge
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from redis import RedisError

from app.api.definition import Definition
from app.api.fleet import Fleet
from app.core.keys import Key, Kind
from app.fleet.permits import why_refused
from app.fleet.survey import Survey
from app.kube.errors import KubeError

adds = Counter("workqueue_adds", "Keys that the watcher added.", ("name",))
leading = Gauge("leader_election_master_status", "1 while this watcher leads.", ("name",))

_PER_CONTROLLER = {
    "workqueue_depth": "Keys that are due and not running.",
    "workqueue_unfinished_work_seconds": "The ages of the runs in progress, added up.",
    "workqueue_longest_running_processor_seconds": "The age of the oldest run in progress.",
    "reconfleet_held": "1 while a predecessor or another fleet keeps the keys from running.",
}
_REPLICAS = "reconfleet_replicas", "Live replicas that serve the lane."
_FAILING = "reconfleet_failing_keys", "Keys whose last run failed."
_STALLED = "reconfleet_stalled_keys", "Keys that cannot progress until a person acts."
_APPROVALS = "reconfleet_approvals_waiting", "Changes that wait for approval."
_WATCHES = "reconfleet_watch_failing", "1 while the kind cannot be listed or watched."


class Leader(Protocol):
    problem: str | None

    def failing_watches(self) -> Mapping[str, bool]: ...

    def gauges(self) -> list[Metric]: ...


class QueueCollector(Collector):
    def __init__(
        self,
        fleet: Fleet,
        definitions: Mapping[Kind, Definition],
        leader: Callable[[], Leader | None],
    ) -> None:
        self._fleet, self._definitions, self._leader = fleet, definitions, leader

    def describe(self) -> Iterator[Metric]:
        entries = (*_PER_CONTROLLER.items(), _REPLICAS, _WATCHES, _FAILING, _STALLED, _APPROVALS)
        return (GaugeMetricFamily(*entry) for entry in entries)

    def collect(self) -> Iterator[Metric]:
        if (leader := self._leader()) is None:
            return
        watches = GaugeMetricFamily(*_WATCHES, labels=["kind"])
        for kind, failing in leader.failing_watches().items():
            watches.add_metric([kind], failing)
        yield watches
        yield from leader.gauges()
        with suppress(KubeError):
            requests = self._fleet.approvals.requests()
            yield self._by_namespace(_APPROVALS, (r.key for r in requests if not r.approved))
        # While keys are not reaching the queue, absent is truer than zero.
        if not leader.problem:
            with suppress(RedisError):
                yield from self._read()

    def _by_namespace(self, metric: tuple[str, str], keys: Iterable[Key]) -> Metric:
        """Count keys. Each controller has a series with no namespace, even if that is 0."""
        counts = collections.Counter({(d.name, ""): 0 for d in self._definitions.values()})
        counts.update((k.kind.lower(), k.namespace) for k in keys if k.type in self._definitions)
        family = GaugeMetricFamily(*metric, labels=["name", "object_namespace"])
        for labels, count in counts.items():
            family.add_metric(labels, count)
        return family

    def _read(self) -> list[Metric]:
        store = self._fleet.store
        survey = Survey(store)
        running, live = survey.running(), self._fleet.roster.replicas()
        families = [GaugeMetricFamily(*entry, labels=["name"]) for entry in _PER_CONTROLLER.items()]
        for name, definition in {d.name: d for d in self._definitions.values()}.items():
            ages = [r.running_seconds or 0 for r in running if r.key.kind == definition.kind]
            held = why_refused(store, definition.permit) is not None
            values = (survey.depth(name), sum(ages), max(ages, default=0), held)
            for family, value in zip(families, values, strict=True):
                family.add_metric([name], value)
        replicas = GaugeMetricFamily(*_REPLICAS, labels=["lane"])
        for lane in sorted({definition.lane for definition in self._definitions.values()}):
            replicas.add_metric([lane], sum(lane in replica.shards for replica in live))
        failing = self._by_namespace(_FAILING, (record.key for record in survey.failing()))
        return [*families, replicas, failing, self._by_namespace(_STALLED, survey.stalled())]
