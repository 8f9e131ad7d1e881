"""Collect garbage: target groups that nothing wants, and services whose route has gone.

The scan takes no lock. Each deletion is decided again under the write lock, from fresh reads. A
hold handles a few candidates side by side and never waits for AWS. While routes have work, a
long rest follows each one.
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

from app.api import FleetError, Kind, KindNotServed, LockBusy, Object, Requeue
from tasks.lattice.act.groups import delete_group, own_groups, read_group
from tasks.lattice.act.session import Pending
from tasks.lattice.act.targets import send_targets
from tasks.lattice.act.teardown import delete_service
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.aws.listing import GROUPS, SERVICES, read_tags
from tasks.lattice.decide import garbage
from tasks.lattice.model.desired import Json, Target
from tasks.lattice.model.names import GATEWAY_API, ROUTE_KINDS, Owner, finalizer
from tasks.lattice.reconcile import breaker
from tasks.lattice.reconcile.context import Run
from tasks.lattice.reconcile.routes import wake_rivals
from tasks.lattice.report import metrics

log = logging.getLogger(__name__)

_SIDE_BY_SIDE = 16
_LOCK_WAIT_SECONDS = 5
_REST_PER_HOLD = 12
"""So routes are held up for less than a tenth of the time."""
_LONGEST_REST_SECONDS = 20
_GLANCE_SECONDS = 0.5
_RUN_SECONDS = 120

_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class _Suspect:
    kind: str
    owner: Owner
    entry: Json
    targets: set[Target] = field(default_factory=set)


def collect(run: Run) -> Requeue:
    interval = run.settings.target_group_gc_interval_seconds
    suspects = [*_orphaned_services(run, interval), *_unwanted_groups(run, interval)]
    return Requeue(max(interval, _in_waves(run, suspects, interval)))


def _in_waves(run: Run, suspects: Sequence[_Suspect], interval: float) -> float:
    """Return the seconds of rest that the last wave has earned the routes."""
    ends, rest_seconds = time.monotonic() + _RUN_SECONDS, 0.0
    longest_rest_seconds = min(4 * interval, _LONGEST_REST_SECONDS)
    while suspects and _rest(run, rest_seconds) and time.monotonic() < ends:
        size = int(run.ctx.store.get(_size_key(run)).get("size", _SIDE_BY_SIDE))
        wave, suspects = _side_by_side(partial(_examined, run), suspects[:size]), suspects[size:]
        held_seconds = _hold(run, wave, size) if wave else 0
        rest_seconds = min(held_seconds * _REST_PER_HOLD, longest_rest_seconds)
    return rest_seconds


def _rest(run: Run, seconds: float) -> bool:
    """Leave the lock to the routes for as long as they need it. False means that we must stop."""
    ends = time.monotonic() + seconds
    while not run.ctx.runtime.stopping.wait(min(seconds, _GLANCE_SECONDS)):
        if not run.ctx.backlog(*ROUTE_KINDS) or time.monotonic() >= ends:
            return True
    return False


def _orphaned_services(run: Run, least_age_seconds: float) -> list[_Suspect]:
    """Those that the breaker lets go. It judges them all at once, the young ones too."""
    services = garbage.our_services(run.inventory, run.aws, max_age_seconds=0)
    owners = {n: o for n, e in services.items() if (o := garbage.our_service_owner(e, run.aws))}
    with _keeping_on_doubt("every service"):
        # One list of each kind's metadata spares a read of every route.
        held = {o for kind in {o.kind for o in owners.values()} for o in _finalized(run, kind)}
        orphans = {
            name: services[name]
            for name, owner in owners.items()
            if owner not in held and _is_orphaned(run, owner)
        }
        allowed = sorted(breaker.allowed_orphans(run, orphans, services.keys()))
        old = (name for name in allowed if _is_old(orphans[name], least_age_seconds))
        return [_Suspect(SERVICES, owners[name], orphans[name]) for name in old]
    return []


def _finalized(run: Run, kind: str) -> Iterator[Owner]:
    with suppress(KindNotServed):
        for route in map(Object, run.ctx.kube.list_metadata(GATEWAY_API, kind)):
            if finalizer(kind) in route.metadata.get("finalizers", []):
                yield Owner(kind, route.namespace, route.name)


def _is_orphaned(run: Run, owner: Owner) -> bool:
    """Any other failure ends the search, since the breaker needs the whole number."""
    with suppress(KindNotServed):
        return garbage.is_orphaned(owner, run.cluster)
    return False


def _unwanted_groups(run: Run, least_age_seconds: float) -> Iterator[_Suspect]:
    idle = filter(garbage.is_idle, run.inventory.everything(GROUPS, max_age_seconds=0))
    for entry in (entry for entry in idle if _is_old(entry, least_age_seconds)):
        with _keeping_on_doubt(entry["name"]):
            owner = garbage.our_group_owner(entry, run.aws)
            if owner and not _is_wanted(run, owner, entry):
                yield _Suspect(GROUPS, owner, entry)


def _is_old(entry: Json, seconds: float) -> bool:
    return bool(wall_clock() - (entry["createdAt"] or 0) >= seconds)


def _is_wanted(run: Run, owner: Owner, entry: Json) -> bool:
    siblings = own_groups(run.session(owner), max_age_seconds=math.inf)
    return garbage.is_wanted(entry, siblings, owner, run.cluster, run.aws)


def _examined(run: Run, suspect: _Suspect) -> _Suspect | None:
    """Make the reads that the lock would not protect anyway. None clears the suspect for now."""
    with _keeping_on_doubt(suspect.entry["name"]), tolerating(NOT_FOUND):
        entry = suspect.entry | {"tags": read_tags(run.aws, suspect.entry["arn"])}
        owner_of = garbage.our_group_owner if suspect.kind == GROUPS else garbage.our_service_owner
        if owner_of(entry, run.aws) != suspect.owner:
            run.inventory.record(suspect.kind, entry)
            return None
        if suspect.kind == SERVICES:
            return suspect
        found = run.aws.items("ListTargets", targetGroupIdentifier=entry["id"])
        suspect.targets.update((t["id"], t["port"]) for t in found if t["status"] != "DRAINING")
        # While all that is left is draining, there is nothing to take the lock for.
        return suspect if suspect.targets or not found else None
    return None


def _hold(run: Run, wave: Sequence[_Suspect], size: int) -> float:
    """Return the seconds for which routes were held up."""

    def remove(suspect: _Suspect) -> None:
        with _keeping_on_doubt(suspect.entry["name"]):
            (_remove_group if suspect.kind == GROUPS else _remove_service)(hasty, suspect)

    began = time.monotonic()
    try:
        with run.ctx.lock(timeout=_LOCK_WAIT_SECONDS):
            hasty = Run(run.ctx, run.settings, hasty=True)
            _side_by_side(remove, wave)
        # Where AWS allows few calls a second, a large wave runs out of time with nothing done.
        size = max(1, len(wave) // 2) if hasty.is_late else min(size + 1, _SIDE_BY_SIDE)
        run.ctx.store.update({_size_key(run): {"size": str(size)}})
    except LockBusy as busy:
        log.info("%s Garbage is left for the next collection.", busy)
    metrics.gc_hold_seconds.observe(seconds := time.monotonic() - began)
    return seconds


def _size_key(run: Run) -> str:
    return f"{run.prefix}:gc"


def _remove_service(run: Run, suspect: _Suspect) -> None:
    owner, name = suspect.owner, suspect.entry["name"]
    if garbage.is_orphaned(owner, run.cluster):
        with _changing(run, owner), suppress(Pending):
            delete_service(run.session(owner), suspect.entry)
            metrics.gc_deleted.labels("service").inc()
            log.info("Deleted service %s, because %s has gone", name, owner)
            wake_rivals(run, name)


def _remove_group(run: Run, suspect: _Suspect) -> None:
    owner, entry, session = suspect.owner, suspect.entry, run.session(suspect.owner)
    if _is_wanted(run, owner, entry):
        return
    found = read_group(session, entry)
    if found and garbage.is_idle(found):
        with _changing(run, owner):
            send_targets(session, "DeregisterTargets", entry, suspect.targets)
            if delete_group(session, entry):
                metrics.gc_deleted.labels("target_group").inc()
                log.info("Deleted target group %s, which %s does not want", entry["name"], owner)


@contextmanager
def _changing(run: Run, owner: Owner) -> Iterator[None]:
    """The owner may be edited at any moment to want the resource again, so it runs afterwards."""
    run.memories.forget(owner)
    try:
        yield
    finally:
        run.ctx.enqueue(Kind.of(owner.api_version, owner.kind).key(owner.namespace, owner.name))


@contextmanager
def _keeping_on_doubt(name: str) -> Iterator[None]:
    try:
        yield
    except (FleetError, ValidationError) as error:
        metrics.gc_errors.inc()
        log.warning("Garbage collection left %s alone: %s", name, error)


def _side_by_side(function: Callable[[_T], _R | None], items: Sequence[_T]) -> list[_R]:
    """The results, less those that are None."""
    with ThreadPoolExecutor(_SIDE_BY_SIDE, "gc") as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
    return [result for future in futures if (result := future.result()) is not None]
