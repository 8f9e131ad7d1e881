"""Bring a state to the Workspace's backend: one that could not be saved, or one from elsewhere.

The second happens only when `reconfleet.io/copy-state` names its lineage. The original stays.
"""

from collections.abc import Iterator
from contextlib import suppress

from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.run import WorkspaceRun
from tasks.terraform.act.state import previous
from tasks.terraform.act.state.backend import StateSecret, supplied_secret
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.decide import continuity
from tasks.terraform.decide.continuity import Recovery
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.keys import workspace_named
from tasks.terraform.model.records import COPY_STATE, CommandRecord
from tasks.terraform.model.state import TerraformState, parse_state


def check_stored(target: CliWorkspace) -> TerraformState | None:
    """Return the state if it can be read with no launch, having copied it here and checked it.

    The CLI creates a state that it finds missing, which would stand in the way of its backup.
    """
    found = target.peek()
    if found and copy_if_moved(target, found):
        found = target.read()
    if found:
        target.check(found)
    return found


def copy_if_moved(target: CliWorkspace, found: TerraformState) -> bool:
    """Copy the Workspace's state from its previous backend, if asked. Return whether it did."""
    run, lineage = target.run, _asked(target.run)
    record = run.history.record
    if record is None or not continuity.wants_copy(run.history, found, lineage):
        return False
    store = previous.find_in_cluster(run, record.address)
    document = store.document if store else previous.pull_remembered(run, target.module)
    if document is None:
        raise Halted(
            "halted: the settings of its previous backend are not on record. Restore them for one "
            "run and change them again, or `state push` the state yourself."
        )
    _copy(target, document, lineage, record.serial, store)
    return True


def adopt_orphan(target: CliWorkspace) -> None:
    """Before a first apply on the supplied backend, halt if a namesake's state has no owner.

    Any other backend would give both Workspaces one state. Here its name depends on the object's.
    """
    run, asked, orphans = target.run, _asked(target.run), dict[str, str]()
    namespace = run.workspace.key.namespace
    for store, state in sorted(_namesakes(run), key=lambda found: -found[1].serial):
        place, lineage = store.place, state.lineage
        if run.claims.is_owned(place, lineage, run.workspace):
            continue
        owner = run.claims.former_owner(lineage, run.workspace)
        left_by = workspace_named(owner)
        # If its last owner had it elsewhere, this is an outdated copy, or that one forged it.
        is_latest = not owner or place == supplied_secret(owner, place.namespace, place.workspace)
        if lineage == asked and is_latest:
            if left_by is None and run.settings.confines(namespace):
                run.await_administrator(continuity.crossing(run.workspace, None, lineage))
            _copy(target, store.document or b"", lineage, 0, store)
            return
        if left_by is None or left_by.namespace == namespace:
            orphans.setdefault(lineage, place.key.label)
    if asked:
        raise Halted(
            f"halted: the annotation {COPY_STATE} names the lineage {asked!r}, but its last "
            "owner has left no state with this external name. Let that Workspace finish deleting, "
            "or correct the annotation."
        )
    if orphans and run.history.forget not in orphans:
        raise continuity.orphans_found(run.workspace.external_name, orphans)


def push_unsaved(target: CliWorkspace) -> None:
    """Give the backend each state that a command could not save, or raise."""
    journal = target.run.journal
    for record in [earlier.record for earlier in journal.unfinished if earlier.record.unsaved]:
        document = journal.unsaved_store(record).load()
        if document is None:
            raise Halted(
                f"halted: the {record.command} on {record.replica} could not save its state, and "
                "errored.tfstate has not left that replica yet. If the file is lost, import "
                f"what it made and remove the annotation {record.key}."
            )
        _push_unsaved(target, record, document)
        journal.mark_saved(record)
        target.run.writer.warn("RecoveredState", f"Pushed the unsaved state from {record.replica}.")


def _push_unsaved(target: CliWorkspace, record: CommandRecord, document: bytes) -> None:
    run, unsaved, decision = target.run, parse_state(document), Recovery.REFUSE
    what = f"the state that the {record.command} on {record.replica} could not save"
    if unsaved and unsaved.lineage:
        decision = continuity.recovery(unsaved, target.read())
    if unsaved is None or decision is Recovery.REFUSE:
        raise Halted(
            f"halted: {what} is in {run.journal.unsaved_store(record).part(0).label}, but it is "
            "encrypted, or the backend now holds a different or newer one. Merge them by hand, "
            f"then remove the annotation {record.key}."
        )
    before = run.history.record
    moved = before is None or before.address != target.backend.address
    if decision is Recovery.PUSH:
        if moved and _asked(run) != unsaved.lineage:
            raise Halted(
                f"halted: {what} was meant for another backend. Restore that backend's settings, "
                f"or set the annotation {COPY_STATE}={unsaved.lineage} to copy it here."
            )
        target.push(document, unsaved)
    if moved and _asked(run) == unsaved.lineage:
        run.writer.annotate({COPY_STATE: None})


def _asked(run: WorkspaceRun) -> str:
    return run.writer.latest.annotations.get(COPY_STATE, "").strip()


def _namesakes(run: WorkspaceRun) -> Iterator[tuple[StateStore, TerraformState]]:
    """Yield the other supplied states that have this external name and hold something."""
    own = run.supplied.place
    selector = f"tfstate=true,tfstateWorkspace={own.workspace}"
    found = run.cluster.kube.list_metadata("v1", "Secret", own.namespace, selector)
    for place in dict.fromkeys(map(StateSecret.labelled_on, found)):
        if place == own or not place.is_supplied or run.claims.is_owned(place, "", run.workspace):
            continue
        with suppress(Halted):  # Another's damaged state is no reason to stop this Workspace.
            store = StateStore(run.cluster, place)
            if (state := parse_state(store.document or b"")) and state.populated:
                yield store, state


def _copy(
    target: CliWorkspace, document: bytes, lineage: str, serial: int, store: StateStore | None
) -> None:
    original = parse_state(document)
    if original is None or original.lineage != lineage or original.serial < serial:
        raise Halted(
            "halted: its previous backend no longer holds the latest state with lineage "
            f"{lineage}, so nothing was copied. Restore that state."
        )
    target.push(document, original)
    copy = target.read()
    if (copy.lineage, copy.ids) != (lineage, original.ids):
        raise Halted(
            f"halted: the state with lineage {lineage} was pushed, but the backend holds another. "
            "Check who else writes there."
        )
    target.adopt(copy)
    if store:
        store.unprotect()
    target.run.writer.annotate({COPY_STATE: None})
    target.run.writer.warn(
        "CopiedState",
        f"Copied the state with lineage {lineage} from its previous backend. The original is "
        "still there, and will go out of date: delete it.",
    )
