"""Run a policy or a ServiceNetwork, and report on it in the same two conditions.

`Accepted` says whether the object can apply, and `Programmed` whether AWS now matches it.
"""

from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial

from app.api import Condition, Conflict, Context, NotFound, Object, Pending, Requeue
from tasks.lattice.act import networks
from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import PolicyHandler
from tasks.lattice.aws.errors import AwsError
from tasks.lattice.decide.groups import check_probe, policy_problem
from tasks.lattice.decide.targeting import label, ranked, require_first
from tasks.lattice.model import names
from tasks.lattice.model.annotations import unknown
from tasks.lattice.model.aws import TargetGroupPolicy
from tasks.lattice.model.base import KubeObject
from tasks.lattice.model.conditions import ACCEPTED, PROGRAMMED
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import AttachedPolicy, P
from tasks.lattice.read.policies import require_target
from tasks.lattice.reconcile.context import LatticeContext
from tasks.lattice.reconcile.networks import default_network_diff, network_diff
from tasks.lattice.reconcile.policy_lifecycle import INHERITED, MOVED_AT, Diff, Lifecycle, inherited
from tasks.lattice.report.policies import report_drift, write_policy_status

_PROGRAMMED = Condition(PROGRAMMED, True, "Programmed")
_NOT_ACCEPTED = Condition(PROGRAMMED, False, "Invalid", "What was applied before is unchanged.")
_LEAST_POLL_SECONDS, _MOST_POLL_SECONDS = 1, 60
_MOST_ROUNDS = 3  # A VPC leaves one network, joins another, and is found to be in it.


class _Rejected(Refusal):
    """AWS found the object invalid. It may relent, once a role or a bucket exists."""


def reconcile_policy(
    handler: PolicyHandler[P], found: Object, run: LatticeContext
) -> Requeue | None:
    ctx, account = run.ctx, Account(run.aws, run.inventory)
    lifecycle = Lifecycle(handler, handler.model.model_validate(found), account, run.cluster)

    def work_out() -> Diff:
        diff = lifecycle.diff()
        if "deletionTimestamp" not in found.metadata:
            ctx.set_finalizer(handler.finalizer, present=True)
        return diff

    def converge() -> None:
        diff = _converge(ctx, account, work_out)
        for id_, heir in diff.heirs.items():
            _hand_over(ctx, heir, id_, handler.finalizer)
        if diff.record:
            ctx.edit(partial(_recording, diff, inherited(found.annotations)))
        if diff.delayed:
            raise Pending(diff.wait)

    known = *handler.annotations, *handler.reads, INHERITED, MOVED_AT
    return _reported(found, ctx, handler.finalizer, known, converge)


def reconcile_network(found: Object, run: LatticeContext) -> Requeue | None:
    meta, account = KubeObject.model_validate(found).metadata, Account(run.aws, run.inventory)

    def converge() -> None:
        if not meta.deletion_timestamp:
            run.ctx.set_finalizer(networks.FINALIZER, present=True)
        _converge(run.ctx, account, partial(network_diff, account, run.cluster, meta))
        if not meta.deletion_timestamp and (network := networks.local_network(account, meta.name)):
            run.ctx.set_status(serviceNetworkARN=network["arn"], serviceNetworkID=network["id"])

    return _reported(found, run.ctx, networks.FINALIZER, [names.USER_TAGS], converge)


def ensure_default_network(run: LatticeContext) -> None:
    account = Account(run.aws, run.inventory)
    _converge(run.ctx, account, partial(default_network_diff, account, run.cluster))


def _converge(ctx: Context, account: Account, work_out: Callable[[], Diff]) -> Diff:
    """Make the writes and look again, until a diff has none. Return that diff."""
    for _ in range(_MOST_ROUNDS):
        if not (diff := work_out()).writes:
            for message in diff.kept:
                ctx.event("LeftAsItIs", message, warning=True)
            return diff
        try:
            account.apply(diff.writes)
        except AwsError as error:
            if error.code == "ValidationException":
                raise _Rejected("Invalid", str(error)) from None
            raise
        report_drift(ctx, diff.writes)
        if diff.failure:
            raise diff.failure
    raise Pending(f"AWS does not show the change to the {diff.writes[0].what} yet.")


def _hand_over(ctx: Context, heir: AttachedPolicy, id_: str, finalizer: str) -> None:
    """Give another policy the finalizer and an inherited id, unless it has changed."""
    meta = heir.metadata
    patch = {
        "resourceVersion": meta.resource_version,
        "annotations": {INHERITED: ",".join(sorted(inherited(meta.annotations) | {id_}))},
        "finalizers": list(dict.fromkeys([*meta.finalizers, finalizer])),
    }
    try:
        ctx.kube.patch(names.AWS_API, heir.kind, meta.namespace, meta.name, {"metadata": patch})
    except (Conflict, NotFound):
        raise Pending(f"Handing over to {label(heir)}.") from None


def _recording(diff: Diff, settled: set[str], found: Object) -> Json | None:
    """What another policy has handed over since this run began stays in the annotation."""
    owed = (inherited(found.annotations) - settled) | {resource.id for resource in diff.delayed}
    wanted = diff.record | {INHERITED: ",".join(sorted(owed)) or None}
    differing = {key: value for key, value in wanted.items() if found.annotations.get(key) != value}
    return {"metadata": {"annotations": differing}} if differing else None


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
        condition = _accepted(found, ())
    except Refusal as refusal:
        condition = Condition(ACCEPTED, False, refusal.reason, str(refusal))
    write_policy_status(found, run.ctx, condition)


def _accepted(found: Object, annotations: Collection[str]) -> Condition:
    misspelt = unknown(found.annotations, annotations, f"this {found['kind']}")
    return Condition(ACCEPTED, True, "Accepted", misspelt)


def _reported(
    found: Object,
    ctx: Context,
    finalizer: str,
    annotations: Collection[str],
    converge: Callable[[], None],
) -> Requeue | None:
    report, accepted = partial(write_policy_status, found, ctx), _accepted(found, annotations)
    is_deleted = "deletionTimestamp" in found.metadata
    try:
        # An object that goes with its CRD orders nothing.
        if not (is_deleted and ctx.kube.is_uninstalled(found["apiVersion"], found["kind"])):
            converge()
    except Refusal as refusal:
        report(Condition(ACCEPTED, False, refusal.reason, str(refusal)), _NOT_ACCEPTED)
        # The cause may lie in AWS, where no Kubernetes event announces its end.
        may_pass = isinstance(refusal, _Rejected) or refusal.reason == "Conflicted"
        return Requeue(_MOST_POLL_SECONDS) if may_pass else None
    except Pending as pending:
        report(accepted, Condition(PROGRAMMED, False, "Pending", str(pending)))
        return Requeue(_poll_seconds(ctx.latest))
    except AwsError as error:
        report(accepted, Condition(PROGRAMMED, False, "Failed", str(error)))
        ctx.event("FailedReconcile", str(error), warning=True)
        raise
    if is_deleted:
        ctx.set_finalizer(finalizer, present=False)
    else:
        report(accepted, _PROGRAMMED)
    return None


def _poll_seconds(found: Object) -> float:
    """Return how soon to look again: later, the longer the object has waited."""
    programmed = next(c for c in found.status["conditions"] if c["type"] == "Programmed")
    since = max(programmed["lastTransitionTime"], found.metadata.get("deletionTimestamp", ""))
    waited = datetime.now(UTC) - datetime.fromisoformat(since)
    return min(max(waited.total_seconds() / 5, _LEAST_POLL_SECONDS), _MOST_POLL_SECONDS)
