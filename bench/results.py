"""Gather samples into rows, judge them against their targets, and write them as a table."""

import json
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

OURS, BASELINE, KOPF, RUNTIME = "reconfleet", "baseline", "kopf", "controller-runtime"
OUTSIDE = "outside controller"


@dataclass(frozen=True)
class Measure:
    label: str
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    more_is_better: bool = False
    worst: bool = False
    """Whether the worst repeat is judged, in place of the median."""
    headline: bool = False
    """Whether the chart shows it."""

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:g}"
        return "" if self.at_most is None else f"≤ {self.at_most:g}"

    def is_met_by(self, value: float) -> bool:
        if self.at_least is not None:
            return value >= self.at_least
        return self.at_most is None or value <= self.at_most

    def beats(self, value: float, other: float) -> bool:
        higher = self.more_is_better or self.at_least is not None
        return value > other if higher else value < other


class Sample(NamedTuple):
    measure: Measure
    contender: str
    value: float


@dataclass
class Row:
    """The first contender is the one on trial, and the others are its peers."""

    measure: Measure
    values: dict[str, list[float]] = field(default_factory=dict)

    @property
    def medians(self) -> dict[str, float]:
        return {name: statistics.median(values) for name, values in self.values.items()}

    @property
    def verdict(self) -> str:
        (name, own), *peers = self.medians.items()
        judged = self.values[name] if self.measure.worst else [own]
        words = []
        if self.measure.target:
            words.append("met" if all(map(self.measure.is_met_by, judged)) else "MISSED")
        if winners := [name for name, value in peers if self.measure.beats(value, own)]:
            words.append(f"behind {' and '.join(winners)}")
        return ", ".join(words)


def gather(samples: Iterable[Sample]) -> list[Row]:
    rows: dict[Measure, Row] = {}
    for measure, contender, value in samples:
        rows.setdefault(measure, Row(measure)).values.setdefault(contender, []).append(value)
    return list(rows.values())


def save(rows: Sequence[Row], path: Path) -> None:
    path.write_text(json.dumps([asdict(row) for row in rows], indent=1))


def load(path: Path) -> list[Row]:
    return [Row(Measure(**row["measure"]), row["values"]) for row in json.loads(path.read_text())]


def beside(
    measure: Measure, values: Mapping[str, float], at_most: Mapping[str, float]
) -> Iterator[Sample]:
    """Yield each contender's value, then ours as a multiple of each that `at_most` names."""
    yield from (Sample(measure, name, value) for name, value in values.items())
    for name in (name for name in at_most if name in values):
        ratio = Measure(f"{measure.label}, against {name}", "times", at_most=at_most[name])
        yield Sample(ratio, OURS, values[OURS] / values[name])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, then the range if the repeats differ."""
    if not values:
        return ""
    low, middle, high = map(figure, (min(values), statistics.median(values), max(values)))
    return middle if low == high else f"{middle} ({low}-{high})"


def table(rows: Sequence[Row]) -> str:
    """Markdown, padded so that it also reads well in a terminal."""
    contenders = list(dict.fromkeys(name for row in rows for name in row.values))
    lines = [["Measure", *contenders, "Target", "Verdict"]]
    for row in rows:
        figures = [spread(row.values.get(name, [])) for name in contenders]
        lines.append([row.measure.title, *figures, row.measure.target, row.verdict])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def percentile(values: Sequence[float], percent: int) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
