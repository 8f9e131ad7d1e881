"""Collect garbage: target groups that nothing wants, and services whose route has gone.

The scan takes no lock. Each deletion is decided again from fresh reads, under the write lock of
that one group, or of the service's route. A few run at once, each on a thread that takes one lock,
so none waits while it holds.
"""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, replace
from time import time as wall_clock

from pydantic import ValidationError

from app.api import FleetError, Key, KindNotServed, LockBusy, Object, Pending, Requeue
from tasks.lattice.act.groups import own_groups, read_group
from tasks.lattice.act.locks import group_lock, owner_lock
from tasks.lattice.act.teardown import has_gone, make, start_deletion
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.listing import GROUPS, SERVICES, list_targets, read_tags, registered
from tasks.lattice.aws.sdk import LATTICE
from tasks.lattice.decide import garbage
from tasks.lattice.decide.group_steps import target_steps
from tasks.lattice.model.actual import ACTIVE, Actual, TargetGroup
from tasks.lattice.model.desired import Json, Target
from tasks.lattice.model.names import GATEWAY_API, KEPT, api_version_of, finalizer, owner_key
from tasks.lattice.model.steps import DeleteGroup
from tasks.lattice.reconcile import breaker
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.in_use import is_wanted, our_services
from tasks.lattice.reconcile.routes import enqueue_name_waiters
from tasks.lattice.report import metrics

log = logging.getLogger(__name__)

POOL_SIZE = 4
_DELETIONS_PER_ALLOWED_CALL = 0.05
"""A deletion takes about five calls, so collection uses at most a quarter of the AWS budget."""
_LOCK_WAIT_SECONDS = 5
_RUN_SECONDS = 120


@dataclass(frozen=True)
class _Candidate:
    kind: str
    owner: Key
    entry: Json
    targets: frozenset[Target] = frozenset()


def collect(run: LatticeContext) -> Requeue:
    interval = run.settings.target_group_gc_interval_seconds
    found = [*_orphaned_services(run, interval), *_unwanted_groups(run, interval)]
    # Objects that go with their CRD were not asked to, so what they leave is no garbage.
    kinds = {candidate.owner.kind for candidate in found}
    kinds -= {kind for kind in kinds if run.ctx.kube.is_uninstalled(api_version_of(kind), kind)}
    ends = time.monotonic() + _RUN_SECONDS
    with ThreadPoolExecutor(POOL_SIZE, "gc") as pool:
        wanted = (candidate for candidate in found if candidate.owner.kind in kinds)
        futures = [pool.submit(copy_context().run, _delete, run, each, ends) for each in wanted]
    for future in futures:
        future.result()
    return Requeue(interval)


def _delete(run: LatticeContext, listed: _Candidate, ends: float) -> None:
    """Delete a candidate if it is still garbage, unless the run is ending."""
    if time.monotonic() > ends or run.ctx.runtime.stopping.is_set():
        return
    run.ctx.rate_limit("lattice-gc", run.ctx.rate(LATTICE) * _DELETIONS_PER_ALLOWED_CALL)
    if (candidate := _rechecked(run, listed)) is None:
        return
    if candidate.kind == GROUPS:
        name, remove = group_lock(candidate.entry), _remove_group
    else:
        name, remove = owner_lock(candidate.owner), _remove_service
    try:
        with (
            run.ctx.lock(name, timeout=_LOCK_WAIT_SECONDS),
            metrics.gc_hold_seconds.time(),
            _skipping_on_error(candidate.entry["name"]),
        ):
            remove(LatticeContext(run.ctx, run.settings, fail_fast=True), candidate)
    except LockBusy as busy:
        log.info("%s %s is left for the next collection.", busy, candidate.entry["name"])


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
        if owner != candidate.owner or (KEPT in entry["tags"]) > (KEPT in candidate.entry["tags"]):
            run.inventory.record(candidate.kind, entry)
            return None
        if candidate.kind == SERVICES:
            return candidate
        found = list_targets(run.aws, entry)
        targets = registered(found)
        # While all that is left is draining, there is nothing to take the lock for.
        return replace(candidate, targets=targets) if targets or not found else None
    return None


def _remove_service(run: LatticeContext, candidate: _Candidate) -> None:
    owner, name = candidate.owner, candidate.entry["name"]
    if garbage.is_orphaned(owner, run.cluster.owner(owner)):
        with _changing(run, owner), suppress(Pending):
            if start_deletion(run.session(owner), candidate.entry):
                metrics.gc_deleted.labels("service").inc()
                log.info("Deleted service %s, because %s has gone", name, owner.label)
            if has_gone(run.session(owner), candidate.entry):
                enqueue_name_waiters(run, name)


def _remove_group(run: LatticeContext, candidate: _Candidate) -> None:
    owner, entry, session = candidate.owner, candidate.entry, run.session(candidate.owner)
    if _is_wanted(run, owner, entry):
        return
    found = read_group(session, entry)
    if found and garbage.is_idle(found):
        key, group = entry["id"], TargetGroup(entry | {"status": ACTIVE}, candidate.targets)
        steps = [*target_steps(key, group, (), 0), DeleteGroup(what=str(group), subject=key)]
        with _changing(run, owner), suppress(Pending):
            make(session, Actual(groups={key: group}), steps)
            metrics.gc_deleted.labels("target_group").inc()
            log.info("Deleted %s, which %s does not want", group, owner.label)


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
