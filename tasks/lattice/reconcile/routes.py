"""Reconcile an HTTPRoute, GRPCRoute or TLSRoute.

The finalizer goes on before the first write to AWS, and comes off after the last.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from app.api import Context, FleetError, Key, LockBusy, NotFound, Object, Requeue
from tasks.lattice.act.dns import publish_dns
from tasks.lattice.act.route import assigned_annotations
from tasks.lattice.act.session import Pending, Session
from tasks.lattice.act.teardown import find_own_service
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.removals import AWAITING_APPROVAL, Fate
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal, Verdict
from tasks.lattice.model.gateway import Route
from tasks.lattice.reconcile.breaker import allow, withdraw_requests
from tasks.lattice.reconcile.context import Run
from tasks.lattice.reconcile.converge import (
    Attachment,
    Report,
    converge_route,
    follow_pods,
    keep_route,
    remove_route,
)
from tasks.lattice.report.status import route_parents, route_verdicts, with_programmed

_DELETION_POLL_SECONDS = 2
_WAITING_SECONDS = 300


def reconcile_route(found: Object, run: Run) -> Requeue | None:
    route, report = Route.leniently(found), Report()
    attachment = _read_attachment(route, run)
    step = {Fate.DEPLOY: _serve, Fate.KEEP: _keep, Fate.DELETE: _withdraw}[attachment.fate]
    try:
        step(run, attachment, report)
    except (LockBusy, NotFound):
        raise
    except Exception as error:
        report.programmed = _failure(run.ctx, error)
        _write_status(run.ctx, attachment, report)
        raise
    released = attachment.fate is not Fate.DEPLOY and not (report.service or report.retry_seconds)
    if not (released and route.metadata.deletion_timestamp):
        _write_status(run.ctx, attachment, report)
    if released and names.finalizer(route.kind) in route.metadata.finalizers:
        withdraw_requests(run)
        publish_dns(run.ctx, None)
        _annotate(run.ctx, dict.fromkeys([names.SERVICE_ARN, names.ASSIGNED_DOMAIN]))
        run.ctx.set_finalizer(names.finalizer(route.kind), present=False)
    return None if report.retry_seconds is None else Requeue(report.retry_seconds)


def _read_attachment(route: Route, run: Run) -> Attachment:
    try:
        return Attachment.read(route, run.cluster)
    except Exception as error:
        if route.metadata.deletion_timestamp:
            return Attachment(route, [], {})  # A Gateway that cannot be read must not hold this up.
        if names.finalizer(route.kind) in route.metadata.finalizers:
            run.memories.forget(route.owner)
            with run.ctx.lock(shared=True):
                follow_pods(run.session(route.owner), run.cluster, route)
            _write_programmed(run.ctx, route, _failure(run.ctx, error))
        raise


def _serve(run: Run, attachment: Attachment, report: Report) -> None:
    route = attachment.route

    def converge(session: Session) -> None:
        converge_route(session, attachment, run.cluster, partial(allow, run, route), report)

    run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
    with run.ctx.lock(shared=True):
        run.with_memory(route.owner, converge)
    if report.contested_name:
        rivals = {_rivals_for(run, report.contested_name): {str(run.ctx.key): "waiting"}}
        run.ctx.store.update(rivals, keep_seconds=_WAITING_SECONDS)
    if report.service:
        _annotate(run.ctx, assigned_annotations(report.service))
        publish_dns(run.ctx, report.service)


def _keep(run: Run, attachment: Attachment, report: Report) -> None:
    route = attachment.route

    def converge(session: Session) -> None:
        if service := find_own_service(session, route):
            run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
            report.service = service
            keep_route(
                session, attachment, service, run.cluster, partial(allow, run, route), report
            )

    with run.ctx.lock(shared=True):
        run.with_memory(route.owner, converge)
    with suppress(Refusal):
        report.unresolved = resolve_backends(route, run.cluster).problems


def _withdraw(run: Run, attachment: Attachment, report: Report) -> None:
    """Delete the service of a route that is going, or that has no parentRef of ours left."""
    route = attachment.route
    if names.finalizer(route.kind) in route.metadata.finalizers:
        run.memories.forget(route.owner)
        try:
            for name in remove_route(run.session(route.owner), route.metadata.annotations):
                wake_rivals(run, name)
        except Pending as pending:
            report.programmed = Verdict(False, "Pending", str(pending))
            report.retry_within(_DELETION_POLL_SECONDS)


def _failure(ctx: Context, error: Exception) -> Verdict:
    message = str(error) if isinstance(error, FleetError) else f"{type(error).__name__}: {error}"
    ctx.event("FailedDeployModel", message, warning=True)
    return Verdict(False, "Failed", message)


def wake_rivals(run: Run, name: str) -> None:
    """Run the routes that lost a service's name, now that it is free. They also poll."""
    for rival in run.ctx.store.get(_rivals_for(run, name)):
        run.ctx.enqueue(Key.parse(rival))


def _rivals_for(run: Run, name: str) -> str:
    return f"{run.prefix}:rivals:{name}"


def _annotate(ctx: Context, wanted: Mapping[str, str | None]) -> None:
    def change(found: Object) -> Json | None:
        differing = {k: v for k, v in wanted.items() if found.annotations.get(k) != v}
        return {"metadata": {"annotations": differing}} if differing else None

    ctx.edit(change)


def _write_status(ctx: Context, attachment: Attachment, report: Report) -> None:
    route, verdicts = attachment.route, route_verdicts(attachment, report)
    if attachment.fate is Fate.DELETE and not report.programmed.ok:
        # Our old entries stay until the service has gone, as the proof that this was ordered.
        _write_programmed(ctx, route, report.programmed)
        return
    before, generation = ctx.latest.status, route.metadata.generation
    _edit_parents(ctx, lambda old: route_parents(old, verdicts, generation))
    obstacles = [found["Accepted"] for found in verdicts.values() if not found["Accepted"].ok]
    if report.target_problems or report.programmed.reason == AWAITING_APPROVAL:
        obstacles.append(report.progress)
    if obstacles:
        ctx.stall(" ".join(dict.fromkeys(obstacle.message for obstacle in obstacles)))
    if verdicts and ctx.latest.status != before:
        for verdict in dict.fromkeys([*obstacles, *report.unresolved, *report.warnings]):
            ctx.event(verdict.reason, verdict.message, warning=True)


def _write_programmed(ctx: Context, route: Route, verdict: Verdict) -> None:
    _edit_parents(ctx, lambda old: with_programmed(old, verdict, route.metadata.generation))


def _edit_parents(ctx: Context, edited: Callable[[list[Json]], list[Json]]) -> None:
    def change(status: Json) -> Json:
        new = edited(old := status.get("parents") or [])
        return {} if new == old else {"parents": new}

    ctx.edit_status(change)
