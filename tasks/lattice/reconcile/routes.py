"""Reconcile an HTTPRoute, GRPCRoute or TLSRoute.

The finalizer goes on before the first write to AWS, and comes off after the last.
"""

from app.api import Condition, Key, LockBusy, NotFound, Object, Pending, Requeue
from tasks.lattice.act.dns import keep_dns, publish_dns
from tasks.lattice.act.teardown import has_gone, mark_kept, own_services, start_deletion
from tasks.lattice.aws.listing import GROUPS, NETWORKS, SERVICES, named, owned
from tasks.lattice.decide.removals import Attachment, ServiceAction, was_restored
from tasks.lattice.model import names
from tasks.lattice.model.conditions import PROGRAMMED
from tasks.lattice.model.gateway import Route
from tasks.lattice.model.result import SyncResult
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_parents
from tasks.lattice.read.snapshot import SnapshotSource
from tasks.lattice.reconcile.breaker import withdraw_requests
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.converge import converge_route
from tasks.lattice.reconcile.renames import waiting_successor
from tasks.lattice.reconcile.serving import follow_pods
from tasks.lattice.report.routes import (
    annotate,
    report_failure,
    write_programmed,
    write_route_status,
)

_POLL_SECONDS = 2
_WAITING_SECONDS = 300


def reconcile_route(found: Object, run: LatticeContext) -> Requeue | None:
    route, result = Route.parse_leniently(found), SyncResult()
    has_snapshot = run.ctx.snapshot(names.GATEWAY_API, "Gateway") is not None
    if has_snapshot:
        run.cluster = ClusterReader(SnapshotSource(run.ctx))
    attachment = _read_attachment(route, run)
    if attachment.action is not ServiceAction.DELETE:
        run.inventory.expect(_lookups(run, route))
        if has_snapshot and _may_take_away(run, route):
            return Requeue(0)  # That run reads everything fresh.
    step = _withdraw if attachment.action is ServiceAction.DELETE else _serve
    try:
        step(run, attachment, result)
    except (LockBusy, NotFound):
        raise
    except Pending as pending:
        result.programmed = Condition(PROGRAMMED, False, "Pending", str(pending))
        result.retry_within(_POLL_SECONDS)
    except Exception as error:
        result.programmed = report_failure(run.ctx, error)
        write_route_status(run.ctx, _as_judged(run, attachment, result), result)
        raise
    attachment = _as_judged(run, attachment, result)
    is_deployed = attachment.action is ServiceAction.DEPLOY
    released = not (is_deployed or result.service or result.retry_seconds)
    if not (released and route.metadata.deletion_timestamp):
        write_route_status(run.ctx, attachment, result)
    if released and route.has_finalizer:
        withdraw_requests(run)
        publish_dns(run.ctx, None)
        annotate(run.ctx, dict.fromkeys(names.WRITTEN_ON_ROUTES))
        run.ctx.set_finalizer(names.finalizer(route.kind), present=False)
    return None if result.retry_seconds is None else Requeue(result.retry_seconds)


def _as_judged(run: LatticeContext, attachment: Attachment, result: SyncResult) -> Attachment:
    if not result.is_legacy:
        return attachment
    return Attachment.of(attachment.route, read_parents(attachment.route, run.cluster), legacy=True)


def _service_keys(run: LatticeContext, route: Route) -> list[str]:
    name = names.asked_name(route.owner, route.metadata.annotations)
    return [named(name), owned(run.aws.managed_by, route.owner)]


def _lookups(run: LatticeContext, route: Route) -> list[tuple[str, str]]:
    """What most runs that have no cache look up in the inventory."""
    return [
        *((SERVICES, key) for key in _service_keys(run, route)),
        (GROUPS, owned(run.settings.cluster_name, route.owner)),
        *((NETWORKS, named(run.settings.network_of(ref.name))) for ref in route.gateway_refs),
    ]


def _may_take_away(run: LatticeContext, route: Route) -> bool:
    """Whether a route that is new to us has a service, as a restored or renamed one does."""
    is_renamed = names.RENAMED_FROM in route.metadata.annotations
    return is_renamed or any(run.inventory.find(SERVICES, key) for key in _service_keys(run, route))


def _read_attachment(route: Route, run: LatticeContext) -> Attachment:
    try:
        return Attachment.of(route, read_parents(route, run.cluster))
    except Exception as error:
        if route.metadata.deletion_timestamp:
            return Attachment(route, [], {})  # A Gateway that cannot be read must not hold this up.
        if route.has_finalizer:
            run.caches.forget(route.owner)
            with run.locked_session(route.owner) as session:
                follow_pods(session, run.cluster, route)
            write_programmed(run.ctx, route, report_failure(run.ctx, error))
        raise


def _serve(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    route = attachment.route
    # A route that no Gateway accepts gets the finalizer only if it turns out to have a service.
    if attachment.action is ServiceAction.DEPLOY:
        run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
    run.with_cache(route.owner, lambda session: converge_route(run, session, route, result))
    if result.contested_name:
        waiters = {_name_waiters_key(run, result.contested_name): {str(run.ctx.key): "waiting"}}
        run.ctx.store.update(waiters, keep_seconds=_WAITING_SECONDS)
    if result.renamed_from:
        run.ctx.enqueue(result.renamed_from, verify=True)
    is_deployed = _as_judged(run, attachment, result).action is ServiceAction.DEPLOY
    if is_deployed and (service := result.service):
        agreed = service["id"] if result.has_agreed else None
        values = service["arn"], service["domainName"] or "", agreed
        annotate(run.ctx, dict(zip(names.WRITTEN_ON_ROUTES, values, strict=True)))
        publish_dns(run.ctx, service if result.has_hostname else None)


def _withdraw(run: LatticeContext, attachment: Attachment, result: SyncResult) -> None:
    """Delete the service of a route that is going, or that has no parentRef of ours left.

    Target groups are left to garbage collection. Raises Pending until the service has gone.
    """
    route = attachment.route
    if not route.has_finalizer:
        return
    run.caches.forget(route.owner)
    session = run.session(route.owner)
    name = names.asked_name(route.owner, route.metadata.annotations)
    freed = {name, *(e["name"] for e in run.inventory.find(SERVICES, _service_keys(run, route)[1]))}
    for entry in own_services(session, name):
        if entry["status"] != "DELETE_IN_PROGRESS":
            if why := _why_keep(run, route):
                mark_kept(session, entry, why)
                keep_dns(run.ctx)
                message = (
                    f"Service {entry['name']} is kept, because {why}. Create the route again to "
                    "take it back, or approve its deletion when garbage collection asks."
                )
                run.ctx.event("ServiceKept", message, warning=True)
                continue
            if successor := waiting_successor(session, route, run.cluster):
                with run.locked_session(route.owner) as locked:
                    follow_pods(locked, run.cluster, route)
                raise Pending(
                    f"Waiting for {successor.label} to take over service {entry['name']}."
                )
        start_deletion(session, entry)
        if not has_gone(session, entry):
            raise Pending(f"Service {entry['name']} is being deleted.")
    for name in sorted(freed):
        enqueue_name_waiters(run, name)


def _why_keep(run: LatticeContext, route: Route) -> str | None:
    """Say why the route's deletion is no order to delete its service, if it is none."""
    if not route.metadata.deletion_timestamp:
        return None
    if run.ctx.kube.is_uninstalled(names.GATEWAY_API, route.kind):
        return "the CRD of its route was deleted"
    return "its route was deleted as soon as it was restored" if was_restored(route) else None


def enqueue_name_waiters(run: LatticeContext, name: str) -> None:
    """Run the routes that lost a service's name, now that it is free. They also poll."""
    for waiter in run.ctx.store.get(_name_waiters_key(run, name)):
        run.ctx.enqueue(Key.parse(waiter))


def _name_waiters_key(run: LatticeContext, name: str) -> str:
    return f"{run.prefix}:rivals:{name}"
