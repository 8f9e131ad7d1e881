"""Do the leader's work for as long as it leads: watch every kind, and add the keys to run."""

import logging
import random
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from redis import RedisError

from app.api import Object
from app.api.definition import Definition
from app.api.fleet import Fleet
from app.core.keys import Key, Kind
from app.core.priority import Priority
from app.core.threads import keep_running
from app.fleet.epoch import current_epoch
from app.fleet.queue import RunRequest
from app.fleet.routes import publish_routes, read_routes
from app.fleet.survey import Survey
from app.kube.approvals import ApprovalStore
from app.kube.errors import KindNotServed, KubeError
from app.kube.informer import Informer
from app.kube.transport import Json
from app.watcher import metrics
from app.watcher.index import Index, Path
from app.watcher.outbox import Outbox
from app.watcher.predecessors import ReplacedControllers
from app.watcher.snapshots import Snapshots

log = logging.getLogger(__name__)

_EPOCH_CHECK_SECONDS = 0.5
_SETTLE_SECONDS = 30


class LeaderTerm:
    def __init__(self, fleet: Fleet, definitions: Mapping[Kind, Definition]) -> None:
        self.problem: str | None = "The first lists have not ended."
        self._fleet, self._definitions = fleet, definitions
        self._index, self._indexing = Index(definitions), threading.Lock()
        self._snapshots = Snapshots(definitions, self._index)
        self._outbox = Outbox()
        self._settled, self._ended = threading.Event(), threading.Event()
        self._epoch = ""
        self._resync_at: dict[Kind, float] = {}
        self._informers = [
            Informer(
                fleet.kube,
                version,
                kind.name,
                _KindHandler(self, kind),
                metadata_only=self._index.needs_only_metadata(kind),
            )
            for kind, version in self._index.watched.items()
        ]
        self._informer_of = dict(zip(self._index.watched, self._informers, strict=True))

    def start(self) -> None:
        for informer in self._informers:
            informer.start()
        names = {d.replaces for d in self._definitions.values() if d.replaces}
        predecessors = ReplacedControllers(self._fleet, names)
        keep_running("leases", lambda: predecessors.keep(self._ended))
        keep_running("outbox", self._deliver)

    def end(self) -> None:
        self._ended.set()
        for informer in self._informers:
            informer.stop()

    def liveness_problem(self) -> str | None:
        if silent := [informer.kind for informer in self._informers if informer.silent]:
            return f"The watch on {', '.join(silent)} has gone silent."
        return None

    def failing_watches(self) -> dict[str, bool]:
        """Return whether each kind's watch is failing. A missing CRD does not count."""
        failing = {informer.kind.lower(): False for informer in self._informers}
        for informer in self._informers:
            if not isinstance(informer.problem, KindNotServed | None):
                failing[informer.kind.lower()] = True
        return failing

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
            # Until the first lists end there is nothing to add: every key is about to be.
            if keys and self._settled.is_set():
                own, snapshot = kind.key(*path), None
                if current and own in keys and not after_gap:
                    snapshot = self._snapshots.take(own, current, self._is_current)
                source = f"{kind}/{path[0]}"
                self._outbox.put(
                    RunRequest(
                        key,
                        self._priority(key, kind),
                        False,
                        source,
                        snapshot if key == own else None,
                    )
                    for key in keys
                )

    def _is_current(self, kind: Kind) -> bool:
        informer = self._informer_of[kind]
        return informer.settled.is_set() and isinstance(informer.problem, KindNotServed | None)

    def _priority(self, key: Key, changed: Kind) -> Priority:
        return Priority.EXPRESS if self._index.is_express(key, changed) else Priority.URGENT

    def _deliver(self) -> None:
        deadline = time.monotonic() + _SETTLE_SECONDS
        for informer in self._informers:
            informer.settled.wait(deadline - time.monotonic())
        self._settled.set()
        self._epoch, checked_at = "", 0.0
        while not self._ended.is_set():
            batch = []
            try:
                if time.monotonic() - checked_at >= _EPOCH_CHECK_SECONDS:
                    self._follow_epoch()
                    self._resync()
                    checked_at = time.monotonic()
                batch = self._outbox.take(_EPOCH_CHECK_SECONDS)
                self._fleet.queue.add_all(batch)
                for request in batch:
                    metrics.adds.labels(request.key.kind.lower()).inc()
                self.problem = None
            except RedisError as error:
                self._outbox.put(request._replace(snapshot=None) for request in batch)
                problem = self._fleet.store.unreachable(error)
                if problem != self.problem:
                    log.warning("%s Keys are held until it is back.", problem)
                self.problem = problem
                self._ended.wait(_EPOCH_CHECK_SECONDS)

    def _follow_epoch(self) -> None:
        """Add every key at the start of a term or an epoch, and if the routing was overwritten."""
        epoch, published = current_epoch(self._fleet.store), read_routes(self._fleet.store)
        routes = {kind: definition.route for kind, definition in self._definitions.items()}
        if epoch.id != self._epoch or published != routes:
            if epoch.id == self._epoch:
                log.warning("Another watcher changed the routing. Does it share our REDIS_URL?")
            if dropped := sorted(kind.label for kind in published.keys() - routes.keys()):
                log.warning("CONTROLLERS lacks %s, whose keys are dropped", ", ".join(dropped))
            self._epoch = ""  # Until every key has been added.
            publish_routes(self._fleet.store, routes)
            # An object that was deleted while no watcher led must run once, to lose its mark.
            stalled = Survey(self._fleet.store).stalled()
            self._outbox.put(RunRequest(key, Priority.ROUTINE) for key in stalled)
            self._epoch = epoch.id
            count = self._add_every_key(self._definitions)
            self._add_keys_with_approval_requests()
            details = {"epoch": epoch.id, "keys": count, "wait_seconds": epoch.closed_seconds}
            log.info("Adding every key", extra=details)

    def _add_keys_with_approval_requests(self) -> None:
        """Add each key that has approval requests, so that those of a deleted object go."""
        with suppress(KubeError):
            kube, namespace = self._fleet.kube.with_timeout(2), self._fleet.settings.namespace
            keys = {request.key for request in ApprovalStore(kube, namespace).requests()}
            ours = (key for key in keys if key.type in self._definitions)
            self._outbox.put(RunRequest(key, Priority.ROUTINE, verify=True) for key in ours)

    def _resync(self) -> None:
        now = time.monotonic()
        self._add_every_key([kind for kind, at in self._resync_at.items() if at <= now])

    def _add_every_key(self, kinds: Iterable[Kind]) -> int:
        keys: list[Key] = []
        for kind in kinds:
            with self._indexing:
                keys += self._index.keys(kind)
            if seconds := self._definitions[kind].resync_seconds:
                self._resync_at[kind] = time.monotonic() + seconds * random.uniform(1, 1.2)
        self._outbox.put(RunRequest(key, Priority.ROUTINE, verify=True) for key in keys)
        return len(keys)


class _KindHandler:
    """Passes the events of one kind's informer to the leader."""

    def __init__(self, term: LeaderTerm, kind: Kind) -> None:
        self._term, self._kind = term, kind

    def listed(self, objects: Iterator[Json]) -> None:
        missing = self._term.paths(self._kind)
        for found in objects:
            missing.discard(_path(found))
            self._term.observe(self._kind, _path(found), found, after_gap=True)
        for path in missing:
            self._term.observe(self._kind, path, None)

    def changed(self, current: Json) -> None:
        self._term.observe(self._kind, _path(current), current)

    def deleted(self, last: Json) -> None:
        self._term.observe(self._kind, _path(last), None)


def _path(found: Json) -> Path:
    return found["metadata"].get("namespace", ""), found["metadata"]["name"]
