"""Sample what could leak, and say whether it stayed flat."""

import time
from collections import Counter, defaultdict
from statistics import median
from urllib.parse import urlsplit

import psutil

_GROWTH = 1.1
_COLUMNS = 10
_DETAIL = "  "
"""Begins the name of a series that only explains the one above it."""


class Vitals:
    def __init__(self, scene):
        self._scene = scene
        self._series = defaultdict(list)
        self._began = time.monotonic()
        self._peers = {link.port: "Redis" for link in scene.redis.links}
        self._peers[scene.api_link.port] = "Kubernetes"
        self._peers[urlsplit(scene.sandbox.env["LATTICE_ENDPOINT"]).port] = "AWS"

    def sample(self):
        elders = {"worker": self._scene.workers[0], "watcher": self._scene.watchers[0]}
        for name, elder in elders.items():
            process = psutil.Process(elder.pid)
            self._series[f"{name} MiB"].append(process.memory_info().rss / 2**20)
            self._series[f"{name} threads"].append(process.num_threads())
            self._series[f"{name} descriptors"].append(process.num_fds())
            sockets = process.net_connections("tcp")
            peers = Counter(self._peers.get(s.raddr.port) for s in sockets if s.raddr)
            for peer in dict.fromkeys(self._peers.values()):
                self._series[f"{_DETAIL}{name} to {peer}"].append(peers[peer])
        with self._scene.redis.client() as client:
            self._series["Redis keys"].append(client.dbsize())

    def table(self):
        minutes = (time.monotonic() - self._began) / 60
        lines = [f"Medians of each tenth of {minutes:.1f} minutes:"]
        for name, values in self._series.items():
            lines.append(f"  {name:24}" + "".join(f"{m:6.0f}" for m in _medians(values)))
        return "\n".join(lines)

    def growing(self):
        return [n for n, values in self._series.items() if grows(values) and _DETAIL not in n]


def grows(values):
    """Whether the last fifth is a tenth above all of the first half.

    A watcher has more threads and sockets while it leads, so its first half has two levels.
    """
    medians = _medians(values)
    return min(medians[-2:]) > max(medians[: _COLUMNS // 2]) * _GROWTH


def _medians(values):
    edges = [len(values) * column // _COLUMNS for column in range(_COLUMNS + 1)]
    return [median(values[edges[i] : max(edges[i + 1], edges[i] + 1)]) for i in range(_COLUMNS)]
