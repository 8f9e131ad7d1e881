"""Hold back removals that nobody ordered, once there are too many, until they are approved.

The count of recent removals is a ConfigMap, so neither a restart nor a Redis flush resets it. A
removal that waits goes on waiting when the count falls, until it is approved or no longer wanted.
"""

import json
import random
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from time import time as wall_clock

from app.api import ApprovalRequest, Change, Conflict, Forbidden
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.inventory import USUAL_AGE_SECONDS
from tasks.lattice.decide.removals import (
    WINDOW_SECONDS,
    awaits_restore,
    held,
    too_many,
    unordered,
    was_waiting,
)
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.steps import Step
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.in_use import our_services
from tasks.lattice.reconcile.proposals import Proposal

_BATCH = "Removals that no route ordered"
_ORPHANS = "Services whose routes have gone"
_NO_REQUESTS = "no approval requests"


def is_approved(run: LatticeContext, question: Change) -> bool:
    """Whether exactly this has been asked and approved. An edit since then asks afresh."""
    asked = run.ctx.approval_requests()
    if not any(request.approved and request.summary == question.summary for request in asked):
        return False
    return run.ctx.ask_approval([question])[0].approved


def review(
    run: LatticeContext,
    session: SyncSession,
    route: Route,
    proposal: Proposal,
    question: Change | None,
    is_granted: bool,
) -> tuple[list[Step], str | None]:
    """Return the steps that may be made, and the id under which `question` waits, if it does.

    What follows from a question that was granted needs no second approval.
    """
    steps, removals, changes = proposal.steps, {}, []
    if run.settings.removal_breaker and not is_granted:
        removals = unordered(route, steps, run.settings)
    if removals and not _has_room(run, route, name := proposal.actual.existing.entry["name"]):
        what = f"Disconnect service {name} of {route.owner.label}"
        changes = [Change(f"{what} {loss}", batch=_BATCH) for loss in removals.values()]
    if not (question or changes):
        if not (proposal.reading and proposal.reading.error):  # It may have had a question.
            withdraw_if_asked(run, session, route)
        return steps, None
    session.cache.put(_NO_REQUESTS, False)
    requests = run.ctx.ask_approval([*changes, question] if question else changes)
    if waiting := [request for request in requests[: len(changes)] if not request.approved]:
        id_ = ApprovalRequest.id_of(waiting)
        why = (
            "Too many services are losing a network or a listener without an edit to their "
            f"route, so this one keeps serving and waits for approval {id_}. Undo the cause, or "
            f"run `reconfleet show {id_}`. `reconfleet status` has one id for all that wait."
        )
        steps = held(steps, removals, why)
    is_open = question and not requests[-1].approved
    return steps, ApprovalRequest.id_of(requests[-1:]) if is_open else None


def _has_room(run: LatticeContext, route: Route, service: str) -> bool:
    if was_waiting(route) or any(r.batch == _BATCH for r in run.ctx.approval_requests()):
        return False
    services = our_services(run.inventory, run.aws, USUAL_AGE_SECONDS)
    return _count(run, {service}, services.keys())


def withdraw_if_asked(run: LatticeContext, session: SyncSession, route: Route) -> None:
    # Spare Kubernetes a request if the route is new, or an earlier run left no approval request.
    is_unasked = not route.has_finalizer and _NO_REQUESTS not in session.cache.entries
    if not (is_unasked or session.cache.get(_NO_REQUESTS)):
        withdraw_requests(run)
    session.cache.put(_NO_REQUESTS, True)


def withdraw_requests(run: LatticeContext) -> None:
    with suppress(Forbidden):  # Then none can have been made.
        run.ctx.ask_approval([])


def allowed_orphans(
    run: LatticeContext, orphans: Mapping[str, Json], services: Collection[str]
) -> set[str]:
    """The names of the orphaned services that may be deleted: all new ones, or none of them."""
    if not (orphans and run.settings.removal_breaker):
        withdraw_requests(run)
        with suppress(Forbidden):
            _edit_ledger(run, partial(_with_held, []))
        return set(orphans)
    changes = {
        name: Change(_deletion_summary(entry), batch=_ORPHANS) for name, entry in orphans.items()
    }
    approved = {request.summary for request in run.ctx.approval_requests() if request.approved}
    was_held = _held(_read_ledger(run))
    new = {name for name, entry in orphans.items() if entry["id"] not in was_held}
    new -= {name for name, entry in orphans.items() if names.KEPT in entry["tags"]}
    # Those that wait count too, or a few more could go each time that the window has passed.
    unapproved = {name for name, change in changes.items() if change.summary not in approved}
    too_large = too_many(unapproved, services, run.settings) or awaits_restore(
        orphans.values(), services, run.cluster.created_at()
    )
    free = new if new and not too_large and _count(run, new, services) else set()
    kept = sorted(orphans.keys() - free)
    _edit_ledger(run, partial(_with_held, [orphans[name]["id"] for name in kept]))
    requests = run.ctx.ask_approval([changes[name] for name in kept])
    return free | {name for name, request in zip(kept, requests, strict=True) if request.approved}


def _deletion_summary(service: Json) -> str:
    owner = names.service_owner(service["tags"])
    return (
        f"Delete service {service['name']} ({service['id']}) and lose its domain "
        f"{service['domainName']}, because {owner.label if owner else 'its route'} does not exist "
        "or names no Gateway"
    )


def recent_removals(config_map: Json | None) -> dict[str, float]:
    """When each service was hit, for those that were hit within the window."""
    times = json.loads(((config_map or {}).get("data") or {}).get("recent", "{}"))
    return {name: at for name, at in times.items() if wall_clock() - at < WINDOW_SECONDS}


def _held(config_map: Json | None) -> list[str]:
    """The ids of the orphans that were held back. They stay so if their request is deleted."""
    return str(((config_map or {}).get("data") or {}).get("held", "")).split()


def _with_held(ids: list[str], config_map: Json) -> Json | None:
    return {"data": {"held": " ".join(ids)}} if ids != _held(config_map) else None


def _count(run: LatticeContext, affected: Collection[str], services: Collection[str]) -> bool:
    """Add these services to the recent removals. Return False if that would be too many."""
    fits = True

    def change(config_map: Json) -> Json | None:
        nonlocal fits
        recent = recent_removals(config_map)
        both = dict.fromkeys(affected, wall_clock()) | recent
        fits = both == recent or not too_many(both, services, run.settings)
        return {"data": {"recent": json.dumps(both)}} if fits and both != recent else None

    _edit_ledger(run, change)
    return fits


def _read_ledger(run: LatticeContext) -> Json | None:
    return run.ctx.kube.get("v1", "ConfigMap", run.ctx.runtime.namespace, names.REMOVALS_CONFIG_MAP)


def _edit_ledger(run: LatticeContext, change: Callable[[Json], Json | None]) -> None:
    metadata = {"namespace": run.ctx.runtime.namespace, "name": names.REMOVALS_CONFIG_MAP}
    # Routes can contend for longer than `edit` retries. Each conflict is another run's entry, so
    # this ends by the time that the breaker trips.
    while True:
        with suppress(Conflict):
            if found := _read_ledger(run):
                run.ctx.kube.edit(found, change)
            elif fields := change({}):
                run.ctx.kube.create(
                    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata} | fields
                )
            return
        time.sleep(random.uniform(0, 0.1))
