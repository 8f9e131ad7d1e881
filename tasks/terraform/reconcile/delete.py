"""Delete a Workspace. Every step can be repeated, and none needs a plan to succeed.

The finalizer goes last, and only once the state is known to track nothing.
"""

import re

from tasks.terraform.act.cli import commands
from tasks.terraform.act.cli_workspace import Session
from tasks.terraform.act.state.backend import HOSTED, StateSecret
from tasks.terraform.act.state.claims import StateTaken
from tasks.terraform.engine.client import Cluster, Name
from tasks.terraform.model import conditions
from tasks.terraform.model import records as ledger
from tasks.terraform.model.diagnostics import CommandFailed
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.records import StateRecord
from tasks.terraform.model.state import state_in_secret
from tasks.terraform.reconcile.context import Visit

_NO_SUCH_WORKSPACE = re.compile(r'Workspace "[^"]*" (doesn\'t|does not) exist')


def tear_down(visit: Visit) -> None:
    workspace, history = visit.subject.first, visit.subject.latest.history
    destroying = workspace.permissions.destroy
    if destroying and history.has_run:
        # Until there is a record, Ready may be the only evidence that there is a state.
        if history.record:
            visit.subject.report(conditions.DELETING)
        workspace.check_no_create_pending()
        if session := _connect(visit):
            _destroy(visit, session)
    elif any(verdict.run.unsaved for verdict in visit.journal.leftovers):
        visit.connect().push_unsaved()  # Whoever adopts the orphan must find its latest state.
    elif any(verdict.run.command == commands.INIT for verdict in visit.journal.leftovers):
        try:
            visit.connect()  # This releases a lock that would stop the whole backend's inits.
        except WorkspaceError:
            visit.subject.warn("PossibleStateLock", "Its failed init may have left a state lock.")
    if destroying:
        if visit.journal.leftovers:
            visit.journal.release_lease(visit.site.supplied)
        _remove_empty_state(visit.site.supplied, visit.cluster)
    if record := visit.subject.latest.history.record:
        visit.claims.release(record.address, workspace)
    visit.subject.commit({}, finalizer=False)
    if destroying or not visit.site.workdir.state_files():
        visit.site.workdir.remove()


def _connect(visit: Visit) -> Session | None:
    """Return None if the module is broken, but is known to have nothing to destroy."""
    try:
        return visit.connect()
    except WorkspaceError:
        history = visit.subject.latest.history
        if not history.record or history.expects_state or history.interrupted:
            raise
        return None


def _destroy(visit: Visit, session: Session) -> None:
    visit.progress.step = "delete"
    session.push_unsaved()
    if session.journal.leftovers and (place := session.prepared.backend.own_secret):
        session.journal.release_lease(place)  # Or the read would fail, if there is no state yet.
    found = session.read()
    try:
        session.adopt(found)
    except StateTaken:
        if visit.subject.latest.history.record:
            raise
        return  # It never owned the state, so the resources are not its to destroy.
    visit.subject.report(conditions.DELETING)
    # After a crashed run, an empty state may only be one that its apply has yet to write.
    if found.populated or session.journal.leftovers:
        _run_destroy(visit, session)
        visit.subject.tell("DeletedExternalResource", f"Destroyed on {visit.replica}.")
    _delete_cli_workspace(visit, session)


def _run_destroy(visit: Visit, session: Session) -> None:
    extra = visit.subject.first.spec.for_provider.destroy_args
    command = commands.destroy(session.prepared.variables, extra)
    try:
        session.journal.run(session.prepared.terraform, command, visit.site.clock)
    except CommandFailed as failure:
        if failure.blocked or session.read().resources:
            raise
    # `workspace delete` refuses a state with resources, which spares a launch to read it.
    after = session.peek() if _has_deletable_workspace(session) else session.read()
    if after and (left := after.resources):
        raise WorkspaceError(
            f"the destroy left {len(left)} resources in the state. Check "
            "spec.forProvider.destroyArgs."
        )
    # From here a missing state is our own doing, and no cause to halt.
    emptied = StateRecord(address=session.prepared.backend.address)
    visit.subject.record({ledger.STATE: emptied.annotation()})


def _has_deletable_workspace(session: Session) -> bool:
    """A CLI workspace is deleted from `default`, which a hosted backend lacks."""
    prepared = session.prepared
    return prepared.terraform.workspace != "default" and prepared.backend.type not in HOSTED


def _delete_cli_workspace(visit: Visit, session: Session) -> None:
    terraform = session.prepared.terraform
    if not _has_deletable_workspace(session):
        return
    try:
        session.journal.run(
            terraform, commands.delete_workspace(terraform.workspace), visit.site.clock
        )
    except CommandFailed as failure:
        if not _NO_SUCH_WORKSPACE.search(failure.text):
            session.adopt(session.read())
            raise
    if place := session.prepared.backend.own_secret:
        _remove_empty_state(place, visit.cluster)


def _remove_empty_state(place: StateSecret, cluster: Cluster) -> None:
    """Remove what the CLI left of a `kubernetes` state, if it is unlocked and holds nothing."""
    secret_name = Name("v1", "Secret", place.namespace, place.name)
    lock, secret = cluster.get(place.lock), cluster.get(secret_name)
    if lock and lock["spec"].get("holderIdentity"):
        return
    if secret:
        found = state_in_secret(secret)
        if found is None or found.populated:
            return
        cluster.delete(secret_name, secret)
    if lock:
        cluster.delete(place.lock, lock)
