"""Add up the gauges that controllers declare over their objects."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from app.api import Object
from app.api.definition import Definition, ObjectGauge
from app.core.keys import Kind
from app.watcher.index import Path

log = logging.getLogger(__name__)


class Gauges:
    def __init__(self, definitions: Mapping[Kind, Definition]) -> None:
        self._declared = {kind: d.gauges for kind, d in definitions.items() if d.gauges}
        self._values: dict[Kind, dict[Path, list[float]]] = {kind: {} for kind in self._declared}

    def update(self, kind: Kind, path: Path, found: Object | None) -> None:
        """Take an object's new state, or None if it has gone."""
        if kind not in self._declared:
            return
        if found is None:
            self._values[kind].pop(path, None)
        else:
            self._values[kind][path] = [_value(gauge, found) for gauge in self._declared[kind]]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        totals = defaultdict[tuple[str, tuple[tuple[str, str], ...]], float](float)
        for kind, gauges in self._declared.items():
            # The first entry gives each gauge a series even while there are no objects.
            objects = [(("", ""), [0.0] * len(gauges)), *self._values[kind].items()]
            for (namespace, _), values in objects:
                for gauge, value in zip(gauges, values, strict=True):
                    labels = gauge.labels or {"object_namespace": namespace}
                    totals[gauge.name, tuple(labels.items())] += value
            families |= {g.name: GaugeMetricFamily(g.name, g.help) for g in gauges}
        for (name, pairs), total in totals.items():
            families[name].add_sample(name, dict(pairs), total)
        yield from families.values()


def _value(gauge: ObjectGauge, found: Object) -> float:
    try:
        return float(gauge.value(found))
    except Exception:
        log.exception("The gauge %s failed on %s/%s", gauge.name, found.namespace, found.name)
        return 0
