"""Read the state of the whole fleet, as `status --json` prints it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from app.api.fleet import Fleet
from app.core.approvals import waiting
from app.core.errors import FleetError
from app.core.keys import Kind
from app.fleet.epoch import current_epoch, why_waiting_for
from app.fleet.ownership import read_ownership
from app.fleet.permits import why_refused
from app.fleet.placement import Placement, read_placements
from app.fleet.roster import Replica
from app.fleet.survey import ApiRate, Survey
from app.kube.lease import LEASE, WATCHER_LEASE, looks_held
from app.reports.targets import NO_WATCHER
from app.reports.words import duration

Status = dict[str, Any]

NO_LEADER = "No watcher is leading, so changes go unnoticed. Start `reconfleet watch`."
_THROTTLED_SECONDS = 30
_SLOW_SECONDS, _KUBE_SECONDS = 3, 5
_LEADER_SILENCE_SECONDS = 10


def read_status(fleet: Fleet) -> Status:
    survey, placements = Survey(fleet.store), read_placements(fleet.store)
    replicas = fleet.roster.replicas()
    # Kinds of one name share a row, which shows the lane that has the plain name.
    ordered = sorted(
        placements.values(), key=lambda placement: (placement.name, -len(placement.lane))
    )
    by_name = {placement.name: placement for placement in ordered}
    problems, cluster_error = list(_problems(fleet, placements, replicas)), None
    approvals: list[Status] = []
    slowness = []
    try:
        approvals, seconds = _timed_approvals(fleet)
        if seconds > _SLOW_SECONDS:
            slowness = [f"The Kubernetes API is slow: it took {duration(seconds)} to answer."]
    except FleetError as error:
        cluster_error = str(error)
        problems.append(f"Cannot tell whether anything waits for approval. {error}")
    rates = survey.rates(survey.apis())
    return {
        "problems": problems,
        "warnings": [
            *slowness,
            *_throttling(rates),
            *([] if cluster_error else _other_namespace(fleet)),
        ],
        "cluster_error": cluster_error,
        "approvals": approvals,
        "replicas": [{"name": r.name, "shards": r.shards, "limits": r.limits} for r in replicas],
        "controllers": [
            {
                "name": name,
                "lane": placement.lane,
                "sharded": placement.sharded,
                "depth": survey.depth(name),
                "held": why_refused(fleet.store, placement.permit),
            }
            for name, placement in by_name.items()
        ],
        "running": [
            {
                "key": str(r.key),
                "replica": r.holder,
                "seconds": r.running_seconds,
                "overdue": r.overdue,
            }
            for r in survey.running()
        ],
        "failing": [
            {
                "key": str(r.key),
                "failures": r.failures,
                "error": r.error,
                "retry_seconds": max(0, r.due_in_seconds or 0),
            }
            for r in survey.failing()
        ],
        "stalled": [{"key": str(key), "message": why} for key, why in survey.stalled().items()],
        "lock": asdict(survey.lock()),
        "lock_holders": [
            {"side": holder.side, "key": holder.key and str(holder.key)}
            for holder in survey.lock_holders()
        ],
        "rates": list(map(asdict, rates)),
        "epoch": current_epoch(fleet.store)._asdict(),
    }


def fleet_problems(status: Status) -> list[str]:
    """Return the problems, without the last one if that only says what could not be read."""
    problems: list[str] = status["problems"]
    return problems[:-1] if status["cluster_error"] else problems


def pause_notice(status: Status) -> str | None:
    epoch = status["epoch"]
    seconds = status["controllers"] and not epoch.get("waits_for") and epoch["closed_seconds"]
    return f"Redis lost its data. Work resumes in {duration(seconds)}." if seconds else None


def _timed_approvals(fleet: Fleet) -> tuple[list[Status], float]:
    fleet.kube.with_timeout(_KUBE_SECONDS).resource("v1", "ConfigMap")  # A first call does more.
    began = time.monotonic()
    return read_approvals(fleet), time.monotonic() - began


def read_approvals(fleet: Fleet) -> list[Status]:
    store = fleet.approvals.with_client(fleet.kube.with_timeout(_KUBE_SECONDS))
    now = datetime.now(UTC)
    return [
        {
            "id": approval.id,
            "summary": approval.summary,
            "keys": [str(key) for key in approval.keys],
            "seconds": (now - approval.requests[0].asked_at).total_seconds(),
        }
        for approval in waiting(store.requests())
    ]


def no_leader(fleet: Fleet) -> bool:
    """Say whether no watcher leads. Redis knows, unless the leader cannot reach it."""
    silence = read_ownership(fleet.store).led_seconds_ago
    if silence is not None and silence < _LEADER_SILENCE_SECONDS:
        return False
    try:
        kube = fleet.kube.with_timeout(_KUBE_SECONDS)
        ours = kube.get(*LEASE, fleet.settings.namespace, WATCHER_LEASE)
        leases = [ours] if ours else kube.list(*LEASE, fields=f"metadata.name={WATCHER_LEASE}")
    except FleetError:
        return silence is not None
    return not any(map(looks_held, leases))


def _problems(
    fleet: Fleet, placements: Mapping[Kind, Placement], replicas: Sequence[Replica]
) -> Iterator[str]:
    """What keeps the fleet as a whole from working, each with its remedy."""
    if full := fleet.store.why_full():
        yield full
    if not placements:
        yield NO_WATCHER
    elif no_leader(fleet):
        yield NO_LEADER
    ownership = read_ownership(fleet.store)
    yield from map(ownership.refusal, ownership.refused)
    if others := current_epoch(fleet.store).waits_for:
        yield why_waiting_for(others)
    else:
        yield from _mismatches(placements, replicas)
    permits = sorted({placement.permit for placement in placements.values()})
    yield from filter(None, dict.fromkeys(why_refused(fleet.store, permit) for permit in permits))


def _throttling(rates: Sequence[ApiRate]) -> Iterator[str]:
    for rate in rates:
        ago = rate.throttled_seconds_ago
        if ago is not None and ago < _THROTTLED_SECONDS:
            yield (
                f"The API {rate.api} is throttling the fleet, which has slowed to "
                f"{rate.per_second:.0f} calls a second. More replicas will not help."
            )


def _other_namespace(fleet: Fleet) -> Iterator[str]:
    theirs, ours = read_ownership(fleet.store).namespace, fleet.settings.namespace
    if theirs and theirs != ours:
        yield (
            f"Approvals were looked for in the namespace {ours}, but the fleet keeps them in "
            f"{theirs}. Set POD_NAMESPACE={theirs}."
        )


def _mismatches(placements: Mapping[Kind, Placement], replicas: Sequence[Replica]) -> Iterator[str]:
    """Where the watcher's CONTROLLERS and the workers' do not meet."""
    unserved = [
        k
        for k, placement in placements.items()
        if not any(r.runs(k, placement.lane) for r in replicas)
    ]
    if not replicas:
        yield "No replica is running. Start `reconfleet worker`."
    elif unserved:
        names = ", ".join(sorted(kind.label for kind in unserved))
        yield f"No worker runs {names}. Start a `reconfleet worker` whose CONTROLLERS has each."
    for replica in replicas:
        if unwatched := replica.why_unwatched(placements):
            yield unwatched
        for kind, placement in placements.items():
            lane = placement.lane
            if replica.shards.get(lane) and not (kind in unserved or replica.runs(kind, lane)):
                yield (
                    f"The worker {replica.name} has shards of the lane {lane}, but no controller "
                    f"for {kind.label}, so those keys wait. Add it to that worker's CONTROLLERS."
                )
