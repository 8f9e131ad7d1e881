"""Copy a state to the Workspace's backend, when `reconfleet.io/copy-state` names its lineage.

The original is left as it is.
"""

from tasks.terraform.act.cli_workspace import CliWorkspace
from tasks.terraform.act.state.previous import StatePlace, place_of
from tasks.terraform.decide.continuity import orphans_found, wants_copy
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.records import COPY_STATE
from tasks.terraform.model.state import TerraformState, parse_state


def copy_if_moved(target: CliWorkspace, found: TerraformState) -> bool:
    """Copy the Workspace's state from its previous backend, if asked. Return whether it did."""
    workspace = target.annotations.tracked.latest
    record, asked = workspace.history.record, workspace.annotations.get(COPY_STATE, "").strip()
    if record is None or not wants_copy(workspace.history, found, asked):
        return False
    place = target.previous.find(record.address)
    if place is None:
        raise Halted(
            "halted: the settings of its previous backend are not on record. Restore them for one "
            "pass and change them again, or `state push` the state yourself."
        )
    _copy(target, place, asked, record.serial)
    return True


def adopt_orphan(target: CliWorkspace) -> None:
    """Before a first apply on the supplied backend, halt if a namesake's state has no owner.

    Any other backend would give both Workspaces one state. Here its name depends on the object's.
    """
    workspace = target.annotations.tracked.latest
    orphans = {
        state.lineage: secret
        for secret, state in target.previous.namesakes(target.cli.supplied)
        if not target.claims.is_owned(secret.address(), state.lineage, workspace)
    }
    asked = workspace.annotations.get(COPY_STATE, "").strip()
    if asked in orphans:
        _copy(target, place_of(orphans[asked]), asked, 0)
    elif asked:
        raise Halted(
            f"halted: the annotation {COPY_STATE} names the lineage {asked!r}, but no state "
            "without an owner has both that and this external name. Let its Workspace finish "
            "deleting, or correct the annotation."
        )
    elif orphans and workspace.history.forget not in orphans:
        labels = {lineage: secret.key.label for lineage, secret in orphans.items()}
        raise orphans_found(workspace.external_name, labels)


def _copy(target: CliWorkspace, place: StatePlace, lineage: str, serial: int) -> None:
    document = place.pull(target.cli, target.prepared)
    original = parse_state(document)
    if original is None or original.lineage != lineage or original.serial < serial:
        raise Halted(
            f"halted: its previous {place.type} backend no longer holds the latest state with "
            f"lineage {lineage}, so nothing was copied. Restore that state."
        )
    target.push(document, original)
    copy = target.read()
    if (copy.lineage, copy.ids) != (lineage, original.ids):
        raise Halted(
            f"halted: the state with lineage {lineage} was pushed, but the backend holds another. "
            "Check who else writes there."
        )
    target.adopt(copy)
    target.annotations.write({COPY_STATE: None})
    target.warn(
        "CopiedState",
        f"Copied the state with lineage {lineage} from the {place.type} backend. The original is "
        "still there, and will go out of date: delete it.",
    )
