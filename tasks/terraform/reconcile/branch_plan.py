"""Answer a WorkspacePlan: plan a Workspace at another ref, confined, and apply nothing."""

from datetime import UTC, datetime
from functools import partial

from app.api import Change, Context, FleetError, Object, Requeue
from tasks.terraform.act.approvals import read_rule
from tasks.terraform.cluster import Cluster
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.history import API, PLAN, PlanSpec
from tasks.terraform.model.keys import Json, workspace_key
from tasks.terraform.model.workspace import Workspace
from tasks.terraform.read.sources.address import at_ref
from tasks.terraform.reconcile.preview import preview
from tasks.terraform.worker import LocalWorker

_KEPT_SECONDS = 6 * 3600
"""`reconfleet plan` deletes its request. One is left only if that command was killed."""


class _Unapproved(Exception):
    pass


def answer(request: Object, ctx: Context, worker: LocalWorker) -> Requeue | None:
    """`worker` must trust no namespace."""
    created = datetime.fromisoformat(request.metadata["creationTimestamp"])
    seconds_left = _KEPT_SECONDS - (datetime.now(UTC) - created).total_seconds()
    if seconds_left <= 0:
        ctx.ask_approval([])
        ctx.delete(API, PLAN, request.name)
        return None
    if "plan" not in request.status:
        try:
            plan = _plan(PlanSpec.model_validate(request.spec), ctx, worker)
        except _Unapproved as waiting:
            ctx.set_status(waiting=str(waiting))
        else:
            ctx.set_status(waiting=None, plan=plan)
            ctx.ask_approval([])
    return Requeue(seconds_left)


def _plan(spec: PlanSpec, ctx: Context, worker: LocalWorker) -> Json:
    cluster = Cluster(ctx.kube, ctx.runtime)
    key = workspace_key(ctx.key.namespace, spec.workspace, spec.group)
    try:
        if (found := cluster.get(key)) is None:
            raise WorkspaceError(f"{key.label} does not exist.")
        if spec.ref:
            parameters = found["spec"]["forProvider"]
            parameters["module"] = at_ref(parameters["source"], parameters["module"], spec.ref)
        is_reviewed = bool(spec.ref) and read_rule(cluster, key.namespace).reviews_branches
    except FleetError as error:
        return {"error": str(error)}
    review = partial(_require_review, ctx, key.label, spec.ref) if is_reviewed else lambda _: None
    # With a plugin cache of its own, a branch cannot replace a provider that an apply will run.
    root = worker.settings.xp_tf_dir / ".branches"
    plan = preview(Workspace(found), cluster, worker, root, review)
    # One that was skipped, as when it is paused, must not read as a plan with no changes.
    return plan if plan.keys() & {"changes", "error"} else {"error": " ".join(plan["notes"])}


def _require_review(ctx: Context, label: str, ref: str, commit: str) -> None:
    details = (
        "Its code will run with the team's credentials, which it can use as it likes. Read that "
        "commit first. Nothing is applied."
    )
    summary = f"Plan {label} at {ref}, which is commit {commit}"
    [request] = ctx.ask_approval([Change(summary, details, team=True, second_person=True)])
    if not request.approved:
        id_ = f"{request.id_of([request])} -n {ctx.key.namespace}"
        raise _Unapproved(f"Two people must allow {commit[:12]} to run: reconfleet approve {id_}")
