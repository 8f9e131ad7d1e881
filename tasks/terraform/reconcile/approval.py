"""Hold a plan back until it is approved.

No plan is stored. Every run makes its own, and carries it out only if its fingerprint is the one
that was approved. So any replica can, and a Workspace that waits holds nothing.
"""

from tasks.terraform.act.approvals import Approvals
from tasks.terraform.act.cli_workspace import CliWorkspace, Plan
from tasks.terraform.decide import approval
from tasks.terraform.decide.policy import unasked_deletion
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.cli_output import plan_summary
from tasks.terraform.model.conditions import AWAITING_APPROVAL
from tasks.terraform.model.errors import Halted, Waiting, WorkspaceError
from tasks.terraform.model.plan import PlanContent


def require_approval(
    target: CliWorkspace, approvals: Approvals, plan: Plan, content: PlanContent
) -> None:
    """Raise `Waiting` unless the plan that was just made may be carried out."""
    run, redact = target.run, target.run.redactor
    doubt = unasked_deletion(run.workspace, plan.state, content)
    if not target.saves_plans and (approvals.enabled or doubt):
        lack = f"approval needs a saved plan, which the {target.backend.type} backend may not give."
        if doubt:
            raise Halted(f"halted: {doubt} Change the spec, since {lack}")
        raise WorkspaceError(
            f"{lack} Set the annotation {kinds.APPROVAL}=never, and approve runs there."
        )
    if not (doubt or approval.needs_approval(approvals.mode, content)):
        approvals.withdraw()
        return
    workspace, key = run.writer.latest, approvals.fingerprint_key()
    source = approval.what_will_run(workspace, target.module.inputs, target.code)
    fingerprint = approval.fingerprint(workspace, plan.state, content, source, key)
    how = approvals.ask(approval.as_change(workspace, content, fingerprint, redact))
    if how is None:
        run.status.update(conditions.APPROVED)
        return
    message = f"Its plan waits for approval: {approval.counts(content)}. {doubt} {how}"
    raise Waiting(
        conditions.waiting(AWAITING_APPROVAL, " ".join(message.split())),
        conditions.out_of_date(AWAITING_APPROVAL, redact(plan_summary(plan.printed))),
    )
