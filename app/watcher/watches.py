"""Watch every kind, and put the keys that each change concerns in the outbox."""

import threading
import time
from collections.abc import Iterator, Mapping
from functools import partial

from prometheus_client.core import Metric

from app.api import Object
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.api.views import REQUEUE
from app.core.keys import Key, Kind
from app.core.priority import Priority
from app.fleet.queue import RunRequest
from app.kube import approvals
from app.kube.errors import KindNotServed
from app.kube.informer import Informer
from app.kube.transport import Json
from app.watcher.gauges import Gauges
from app.watcher.index import Index, Path
from app.watcher.outbox import Outbox
from app.watcher.snapshots import Snapshots

_SETTLE_SECONDS = 30


class Watches:
    def __init__(
        self,
        fleet: Fleet,
        definitions: Mapping[Kind, Definition],
        outbox: Outbox,
        versions: Mapping[str, str],
    ) -> None:
        """`versions` are an earlier leader's, at which the watches resume if they can."""
        self.settled = threading.Event()
        """Set once the first lists have ended. Only changes after those add keys."""
        self._settings, self._definitions, self._outbox = fleet.settings, definitions, outbox
        self._index, self._indexing = Index(definitions), threading.Lock()
        self._snapshots = Snapshots(definitions, self._index)
        self._gauges = Gauges(definitions)
        self._informers: dict[str, Informer] = {}
        self._informers_of: dict[Kind, list[Informer]] = {}
        for kind, api_version in self._index.watched.items():
            for namespace in fleet.settings.namespaces or ("",):
                name, handler = f"{kind}/{namespace}", _KindHandler(self, kind, namespace)
                handler.informer = self._informers[name] = Informer(
                    fleet.kube,
                    api_version,
                    kind.name,
                    handler,
                    namespace=namespace,
                    metadata_only=self._index.needs_only_metadata(kind),
                    resume_at=versions.get(name, ""),
                )
                self._informers_of.setdefault(kind, []).append(handler.informer)
        self._requeues: dict[Key, str] = {}
        on_approval = _ApprovalHandler(definitions, outbox)
        follow = partial(Informer, fleet.kube, labels=approvals.LABEL, metadata_only=True)
        self._approvals = [
            follow(place.api_version, place.kind, on_approval, namespace=place.namespace)
            for place in fleet.approvals.places()
        ]

    def start(self) -> None:
        for informer in (*self._informers.values(), *self._approvals):
            informer.start()

    def stop(self) -> None:
        for informer in (*self._informers.values(), *self._approvals):
            informer.stop()

    def settle(self) -> bool:
        """Wait for the first lists. Return whether every watch resumed, so that none has a gap."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        for informer in self._informers.values():
            informer.settled.wait(deadline - time.monotonic())
        resumed = all(informer.resumed for informer in self._informers.values())
        self.settled.set()
        return resumed

    def versions(self) -> dict[str, str]:
        """Return the version up to which each watch has put its keys in the outbox."""
        return {name: found.version for name, found in self._informers.items() if found.version}

    def silent(self) -> list[str]:
        return sorted({informer.kind for informer in self._informers.values() if informer.silent})

    def failing(self) -> dict[str, bool]:
        """Return whether each kind's watch is failing. A missing CRD does not count."""
        failing = {informer.kind.lower(): False for informer in self._informers.values()}
        return failing | {i.kind.lower(): True for i in self._informers.values() if _is_failing(i)}

    def gauges(self) -> list[Metric]:
        """Return the controllers' own gauges, or none while objects are still being listed."""
        with self._indexing:
            return list(self._gauges.collect()) if self.settled.is_set() else []

    def keys(self, kind: Kind) -> list[Key]:
        with self._indexing:
            return list(filter(self._is_ours, self._index.keys(kind)))

    def count(self, kind: Kind) -> int:
        return self._index.count(kind)

    def resync_calls(self) -> Mapping[Kind, int]:
        return self._index.resync_calls

    def turnover(self) -> int:
        return self._index.turnover

    def paths(self, kind: Kind) -> set[Path]:
        with self._indexing:
            return self._index.paths(kind)

    def observe(
        self, kind: Kind, path: Path, found: Json | None, *, after_gap: bool = False
    ) -> None:
        current = None if found is None else Object(found)
        with self._indexing:
            keys = self._index.update(kind, path, current, after_gap=after_gap)
            self._snapshots.update(kind, path, current)
            self._gauges.update(kind, path, current)
            if keys and self.settled.is_set():
                own, fresh = kind.key(*path), None if after_gap else current
                self._outbox.put(self._request(k, own, fresh) for k in keys if self._is_ours(k))
            if kind in self._definitions:
                self._follow_requeue(kind.key(*path), current)

    def _follow_requeue(self, key: Key, current: Object | None) -> None:
        before = self._requeues.pop(key, None)
        if current and (asked := current.annotations.get(REQUEUE)):
            self._requeues[key] = asked
            if asked != before and self.settled.is_set() and self._is_ours(key):
                self._outbox.put([RunRequest(key, Priority.URGENT, verify=True)])

    def _request(self, key: Key, changed: Key, current: Object | None) -> RunRequest:
        priority, snapshot = Priority.URGENT if key == changed else Priority.BULK, None
        if self._index.is_express(key, changed.type):
            priority = Priority.EXPRESS
        if current and key == changed:
            snapshot = self._snapshots.take(key, current, self._is_current)
        return RunRequest(key, priority, snapshot=snapshot)

    def _is_ours(self, key: Key) -> bool:
        return self._settings.covers(key.namespace) or bool(self._definitions[key.type].job)

    def _is_current(self, kind: Kind) -> bool:
        return all(i.settled.is_set() and not _is_failing(i) for i in self._informers_of[kind])


class _KindHandler:
    """Passes on the events of one informer."""

    informer: Informer

    def __init__(self, watches: Watches, kind: Kind, namespace: str) -> None:
        self._watches, self._kind, self._namespace = watches, kind, namespace

    def listed(self, objects: Iterator[Json]) -> None:
        self._wait_for_first_lists()
        known = self._watches.paths(self._kind)
        missing = {
            path for path in known if not self._namespace or path[0] in (self._namespace, "")
        }
        for found in objects:
            missing.discard(_path(found))
            self._watches.observe(self._kind, _path(found), found, after_gap=True)
        for path in missing:
            self._watches.observe(self._kind, path, None)

    def changed(self, current: Json) -> None:
        self._wait_for_first_lists()
        self._watches.observe(self._kind, _path(current), current)

    def deleted(self, last: Json) -> None:
        self._wait_for_first_lists()
        self._watches.observe(self._kind, _path(last), None)

    def _wait_for_first_lists(self) -> None:
        """Until the other kinds are listed too, the index cannot say whom a change concerns."""
        if self.informer.settled.is_set():
            self._watches.settled.wait()


class _ApprovalHandler:
    """Runs a key when one of its requests is approved."""

    def __init__(self, definitions: Mapping[Kind, Definition], outbox: Outbox) -> None:
        self._definitions, self._outbox = definitions, outbox

    def listed(self, objects: Iterator[Json]) -> None:
        for found in objects:
            self.changed(found)

    def changed(self, current: Json) -> None:
        request = approvals.read_request(current)
        if request and request.approved and request.key.type in self._definitions:
            self._outbox.put([RunRequest(request.key, verify=True)])

    def deleted(self, last: Json) -> None:
        """A withdrawn request needs no run."""


def _is_failing(informer: Informer) -> bool:
    return not isinstance(informer.problem, KindNotServed | None)


def _path(found: Json) -> Path:
    return found["metadata"].get("namespace", ""), found["metadata"]["name"]
