"""Collect garbage: target groups that nothing wants, and services whose route has gone.

The scan takes no lock. Each deletion is decided again from fresh reads, under the write lock of
that one group, or of the service's route. A batch's deletions run in parallel and fail fast. Each
has a thread that takes one lock, so none waits while it holds.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from time import time as wall_clock
from typing import TypeVar

from pydantic import ValidationError

from app.api import FleetError, Key, KindNotServed, LockBusy, Object, Pending, Requeue
from tasks.lattice.act.groups import delete_group, own_groups, read_group
from tasks.lattice.act.locks import group_lock, owner_lock
from tasks.lattice.act.targets import send_targets
from tasks.lattice.act.teardown import delete_service
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.listing import GROUPS, SERVICES, list_targets, read_tags
from tasks.lattice.decide import garbage
from tasks.lattice.model.desired import Json, Target
from tasks.lattice.model.names import GATEWAY_API, ROUTE_KINDS, finalizer, owner_key
from tasks.lattice.reconcile import breaker
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.in_use import is_wanted, our_services
from tasks.lattice.reconcile.routes import enqueue_name_waiters
from tasks.lattice.report import metrics

log = logging.getLogger(__name__)

BATCH_SIZE = 16
_LOCK_WAIT_SECONDS = 5
_PAUSE_PER_WAITED_SECOND = 9
"""While it waits beside routes it gets at most every other turn, so about one in twenty in all."""
_BUSY_DELETIONS_PER_SECOND = 5.5
"""Its pace while routes have work, since they share the worker's CPU with it."""
_MAX_PAUSE_SECONDS = 20
_BACKLOG_POLL_SECONDS = 0.5
_RUN_SECONDS = 120

_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class _Candidate:
    kind: str
    owner: Key
    entry: Json
    targets: set[Target] = field(default_factory=set)


def collect(run: LatticeContext) -> Requeue:
    interval = run.settings.target_group_gc_interval_seconds
    candidates = [*_orphaned_services(run, interval), *_unwanted_groups(run, interval)]
    return Requeue(max(interval, _delete_in_batches(run, candidates, interval)))


def _delete_in_batches(
    run: LatticeContext, candidates: Sequence[_Candidate], interval: float
) -> float:
    """Delete the candidates, and return the seconds to pause after the last batch."""
    ends, pause_seconds = time.monotonic() + _RUN_SECONDS, 0.0
    max_pause_seconds = min(4 * interval, _MAX_PAUSE_SECONDS)
    while candidates and _pause_for_routes(run, pause_seconds) and time.monotonic() < ends:
        began = time.monotonic()
        size = int(run.ctx.store.get(_size_key(run)).get("size", BATCH_SIZE))
        batch, candidates = (
            _in_parallel(partial(_rechecked, run), candidates[:size]),
            candidates[size:],
        )
        if batch:
            _delete_batch(run, batch, size)
        for_budget = run.turns.pop_waited_seconds() * _PAUSE_PER_WAITED_SECOND
        for_pace = len(batch) / _BUSY_DELETIONS_PER_SECOND - (time.monotonic() - began)
        pause_seconds = min(max(for_budget, for_pace), max_pause_seconds)
    return pause_seconds


def _pause_for_routes(run: LatticeContext, seconds: float) -> bool:
    """Wait up to so long while routes have work. Return False if the worker is stopping."""
    ends, stopping = time.monotonic() + seconds, run.ctx.runtime.stopping
    while (left := ends - time.monotonic()) > 0 and run.ctx.backlog(*ROUTE_KINDS):
        if stopping.wait(min(left, _BACKLOG_POLL_SECONDS)):
            break
    return not stopping.is_set()


def _orphaned_services(run: LatticeContext, least_age_seconds: float) -> list[_Candidate]:
    """Return the orphans that the breaker allows. It counts those too young to delete as well."""
    services = our_services(run.inventory, run.aws, max_age_seconds=0)
    owners = {
        n: o for n, e in services.items() if (o := garbage.our_service_owner(e, run.aws.managed_by))
    }
    with _skipping_on_error("every service"):
        # One list of each kind's metadata spares a read of every route.
        held = {o for kind in {o.kind for o in owners.values()} for o in _finalized(run, kind)}
        unheld = {name: owner for name, owner in owners.items() if owner not in held}
        orphans = {n: services[n] for n, owner in unheld.items() if _is_orphaned(run, owner)}
        for name in sorted(unheld.keys() - orphans.keys()):
            if services[name]["status"] == "ACTIVE":
                _hand_back(run, owners[name])
        allowed = sorted(breaker.allowed_orphans(run, orphans, services.keys()))
        old = (name for name in allowed if _is_old(orphans[name], least_age_seconds))
        return [_Candidate(SERVICES, owners[name], orphans[name]) for name in old]
    return []


def _finalized(run: LatticeContext, kind: str) -> Iterator[Key]:
    with suppress(KindNotServed):
        for route in map(Object, run.ctx.kube.list_metadata(GATEWAY_API, kind)):
            if finalizer(kind) in route.metadata.get("finalizers", []):
                yield owner_key(kind, route.namespace, route.name)


def _is_orphaned(run: LatticeContext, owner: Key) -> bool:
    """Whether the route has gone. A failed read ends the search: the breaker needs a full count."""
    with suppress(KindNotServed):
        return garbage.is_orphaned(owner, run.cluster.owner(owner))
    return False


def _hand_back(run: LatticeContext, owner: Key) -> None:
    """Give our finalizer to a restored route that has a service, so that its runs look after it."""
    with _skipping_on_error(owner.label), suppress(KindNotServed):
        if found := run.cluster.owner(owner):
            run.ctx.kube.set_finalizer(found, finalizer(owner.kind), present=True)
            run.ctx.enqueue(owner)


def _unwanted_groups(run: LatticeContext, least_age_seconds: float) -> Iterator[_Candidate]:
    idle = filter(garbage.is_idle, run.inventory.everything(GROUPS, max_age_seconds=0))
    for entry in (entry for entry in idle if _is_old(entry, least_age_seconds)):
        with _skipping_on_error(entry["name"]):
            owner = garbage.our_group_owner(entry, run.aws.managed_by, run.settings)
            if owner and not _is_wanted(run, owner, entry):
                yield _Candidate(GROUPS, owner, entry)


def _is_old(entry: Json, seconds: float) -> bool:
    return bool(wall_clock() - (entry["createdAt"] or 0) >= seconds)


def _is_wanted(run: LatticeContext, owner: Key, entry: Json) -> bool:
    siblings = own_groups(run.session(owner), max_age_seconds=math.inf)
    return is_wanted(entry, siblings, owner, run.cluster, run.settings)


def _rechecked(run: LatticeContext, candidate: _Candidate) -> _Candidate | None:
    """Read a candidate's tags and targets, before the lock. Return None to skip it this time."""
    with _skipping_on_error(candidate.entry["name"]), tolerating(NOT_FOUND):
        entry = candidate.entry | {"tags": read_tags(run.aws, candidate.entry["arn"])}
        if candidate.kind == GROUPS:
            owner = garbage.our_group_owner(entry, run.aws.managed_by, run.settings)
        else:
            owner = garbage.our_service_owner(entry, run.aws.managed_by)
        if owner != candidate.owner:
            run.inventory.record(candidate.kind, entry)
            return None
        if candidate.kind == SERVICES:
            return candidate
        found = list_targets(run.aws, entry)
        candidate.targets.update((t["id"], t["port"]) for t in found if t["status"] != "DRAINING")
        # While all that is left is draining, there is nothing to take the lock for.
        return candidate if candidate.targets or not found else None
    return None


def _delete_batch(run: LatticeContext, batch: Sequence[_Candidate], size: int) -> None:
    """Delete a batch, and choose the size of the next."""
    began = time.monotonic()
    is_late = any(_in_parallel(partial(_delete_under_lock, run), batch))
    metrics.gc_hold_seconds.observe(time.monotonic() - began)
    # Where AWS allows few calls a second, a large batch runs out of time with nothing done.
    size = max(1, len(batch) // 2) if is_late else min(size + 1, BATCH_SIZE)
    run.ctx.store.update({_size_key(run): {"size": str(size)}})


def _delete_under_lock(run: LatticeContext, candidate: _Candidate) -> bool:
    """Delete a candidate if it is still garbage, and return whether that ran out of time."""
    if candidate.kind == GROUPS:
        name, remove = group_lock(candidate.entry), _remove_group
    else:
        name, remove = owner_lock(candidate.owner), _remove_service
    try:
        with run.ctx.lock(name, timeout=_LOCK_WAIT_SECONDS):
            locked = LatticeContext(run.ctx, run.settings, fail_fast=True, turns=run.turns)
            with _skipping_on_error(candidate.entry["name"]):
                remove(locked, candidate)
            return locked.is_late
    except LockBusy as busy:
        log.info("%s %s is left for the next collection.", busy, candidate.entry["name"])
        return False


def _size_key(run: LatticeContext) -> str:
    return f"{run.prefix}:gc"


def _remove_service(run: LatticeContext, candidate: _Candidate) -> None:
    owner, name = candidate.owner, candidate.entry["name"]
    if garbage.is_orphaned(owner, run.cluster.owner(owner)):
        with _changing(run, owner), suppress(Pending):
            delete_service(run.session(owner), candidate.entry)
            metrics.gc_deleted.labels("service").inc()
            log.info("Deleted service %s, because %s has gone", name, owner.label)
            enqueue_name_waiters(run, name)


def _remove_group(run: LatticeContext, candidate: _Candidate) -> None:
    owner, entry, session = candidate.owner, candidate.entry, run.session(candidate.owner)
    if _is_wanted(run, owner, entry):
        return
    found = read_group(session, entry)
    if found and garbage.is_idle(found):
        with _changing(run, owner):
            send_targets(session, "DeregisterTargets", entry, candidate.targets)
            if delete_group(session, entry):
                metrics.gc_deleted.labels("target_group").inc()
                log.info(
                    "Deleted target group %s, which %s does not want", entry["name"], owner.label
                )


@contextmanager
def _changing(run: LatticeContext, owner: Key) -> Iterator[None]:
    """Drop the owner's cache, and enqueue it afterwards: an edit may want the resource again."""
    run.caches.forget(owner)
    try:
        yield
    finally:
        if not _is_still_gone(run, owner):
            run.ctx.enqueue(owner)


def _is_still_gone(run: LatticeContext, owner: Key) -> bool:
    """If so it needs no run: one that is created later has its own, which sees our changes."""
    with suppress(FleetError):
        return run.cluster.owner(owner) is None and run.cluster.afresh().owner(owner) is None
    return False


@contextmanager
def _skipping_on_error(name: str) -> Iterator[None]:
    try:
        yield
    except (FleetError, ValidationError) as error:
        metrics.gc_errors.inc()
        log.warning("Garbage collection left %s alone: %s", name, error)


def _in_parallel(function: Callable[[_T], _R | None], items: Sequence[_T]) -> list[_R]:
    """Call the function on each item in a thread, and return the results that are not None."""
    with ThreadPoolExecutor(BATCH_SIZE, "gc") as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
    return [result for future in futures if (result := future.result()) is not None]
