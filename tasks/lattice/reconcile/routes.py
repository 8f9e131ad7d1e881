"""Reconcile an HTTPRoute, GRPCRoute or TLSRoute.

The finalizer goes on before the first write to AWS, and comes off after the last.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from app.api import (
    Condition,
    Context,
    FleetError,
    Key,
    LockBusy,
    NotFound,
    Object,
    Pending,
    Requeue,
)
from tasks.lattice.act.dns import publish_dns
from tasks.lattice.act.route import assigned_annotations
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.teardown import find_own_service
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.removals import AWAITING_APPROVAL, ServiceAction
from tasks.lattice.model import names
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.reconcile.breaker import allow, withdraw_requests
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.converge import (
    Attachment,
    SyncResult,
    converge_route,
    follow_pods,
    keep_route,
    remove_route,
)
from tasks.lattice.report.status import route_conditions, route_parents, with_programmed

_DELETION_POLL_SECONDS = 2
_WAITING_SECONDS = 300


def reconcile_route(found: Object, run: LatticeContext) -> Requeue | None:
    route, result = Route.parse_leniently(found), SyncResult()
    attachment = _read_attachment(route, run)
    step = {
        ServiceAction.DEPLOY: _serve,
        ServiceAction.KEEP: _keep,
        ServiceAction.DELETE: _withdraw,
    }[attachment.action]
    try:
        step(run, attachment, result)
    except (LockBusy, NotFound):
        raise
    except Exception as error:
        result.programmed = _failure(run.ctx, error)
        _write_status(run.ctx, attachment, result)
        raise
    released = attachment.action is not ServiceAction.DEPLOY and not (
        result.service or result.retry_seconds
    )
    if not (released and route.metadata.deletion_timestamp):
        _write_status(run.ctx, attachment, result)
    if released and names.finalizer(route.kind) in route.metadata.finalizers:
        withdraw_requests(run)
        publish_dns(run.ctx, None)
        _annotate(run.ctx, dict.fromkeys([names.SERVICE_ARN, names.ASSIGNED_DOMAIN]))
        run.ctx.set_finalizer(names.finalizer(route.kind), present=False)
    return None if result.retry_seconds is None else Requeue(result.retry_seconds)


def _read_attachment(route: Route, run: LatticeContext) -> Attachment:
    try:
        return Attachment.read(route, run.cluster)
    except Exception as error:
        if route.metadata.deletion_timestamp:
            return Attachment(route, [], {})  # A Gateway that cannot be read must not hold this up.
        if names.finalizer(route.kind) in route.metadata.finalizers:
            run.caches.forget(route.owner)
            with run.ctx.lock(shared=True):
                follow_pods(run.session(route.owner), run.cluster, route)
            _write_programmed(run.ctx, route, _failure(run.ctx, error))
        raise


def _serve(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    route = attachment.route

    def converge(session: SyncSession) -> None:
        converge_route(session, attachment, run.cluster, partial(allow, run, route), result)

    run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
    with run.ctx.lock(shared=True):
        run.with_cache(route.owner, converge)
    if result.contested_name:
        rivals = {_name_waiters_key(run, result.contested_name): {str(run.ctx.key): "waiting"}}
        run.ctx.store.update(rivals, keep_seconds=_WAITING_SECONDS)
    if result.service:
        _annotate(run.ctx, assigned_annotations(result.service))
        publish_dns(run.ctx, result.service)


def _keep(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    route = attachment.route

    def converge(session: SyncSession) -> None:
        if service := find_own_service(session, route):
            run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
            result.service = service
            keep_route(
                session, attachment, service, run.cluster, partial(allow, run, route), result
            )

    with run.ctx.lock(shared=True):
        run.with_cache(route.owner, converge)
    with suppress(Refusal):
        result.unresolved = resolve_backends(route, run.cluster).problems


def _withdraw(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    """Delete the service of a route that is going, or that has no parentRef of ours left."""
    route = attachment.route
    if names.finalizer(route.kind) in route.metadata.finalizers:
        run.caches.forget(route.owner)
        try:
            for name in remove_route(run.session(route.owner), route.metadata.annotations):
                enqueue_name_waiters(run, name)
        except Pending as pending:
            result.programmed = Condition(PROGRAMMED, False, "Pending", str(pending))
            result.retry_within(_DELETION_POLL_SECONDS)


def _failure(ctx: Context, error: Exception) -> Condition:
    message = str(error) if isinstance(error, FleetError) else f"{type(error).__name__}: {error}"
    ctx.event("FailedDeployModel", message, warning=True)
    return Condition(PROGRAMMED, False, "Failed", message)


def enqueue_name_waiters(run: LatticeContext, name: str) -> None:
    """Run the routes that lost a service's name, now that it is free. They also poll."""
    for rival in run.ctx.store.get(_name_waiters_key(run, name)):
        run.ctx.enqueue(Key.parse(rival))


def _name_waiters_key(run: LatticeContext, name: str) -> str:
    return f"{run.prefix}:rivals:{name}"


def _annotate(ctx: Context, wanted: Mapping[str, str | None]) -> None:
    def change(found: Object) -> Json | None:
        differing = {k: v for k, v in wanted.items() if found.annotations.get(k) != v}
        return {"metadata": {"annotations": differing}} if differing else None

    ctx.edit(change)


def _write_status(ctx: Context, attachment: Attachment, result: SyncResult) -> None:
    route, conditions = attachment.route, route_conditions(attachment, result)
    if attachment.action is ServiceAction.DELETE and not result.programmed.status:
        # Our old entries stay until the service has gone, as the proof that this was ordered.
        _write_programmed(ctx, route, result.programmed)
        return
    before, generation = ctx.latest.status, route.metadata.generation
    _edit_parents(ctx, lambda old: route_parents(old, conditions, generation))
    obstacles = [found.accepted for found in conditions.values() if not found.accepted.status]
    if result.target_problems or result.programmed.reason == AWAITING_APPROVAL:
        obstacles.append(result.progress)
    if obstacles:
        ctx.stall(" ".join(dict.fromkeys(obstacle.message for obstacle in obstacles)))
    if conditions and ctx.latest.status != before:
        problems = [*obstacles, *result.unresolved, *result.warnings]
        for reason, message in dict.fromkeys((p.reason, p.message) for p in problems):
            ctx.event(reason, message, warning=True)


def _write_programmed(ctx: Context, route: Route, condition: Condition) -> None:
    _edit_parents(ctx, lambda old: with_programmed(old, condition, route.metadata.generation))


def _edit_parents(ctx: Context, edited: Callable[[list[Json]], list[Json]]) -> None:
    def change(status: Json) -> Json:
        new = edited(old := status.get("parents") or [])
        return {} if new == old else {"parents": new}

    ctx.edit_status(change)
