"""Sample what could leak, and say whether it stayed flat or within its bound.

A worker's pools keep what their busiest moment needed, so they may grow, but only by one thread
for each slot, and one connection to each server for each slot and each thread of the collector.
"""

import contextlib
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import psutil

from app.core.http import KEPT_CONNECTIONS
from app.fleet.store import CONNECTIONS

_GROWTH = 1.1
_COLUMNS = 10
_EVENTFD = "anon_inode:[eventfd]"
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
        self._sockets = Sockets(self._peers)
        slots = sum(scene.limits().values())
        callers = slots + 16
        self._allowed_growth = {
            "worker threads": slots,
            "worker to Redis": min(callers, CONNECTIONS),
            "worker to Kubernetes": min(callers, KEPT_CONNECTIONS),
            "worker to AWS": callers,
            "worker eventfds": 2 * 2 * callers,  # libcurl has two for each connection.
        }

    def sample(self):
        elders = {"worker": self._scene.workers[0], "watcher": self._scene.watchers[0]}
        for name, elder in elders.items():
            process = psutil.Process(elder.pid)
            self._series[f"{name} MiB"].append(process.memory_info().rss / 2**20)
            self._series[f"{name} threads"].append(process.num_threads())
            descriptors, peers = self._sockets.count(process)
            pooled = {f"to {peer}": peers[peer] for peer in self._peers.values()}
            pooled["eventfds"] = peers[_EVENTFD]
            if name == "worker":
                self._series["worker other descriptors"].append(descriptors - sum(pooled.values()))
            else:
                self._series["watcher descriptors"].append(descriptors)
            for peer, count in pooled.items():
                indent = "" if name == "worker" else _DETAIL
                self._series[f"{indent}{name} {peer}"].append(count)
        with self._scene.redis.client() as client:
            self._series["Redis keys"].append(client.dbsize())

    def table(self):
        minutes = (time.monotonic() - self._began) / 60
        lines = [f"Medians of each tenth of {minutes:.1f} minutes:"]
        for name, values in self._series.items():
            lines.append(f"  {name:24}" + "".join(f"{m:6.0f}" for m in _medians(values)))
        return "\n".join(lines)

    def growing(self):
        judged = {name: values for name, values in self._series.items() if _DETAIL not in name}
        return [n for n, values in judged.items() if grows(values, self._allowed_growth.get(n))]


class Sockets:
    """Counts a process's sockets by their peer's name, which `names` gives for each port.

    A pool keeps an idle connection that its peer has reset until it next needs that many. The
    kernel no longer lists such a socket's peer, so it is remembered from an earlier count.
    """

    def __init__(self, names):
        self._names, self._seen = names, {_EVENTFD: _EVENTFD}

    def count(self, process):
        """Return the number of all its descriptors, and that of the sockets to each peer."""
        targets = {}
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets[int(link.name)] = link.readlink().name
        for found in process.net_connections("tcp"):
            if found.raddr and targets.get(found.fd, "").startswith("socket:"):
                self._seen[targets[found.fd]] = self._names.get(found.raddr.port)
        return len(targets), Counter(map(self._seen.get, targets.values()))


def grows(values, allowed=None):
    """Whether the last fifth is a tenth above all of the first half.

    For a pool, give `allowed`: no tenth may then be more than that above the first sample.

    A watcher has more threads and sockets while it leads, so its first half has two levels.
    """
    medians = _medians(values)
    if allowed is not None:
        return max(medians) > values[0] + allowed
    return min(medians[-2:]) > max(medians[: _COLUMNS // 2]) * _GROWTH


def _medians(values):
    edges = [len(values) * column // _COLUMNS for column in range(_COLUMNS + 1)]
    return [median(values[edges[i] : max(edges[i + 1], edges[i] + 1)]) for i in range(_COLUMNS)]
