"""Collect garbage: target groups that nothing wants, and services whose route has gone.

The scan takes no lock. Each deletion is decided again under the write lock, from fresh reads.
A hold is short: its candidates are handled side by side, and nothing in it waits for AWS.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from time import time as wall_clock
from typing import TypeVar

from pydantic import ValidationError

from app.api import Requeue
from app.core.keys import Kind
from app.fleet.rwlock import LockBusy
from app.kube.errors import KubeError
from tasks.lattice import garbage, metrics
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.aws.listing import GROUPS, SERVICES, read_tags
from tasks.lattice.deploy.groups import delete_group, own_groups, read_group
from tasks.lattice.deploy.session import Pending
from tasks.lattice.deploy.targets import sync_targets
from tasks.lattice.deploy.teardown import delete_service
from tasks.lattice.desired.shapes import Json
from tasks.lattice.names import GATEWAY_API, ROUTE_KINDS, Owner, finalizer
from tasks.lattice.routes import wake_rivals
from tasks.lattice.run import Run

log = logging.getLogger(__name__)

_SIDE_BY_SIDE = 16
_HOLD_SECONDS = 1.0
"""No candidate is begun later than this into a hold."""
_LOCK_WAIT_SECONDS = 5
_RUN_SECONDS = 120
_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class _Candidate:
    owner: Owner
    entry: Json
    remove: Callable[[Run, Owner, Json], None]


def collect(run: Run) -> Requeue:
    interval = run.settings.target_group_gc_interval_seconds
    candidates = [*_orphaned_services(run, interval), *_unwanted_groups(run, interval)]
    ends = time.monotonic() + _RUN_SECONDS
    try:
        while candidates and time.monotonic() < ends:
            candidates = _hold(run, candidates)
    except LockBusy as busy:
        log.info("Garbage is left for the next collection. %s", busy)
    return Requeue(interval)


def _orphaned_services(run: Run, least_age_seconds: float) -> Iterator[_Candidate]:
    entries = _old_enough(run.inventory.everything(SERVICES, 0), least_age_seconds)
    owned = [(o, entry) for entry in entries if (o := garbage.our_service_owner(entry, run.aws))]
    kinds = {owner.kind for owner, _ in owned}
    # One list of each kind's metadata spares a read of every route.
    held = {owner for kind in ROUTE_KINDS if kind in kinds for owner in _finalized(run, kind)}
    for owner, entry in owned:
        with _keeping_on_doubt(entry):
            if owner not in held and garbage.is_orphaned(owner, run.cluster):
                yield _Candidate(owner, entry, _remove_service)


def _finalized(run: Run, kind: str) -> Iterator[Owner]:
    with _keeping_on_doubt({"name": f"the services of {kind}s"}):
        for page in run.ctx.kube.pages(GATEWAY_API, kind, metadata_only=True):
            for meta in (item["metadata"] for item in page["items"]):
                if finalizer(kind) in meta.get("finalizers", []):
                    yield Owner(kind, meta["namespace"], meta["name"])


def _unwanted_groups(run: Run, least_age_seconds: float) -> list[_Candidate]:
    entries = _old_enough(run.inventory.everything(GROUPS, 0), least_age_seconds)
    idle = [entry for entry in entries if garbage.is_idle(entry)]

    def judged(entry: Json) -> _Candidate | None:
        with _keeping_on_doubt(entry):
            owner = garbage.our_group_owner(entry, run.aws)
            if owner and not _is_wanted(run, owner, entry):
                targets = run.aws.items("ListTargets", targetGroupIdentifier=entry["id"])
                states = {target["status"] for target in targets}
                # While all that is left is draining, there is nothing to take the lock for.
                return None if states == {"DRAINING"} else _Candidate(owner, entry, _remove_group)
        return None

    return [candidate for candidate in _side_by_side(judged, idle) if candidate]


def _hold(run: Run, candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Handle as many candidates as one hold has time for, and return the rest."""

    def left_over(candidate: _Candidate) -> _Candidate | None:
        if time.monotonic() - began > _HOLD_SECONDS:
            return candidate
        with _keeping_on_doubt(candidate.entry):
            candidate.remove(fresh, candidate.owner, candidate.entry)
        return None

    with run.ctx.locked("write", wait_seconds=_LOCK_WAIT_SECONDS), metrics.gc_hold_seconds.time():
        began, fresh = time.monotonic(), Run(run.ctx, run.settings, hasty=True)
        return [candidate for candidate in _side_by_side(left_over, candidates) if candidate]


def _remove_service(run: Run, owner: Owner, entry: Json) -> None:
    entry = entry | {"tags": read_tags(run.aws, entry["arn"])}
    if garbage.our_service_owner(entry, run.aws) != owner:
        run.inventory.record(SERVICES, entry)
    elif garbage.is_orphaned(owner, run.cluster):
        with _changing(run, owner), suppress(Pending):
            delete_service(run.session(owner), entry)
            metrics.gc_deleted.labels("service").inc()
            log.info("Deleted service %s, because %s has gone", entry["name"], owner)
            wake_rivals(run, entry["name"])


def _remove_group(run: Run, owner: Owner, entry: Json) -> None:
    session = run.session(owner)
    if _is_wanted(run, owner, entry):
        return
    found = read_group(session, entry)
    if found is None or not garbage.is_idle(found):
        return
    entry = entry | {"tags": read_tags(run.aws, entry["arn"])}
    if garbage.our_group_owner(entry, run.aws) != owner:
        run.inventory.record(GROUPS, entry)
        return
    with _changing(run, owner):
        sync_targets(session, found, ())
        if delete_group(session, entry):
            metrics.gc_deleted.labels("target_group").inc()
            log.info("Deleted target group %s, which %s does not want", entry["name"], owner)


def _is_wanted(run: Run, owner: Owner, entry: Json) -> bool:
    siblings = own_groups(run.session(owner))
    return garbage.is_wanted(entry, siblings, owner, run.cluster, run.aws)


def _old_enough(entries: Sequence[Json], seconds: float) -> list[Json]:
    return [entry for entry in entries if wall_clock() - entry["createdAt"] >= seconds]


@contextmanager
def _changing(run: Run, owner: Owner) -> Iterator[None]:
    """The owner may be edited at any moment to want the resource again, so it runs afterwards."""
    run.memories.forget(owner)
    try:
        yield
    finally:
        run.ctx.enqueue(Kind.of(owner.api_version, owner.kind).key(owner.namespace, owner.name))


@contextmanager
def _keeping_on_doubt(entry: Json) -> Iterator[None]:
    try:
        yield
    except (AwsError, KubeError, ValidationError) as error:
        metrics.gc_errors.inc()
        log.warning("Garbage collection left %s alone: %s", entry["name"], error)


def _side_by_side(function: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    with ThreadPoolExecutor(_SIDE_BY_SIDE, "gc") as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
    return [future.result() for future in futures]
