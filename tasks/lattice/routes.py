"""Reconcile an HTTPRoute, GRPCRoute or TLSRoute.

The finalizer goes on before the first write to AWS, and comes off after the last.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from app.api import Object, Requeue
from app.api.builtin import FleetContext
from app.core.keys import Key
from app.kube.errors import KindNotServed
from tasks.lattice import names
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.converge import Report, converge_route, remove_route
from tasks.lattice.deploy.route import assigned_annotations
from tasks.lattice.deploy.session import Pending, Session
from tasks.lattice.desired.backends import resolve_backends
from tasks.lattice.desired.parents import Parent, our_parents
from tasks.lattice.desired.shapes import Json, Refusal, Verdict
from tasks.lattice.models.gateway import Route
from tasks.lattice.policies.dns import publish_dns
from tasks.lattice.run import Run
from tasks.lattice.status import parent_verdicts, route_parents

_DELETION_POLL_SECONDS = 2
_WAITING_SECONDS = 300


def reconcile_route(found: Object, run: Run) -> Requeue | None:
    route, report = Route.leniently(found), Report()
    parents = _parents(route, run)
    accepted = [parent for parent in parents if parent.verdict.ok]
    serving = bool(accepted) and not route.metadata.deletion_timestamp
    try:
        if serving:
            _serve(run, route, accepted, report)
        else:
            _withdraw(run, route, report)
    except AwsError as error:
        report.programmed = Verdict(False, "Failed", str(error))
        run.ctx.event("FailedDeployModel", str(error), warning=True)
        _write_status(run.ctx, route, parents, report)
        raise
    if parents and not serving:
        with suppress(Refusal):
            report.unresolved = resolve_backends(route, run.cluster).problems
    released = not serving and report.retry_seconds is None
    if not (released and route.metadata.deletion_timestamp):
        _write_status(run.ctx, route, parents, report)
    if released and names.finalizer(route.kind) in route.metadata.finalizers:
        publish_dns(run.ctx, None)
        _annotate(run.ctx, dict.fromkeys([names.SERVICE_ARN, names.ASSIGNED_DOMAIN]))
        run.ctx.set_finalizer(names.finalizer(route.kind), present=False)
    return None if report.retry_seconds is None else Requeue(report.retry_seconds)


def _parents(route: Route, run: Run) -> list[Parent]:
    try:
        return our_parents(route, run.cluster)
    except KindNotServed:
        if route.metadata.deletion_timestamp:
            return []  # The Gateway API is being uninstalled, and must not wait on us.
        raise


def _serve(run: Run, route: Route, accepted: Sequence[Parent], report: Report) -> None:
    def converge(session: Session) -> None:
        converge_route(session, route, accepted, run.cluster, report)

    run.ctx.set_finalizer(names.finalizer(route.kind), present=True)
    with run.ctx.locked("read"):
        run.with_memory(route.owner, converge)
    if report.contested_name:
        waiting = _waiting_for(run, report.contested_name)
        run.redis.sadd(waiting, str(run.ctx.lease.key))
        run.redis.expire(waiting, _WAITING_SECONDS)
    if report.service:
        _annotate(run.ctx, assigned_annotations(report.service))
        publish_dns(run.ctx, report.service)


def _withdraw(run: Run, route: Route, report: Report) -> None:
    """Delete the service of a route that is going, or that no Gateway of ours accepts."""
    if names.finalizer(route.kind) in route.metadata.finalizers:
        run.memories.forget(route.owner)
        try:
            for name in remove_route(run.session(route.owner), route.metadata.annotations):
                wake_rivals(run, name)
        except Pending as pending:
            report.programmed = Verdict(False, "Pending", str(pending))
            report.retry_within(_DELETION_POLL_SECONDS)


def wake_rivals(run: Run, name: str) -> None:
    """Run the routes that lost a service's name, now that it is free. They also poll."""
    for rival in run.redis.smembers(_waiting_for(run, name)):
        run.ctx.enqueue(Key.parse(str(rival)))


def _waiting_for(run: Run, name: str) -> str:
    return f"{run.prefix}:waiting:{name}"


def _annotate(ctx: FleetContext, wanted: Mapping[str, str | None]) -> None:
    def change(found: Object) -> Json | None:
        differing = {k: v for k, v in wanted.items() if found.annotations.get(k) != v}
        return {"metadata": {"annotations": differing}} if differing else None

    ctx.edit(change)


def _write_status(
    ctx: FleetContext, route: Route, parents: Sequence[Parent], report: Report
) -> None:
    verdicts = {parent.ref: parent_verdicts(parent, report) for parent in parents}

    def change(found: Object) -> Json | None:
        old = found.status.get("parents") or []
        new = route_parents(old, verdicts, route.metadata.generation)
        return None if new == old else {"status": {"parents": new}}

    before = ctx.latest.status
    ctx.edit(change, "status")
    if ctx.latest.status != before:
        refusals = [parent.verdict for parent in parents] + [report.refusal, *report.unresolved]
        for verdict in dict.fromkeys(filter(None, refusals)):
            if not verdict.ok:
                ctx.event(verdict.reason, verdict.message, warning=True)
