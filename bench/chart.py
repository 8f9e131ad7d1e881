"""Draw rows as panels: a bar for the fleet and for each peer, with its range."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import BASELINE, Row, figure

_COLUMNS = 3
_ON_TRIAL, _PEER = "#2b6cb0", "#a0aec0"


def draw(rows: Sequence[Row], path: Path) -> None:
    lines = math.ceil(len(rows) / _COLUMNS)
    with rc_context({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "bench"}):
        chart = Figure(figsize=(11, 0.3 + 1.35 * lines), layout="constrained")
        chart.suptitle("Medians, with the range of any repeats")
        for place, row in enumerate(rows, 1):
            _panel(chart.add_subplot(lines, _COLUMNS, place), row)
        chart.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, row: Row) -> None:
    row = Row(row.measure, {name: found for name, found in row.values.items() if name != BASELINE})
    right = 1.25 * max(map(max, row.values.values())) or 1
    for place, (name, median) in enumerate(row.medians.items()):
        low, high = min(row.values[name]), max(row.values[name])
        colour = _PEER if place else _ON_TRIAL
        axes.barh(name, median, 0.6, color=colour, xerr=[[median - low], [high - median]])
        axes.text(high + right / 50, place, figure(median), va="center", backgroundcolor="white")
    axes.set(xlim=(0, right), ylim=(max(len(row.values), 2) - 0.4, -0.6))
    axes.set_title(textwrap.fill(row.measure.title, 40), loc="left", fontsize=8, fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)
