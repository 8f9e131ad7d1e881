"""Hold a plan back until it is approved.

No plan is stored. Every pass makes its own, and carries it out only if its fingerprint is the one
that was approved. So any replica can, and a Workspace that waits holds nothing.
"""

from tasks.terraform.act.cli_workspace import CliWorkspace, Plan
from tasks.terraform.decide import approval
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.cli_output import plan_summary
from tasks.terraform.model.errors import Waiting, WorkspaceError
from tasks.terraform.reconcile.context import WorkspaceContext


def require_approval(ctx: WorkspaceContext, target: CliWorkspace, plan: Plan) -> None:
    """Raise `Waiting` unless the plan that was just saved may be carried out."""
    if not target.saves_plans:
        raise WorkspaceError(
            f"approval needs a saved plan, which the {target.prepared.backend.type} backend may "
            f"not give. Set the annotation {kinds.APPROVAL}=never, and approve runs there."
        )
    content, redact = target.read_plan(), ctx.cli.redactor
    if not approval.needs_approval(ctx.approvals.mode, content):
        ctx.approvals.withdraw()
        return
    workspace, key = ctx.annotations.tracked.latest, ctx.approvals.fingerprint_key()
    fingerprint = approval.fingerprint(workspace, plan.state, content, key)
    id_ = ctx.approvals.ask(approval.as_change(workspace, content, fingerprint, redact))
    if id_ is not None:
        message = (
            f"Its plan waits for approval: {approval.counts(content)}. Read it with `reconfleet "
            f"show {id_}`. Then run `reconfleet approve {id_}`, or set the annotation "
            f"{kinds.APPROVE}={id_}"
        )
        raise Waiting(
            conditions.waiting("AwaitingApproval", message + "."),
            conditions.out_of_date("AwaitingApproval", redact(plan_summary(plan.printed))),
        )
