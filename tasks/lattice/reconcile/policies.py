"""Run a policy or a ServiceNetwork, and report on it in the same two conditions.

`Accepted` says whether the object can apply, and `Programmed` whether AWS now matches it.
"""

from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime

from app.api import (
    Condition,
    Conflict,
    Context,
    NotFound,
    Object,
    Pending,
    Requeue,
)
from tasks.lattice.act import networks
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.decide.groups import check_probe, policy_problem
from tasks.lattice.decide.targeting import label, ranked, require_first
from tasks.lattice.model import names
from tasks.lattice.model.aws import TargetGroupPolicy
from tasks.lattice.model.base import KubeObject
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import AttachedPolicy, P
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import require_target
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.policy_lifecycle import INHERITED, Lifecycle, Rejected, inherited
from tasks.lattice.report.policies import write_policy_status

_ACCEPTED = Condition(ACCEPTED, True, "Accepted")
_PROGRAMMED = Condition(PROGRAMMED, True, "Programmed")
_NOT_ACCEPTED = Condition(PROGRAMMED, False, "Invalid", "What was applied before is unchanged.")
_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 1, 60


class _KubePolicyWriter:
    def __init__(self, ctx: Context, finalizer: str) -> None:
        self._ctx, self._finalizer = ctx, finalizer

    def add_finalizer(self) -> None:
        self._ctx.set_finalizer(self._finalizer, present=True)

    def record(self, annotations: Mapping[str, str | None], settled: Collection[str]) -> None:
        def change(found: Object) -> Json | None:
            left = ",".join(sorted(inherited(found.annotations).difference(settled)))
            wanted = {**annotations, INHERITED: left or None}
            differing = {k: v for k, v in wanted.items() if found.annotations.get(k) != v}
            return {"metadata": {"annotations": differing}} if differing else None

        self._ctx.edit(change)

    def hand_over(self, successor: AttachedPolicy, id_: str) -> None:
        meta = successor.metadata
        patch = {
            "resourceVersion": meta.resource_version,
            "annotations": {INHERITED: ",".join(sorted(inherited(meta.annotations) | {id_}))},
            "finalizers": list(dict.fromkeys([*meta.finalizers, self._finalizer])),
        }
        where = (names.AWS_API, successor.kind, meta.namespace, meta.name)
        try:
            self._ctx.kube.patch(*where, {"metadata": patch})
        except (Conflict, NotFound):
            raise Pending(f"Handing over to {label(successor)}.") from None


def reconcile_policy(
    handler: PolicyHandler[P], found: Object, run: LatticeContext
) -> Requeue | None:
    policy, writer = (
        handler.model.model_validate(found),
        _KubePolicyWriter(run.ctx, handler.finalizer),
    )
    lifecycle = Lifecycle(handler, policy, _session(found, run), run.cluster, writer)
    return _reported(found, run.ctx, handler.finalizer, lifecycle.converge)


def reconcile_network(found: Object, run: LatticeContext) -> Requeue | None:
    meta, session = KubeObject.model_validate(found).metadata, _session(found, run)

    def converge() -> None:
        if not meta.deletion_timestamp:
            run.ctx.set_finalizer(networks.FINALIZER, present=True)
            network = networks.ensure_network(session, meta)
            run.ctx.set_status(serviceNetworkARN=network["arn"], serviceNetworkID=network["id"])
        elif networks.FINALIZER in meta.finalizers:
            remove_network(session, run.cluster, meta.name)

    return _reported(found, run.ctx, networks.FINALIZER, converge)


def reconcile_group_policy(found: Object, run: LatticeContext) -> None:
    """Write a TargetGroupPolicy's status. The routes and exports that use its target apply it."""
    policy = TargetGroupPolicy.model_validate(found)
    if policy.metadata.deletion_timestamp:
        return
    ref = policy.spec.target_ref
    listed = run.cluster.list(names.AWS_API, policy.kind, found.namespace)
    try:
        if problem := policy_problem(policy.spec):
            raise Refusal("Invalid", problem)
        check_probe(policy.spec, "Invalid")
        require_target(policy, run.cluster)
        rivals = ranked(map(TargetGroupPolicy.model_validate, listed), ref.kind, ref.name)
        require_first(policy, rivals)
        condition = _ACCEPTED
    except Refusal as refusal:
        condition = Condition(ACCEPTED, False, refusal.reason, str(refusal))
    write_policy_status(found, run.ctx, condition)


def _session(found: Object, run: LatticeContext) -> SyncSession:
    return run.session(names.owner_key(found["kind"], found.namespace, found.name))


def _reported(
    found: Object, ctx: Context, finalizer: str, converge: Callable[[], None]
) -> Requeue | None:
    def report(accepted: Condition, programmed: Condition) -> None:
        write_policy_status(found, ctx, accepted, programmed)

    try:
        converge()
    except Refusal as refusal:
        report(Condition(ACCEPTED, False, refusal.reason, str(refusal)), _NOT_ACCEPTED)
        # The cause may lie in AWS, where no Kubernetes event announces its end.
        may_pass = isinstance(refusal, Rejected) or refusal.reason == "Conflicted"
        return Requeue(_MOST_POLL_SECONDS) if may_pass else None
    except Pending as pending:
        report(_ACCEPTED, Condition(PROGRAMMED, False, "Pending", str(pending)))
        return Requeue(_poll_seconds(ctx.latest))
    except AwsError as error:
        report(_ACCEPTED, Condition(PROGRAMMED, False, "Failed", str(error)))
        ctx.event("FailedReconcile", str(error), warning=True)
        raise
    if "deletionTimestamp" in found.metadata:
        ctx.set_finalizer(finalizer, present=False)
    else:
        report(_ACCEPTED, _PROGRAMMED)
    return None


def _poll_seconds(found: Object) -> float:
    """Return how soon to look again: later, the longer the object has waited."""
    programmed = next(c for c in found.status["conditions"] if c["type"] == "Programmed")
    since = max(programmed["lastTransitionTime"], found.metadata.get("deletionTimestamp", ""))
    waited = datetime.now(UTC) - datetime.fromisoformat(since)
    return min(max(waited.total_seconds() / 5, _LEAST_POLL_SECONDS), _MOST_POLL_SECONDS)


def remove_network(session: SyncSession, cluster: ClusterReader, name: str) -> None:
    """Delete a ServiceNetwork's network if it is ours. Raises Pending while it is in use."""
    if (found := networks.find_own_network(session, name)) is None:
        return
    for gateway in cluster.list(names.GATEWAY_API, "Gateway"):
        meta = gateway["metadata"]
        means_it = session.settings.network_of(meta["name"]) in (name, found["id"])
        if means_it and cluster.our_class(gateway["spec"]["gatewayClassName"]):
            raise Pending(f"Gateway {meta['namespace']}/{meta['name']} uses it. Delete that first.")
    networks.delete_network(session, name, found)
