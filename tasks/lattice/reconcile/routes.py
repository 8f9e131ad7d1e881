"""Reconcile an HTTPRoute, GRPCRoute or TLSRoute.

The finalizer goes on before the first write to AWS, and comes off after the last.
"""

from contextlib import suppress
from functools import partial

from app.api import Condition, Key, LockBusy, NotFound, Object, Pending, Requeue
from tasks.lattice.act.dns import publish_dns
from tasks.lattice.act.route import assigned_annotations
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.teardown import find_own_service, remove_route
from tasks.lattice.aws.listing import SERVICES, named, owned
from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.removals import Attachment, ServiceAction
from tasks.lattice.model import names
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.result import SyncResult
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_backends, read_parents
from tasks.lattice.read.snapshot import SnapshotSource
from tasks.lattice.reconcile.breaker import allow, withdraw_requests
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.converge import converge_route, follow_pods, keep_route
from tasks.lattice.report.routes import (
    annotate,
    report_failure,
    write_programmed,
    write_route_status,
)

_DELETION_POLL_SECONDS = 2
_WAITING_SECONDS = 300


def reconcile_route(found: Object, run: LatticeContext) -> Requeue | None:
    route, result = Route.parse_leniently(found), SyncResult()
    has_snapshot = run.ctx.snapshot(names.GATEWAY_API, "Gateway") is not None
    if has_snapshot:
        run.cluster = ClusterReader(SnapshotSource(run.ctx))
    attachment = _read_attachment(route, run)
    if has_snapshot and _may_take_away(run, attachment):
        return Requeue(0)  # That run reads everything fresh.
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
        result.programmed = report_failure(run.ctx, error)
        write_route_status(run.ctx, attachment, result)
        raise
    is_deployed = attachment.action is ServiceAction.DEPLOY
    released = not (is_deployed or result.service or result.retry_seconds)
    if not (released and route.metadata.deletion_timestamp):
        write_route_status(run.ctx, attachment, result)
    if released and names.finalizer(route.kind) in route.metadata.finalizers:
        withdraw_requests(run)
        publish_dns(run.ctx, None)
        annotate(run.ctx, dict.fromkeys([names.SERVICE_ARN, names.ASSIGNED_DOMAIN]))
        run.ctx.set_finalizer(names.finalizer(route.kind), present=False)
    return None if result.retry_seconds is None else Requeue(result.retry_seconds)


def _may_take_away(run: LatticeContext, attachment: Attachment) -> bool:
    """Whether a route that is new to us has a service already, as one that is restored does."""
    if attachment.action is ServiceAction.DELETE:
        return False  # Without our finalizer, that deletes nothing.
    route = attachment.route
    name = route.metadata.annotations.get(names.NAME_OVERRIDE) or names.service_name(route.owner)
    keys = named(name), owned(run.aws.managed_by, route.owner)
    return any(run.inventory.find(SERVICES, key) for key in keys)


def _read_attachment(route: Route, run: LatticeContext) -> Attachment:
    try:
        return Attachment.of(route, read_parents(route, run.cluster))
    except Exception as error:
        if route.metadata.deletion_timestamp:
            return Attachment(route, [], {})  # A Gateway that cannot be read must not hold this up.
        if names.finalizer(route.kind) in route.metadata.finalizers:
            run.caches.forget(route.owner)
            with run.locked_session(route.owner) as session:
                follow_pods(session, run.cluster, route)
            write_programmed(run.ctx, route, report_failure(run.ctx, error))
        raise


def _serve(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    route = attachment.route

    def converge(session: SyncSession) -> None:
        converge_route(session, attachment, run.cluster, partial(allow, run, route), result)

    run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
    run.with_cache(route.owner, converge)
    if result.contested_name:
        waiters = {_name_waiters_key(run, result.contested_name): {str(run.ctx.key): "waiting"}}
        run.ctx.store.update(waiters, keep_seconds=_WAITING_SECONDS)
    if result.service:
        annotate(run.ctx, assigned_annotations(result.service))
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

    run.with_cache(route.owner, converge)
    with suppress(Refusal):
        result.unresolved = resolve_backends(route, read_backends(route, run.cluster)).problems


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


def enqueue_name_waiters(run: LatticeContext, name: str) -> None:
    """Run the routes that lost a service's name, now that it is free. They also poll."""
    for waiter in run.ctx.store.get(_name_waiters_key(run, name)):
        run.ctx.enqueue(Key.parse(waiter))


def _name_waiters_key(run: LatticeContext, name: str) -> str:
    return f"{run.prefix}:rivals:{name}"
