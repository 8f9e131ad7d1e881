"""Sample what could leak, and say whether it stayed flat. Reads /proc, so it needs Linux."""

import re
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

_GROWTH = 1.1
_COLUMNS = 10


class Vitals:
    def __init__(self, scene):
        self._scene = scene
        self._series = defaultdict(list)
        self._began = time.monotonic()

    def sample(self):
        elders = {"worker": self._scene.workers[0], "watcher": self._scene.watchers[0]}
        for name, process in elders.items():
            folder = Path("/proc", str(process.pid))
            status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
            self._series[f"{name} MiB"].append(int(status["VmRSS"]) / 1024)
            self._series[f"{name} threads"].append(int(status["Threads"]))
            self._series[f"{name} descriptors"].append(len(list((folder / "fd").iterdir())))
        with self._scene.redis.client() as client:
            self._series["Redis keys"].append(client.dbsize())

    def table(self):
        minutes = (time.monotonic() - self._began) / 60
        lines = [f"Medians of each tenth of {minutes:.1f} minutes:"]
        for name, values in self._series.items():
            lines.append(f"  {name:20}" + "".join(f"{m:6.0f}" for m in _medians(values)))
        return "\n".join(lines)

    def growing(self):
        return [name for name, values in self._series.items() if grows(values)]


def grows(values):
    """Whether the last fifth is a tenth above all of the first half.

    A watcher has more threads and sockets while it leads, so its first half has two levels.
    """
    medians = _medians(values)
    return min(medians[-2:]) > max(medians[: _COLUMNS // 2]) * _GROWTH


def _medians(values):
    edges = [len(values) * column // _COLUMNS for column in range(_COLUMNS + 1)]
    return [median(values[edges[i] : max(edges[i + 1], edges[i] + 1)]) for i in range(_COLUMNS)]
