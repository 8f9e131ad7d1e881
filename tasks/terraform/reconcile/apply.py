"""Make a Workspace's resources match its module, as far as its policies allow."""

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli_workspace import Session
from tasks.terraform.model import conditions, kinds
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.state import Snapshot
from tasks.terraform.reconcile.context import Visit
from tasks.terraform.report.outputs import plain_outputs, publish_connection_secret


def converge(visit: Visit) -> None:
    workspace = visit.subject.first
    allowed = workspace.permissions
    workspace.check_no_create_pending()
    visit.subject.commit({kinds.EXTERNAL_NAME: workspace.external_name})
    session = visit.connect()

    visit.progress.step = "observe"
    session.push_unsaved()
    if allowed.create and allowed.update and _is_new(session):
        # Any plan would lead to an apply, and there is no earlier state to mistake.
        session.adopt(None)
        found, changed = Snapshot(), True
    else:
        found, changed = session.plan()
        session.journal.clear_harmless_leftovers()
        session.adopt(found)
        session.journal.clear_leftovers()
    if not found.populated and not allowed.create:
        raise WorkspaceError(
            "its state is empty, and spec.managementPolicies does not allow Create. Check the "
            "backend and the external name, or allow Create."
        )
    if changed and (allowed.update or not found.populated):
        found, changed = _apply(visit, session, creating=not found.populated), False
    _publish(visit, session, found, up_to_date=not changed)


def _is_new(session: Session) -> bool:
    if session.subject.latest.history.has_run or session.journal.leftovers:
        return False
    return not (session.peek() or Snapshot()).populated


def _apply(visit: Visit, session: Session, *, creating: bool) -> Snapshot:
    visit.progress.step = "create" if creating else "update"
    if creating:
        visit.subject.report(conditions.CREATING)
    extra = visit.subject.first.spec.for_provider.apply_args
    found = session.change(commands.apply(session.prepared.variables, extra))
    reason = "CreatedExternalResource" if creating else "UpdatedExternalResource"
    visit.subject.tell(reason, f"Applied on {visit.replica}.")
    return found


def _publish(visit: Visit, session: Session, found: Snapshot, *, up_to_date: bool) -> None:
    # The Secret goes first, so that whoever waits for Ready finds it.
    publish_connection_secret(visit.subject.first, found.outputs, visit.cluster)
    observed = {"checksum": session.prepared.revision, "outputs": plain_outputs(found.outputs)}
    ready = [conditions.AVAILABLE] if up_to_date else []
    visit.subject.report(*ready, conditions.SYNCED, at_provider=observed)
