"""Turn samples into the lines of the three charts."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from app.dashboard.history import KEPT_SECONDS, Sample

WIDTH, HEIGHT = 300, 60

Point = tuple[float, float | None]
"""A time and a value. A point with no value is a gap in the line."""


class Line(NamedTuple):
    name: str
    latest: str
    stretches: list[list[tuple[float, float]]]
    """The unbroken parts of the line, in the chart's own coordinates."""


class Chart(NamedTuple):
    title: str
    top: str
    """The value at the upper edge. The lower edge is zero."""
    lines: list[Line]


def charts(samples: Sequence[Sample]) -> list[Chart]:
    recent = [sample for sample in samples if sample.at >= samples[-1].at - KEPT_SECONDS]
    apis = sorted({api for sample in recent for api in sample.rates})
    return [
        _chart("Keys waiting", {"": [(s.at, s.depth) for s in recent]}),
        _chart("Runs a second", {"": [(b.at, _speed(a, b)) for a, b in pairwise(recent)]}),
        _chart(
            "API calls allowed a second",
            {api: [(s.at, s.rates.get(api)) for s in recent] for api in apis},
        ),
    ]


def _speed(earlier: Sample, later: Sample) -> float | None:
    if earlier.runs is None or later.runs is None or later.runs < earlier.runs:
        return None
    return (later.runs - earlier.runs) / (later.at - earlier.at)


def _chart(title: str, series: Mapping[str, Sequence[Point]]) -> Chart:
    top = _round_up(max((value or 0 for line in series.values() for _, value in line), default=0))
    lines = [_line(name, points, top) for name, points in series.items() if points]
    return Chart(title, _figure(top), lines)


def _line(name: str, points: Sequence[Point], top: float) -> Line:
    now, latest = points[-1]
    stretches = [
        [
            (WIDTH * (1 - (now - at) / KEPT_SECONDS), HEIGHT * (1 - (value or 0) / top))
            for at, value in stretch
        ]
        for is_gap, stretch in groupby(points, lambda point: point[1] is None)
        if not is_gap
    ]
    return Line(name, "unknown" if latest is None else _figure(latest), stretches)


def _round_up(value: float) -> float:
    """Return the least of 1, 2, 5, 10, 20 and so on that is no less than the value."""
    unit = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next(step * unit for step in (1, 2, 5, 10) if step * unit >= value)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 1):g}"
