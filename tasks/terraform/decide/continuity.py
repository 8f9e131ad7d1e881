"""Decide whether the state that we found is the one that this Workspace has been using.

An apply on the wrong state makes everything twice. A destroy on it deletes someone else's
resources, or none while reporting success. So on any doubt the Workspace halts.
"""

from collections.abc import Mapping
from enum import Enum

from app.api import Change, Key
from tasks.terraform.model import kinds
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.records import COPY_STATE, FORGET_STATE, History
from tasks.terraform.model.state import TerraformState
from tasks.terraform.model.workspace import Workspace

_UNRECORDED = "unrecorded"


def check_continuity(
    history: History, found: TerraformState, *, deleting: bool, has_versions: bool = False
) -> None:
    """Raise unless it is safe to go on with `found`. The supplied backend `has_versions`."""
    lineage = history.record.lineage if history.record else ""
    if not history.expects_state or history.forget == (lineage or _UNRECORDED):
        return
    if not lineage:
        if found.populated:
            return
        problem = "it was applied before, but its state is empty"
    elif found.lineage == lineage:
        # The right state, and empty: as it should be after a destroy, or a run cut short.
        if found.populated or deleting or history.interrupted:
            return
        problem = "it was applied before, but its state has been emptied"
    elif not found.lineage:
        problem = f"it was applied before, but its state (lineage {lineage}) is missing"
    elif found.populated:
        problem = f"its state had lineage {lineage}, but the backend now holds {found.lineage}"
    else:
        problem = f"it was applied before, but its state (lineage {lineage}) is missing or empty"
    raise _halt(problem, lineage, has_versions, can_copy=bool(lineage) and not found.populated)


def check_not_outdated(
    history: History, found: TerraformState, address: str, *, has_versions: bool = False
) -> None:
    """Raise if the backend holds an earlier copy of our state, which lacks what was made since."""
    record = history.record
    if not (record and record.lineage) or history.forget == record.lineage:
        return
    if found.lineage == record.lineage and found.serial < record.serial:
        problem = f"this backend holds serial {found.serial} of its state, not {record.serial}"
        raise _halt(problem, record.lineage, has_versions, can_copy=record.address != address)


def destroy_after_restore(workspace: Workspace) -> Change | None:
    """Describe the destroy of a Workspace that was deleted before its first run as this object.

    Kubernetes deletes a restored object at once if its owner came back with a new UID.
    """
    history = workspace.history
    recorded = history.record.uid if history.record else ""
    # With no UID on record, a backup shows by having lost its status.
    is_restored = recorded != workspace.uid if recorded else not workspace.condition("Ready")
    if not (is_restored and history.expects_state):
        return None
    return Change(
        f"Destroy {workspace.key.label}, which was deleted as soon as it was restored",
        "Its state was recorded for an earlier object, and this one was deleted before it ran, "
        "perhaps for a stale ownerReference. To keep its resources, leave Delete out of "
        "spec.managementPolicies. Once it has gone, restore it without ownerReferences.",
    )


def crossing(workspace: Workspace, left_by: Key | None, lineage: str) -> Change:
    """Describe the adoption of a state that another namespace, or an unknown one, has left."""
    owner = left_by.label if left_by else "a Workspace whose namespace is not on record"
    return Change(
        f"Give {workspace.key.label} the state that {owner} left (lineage {lineage})",
        f"Its state holds the resources of {owner}, which it would change or destroy to match its "
        f"own module. For a state of its own, give it another {kinds.EXTERNAL_NAME}.",
    )


def contested(workspace: Workspace, rivals: list[Key], left_by: Key | None, lineage: str) -> Change:
    """Describe the adoption of a state that other teams' annotations lay claim to.

    It names namespaces, so that a team cannot void an approval by adding another Workspace.
    """
    namespaces = ", ".join(sorted({key.namespace for key in rivals}))
    left = f" It was left by {left_by.label}." if left_by else ""
    return Change(
        f"Give {workspace.key.label} a contested state (lineage {lineage})",
        f"By its annotations, a Workspace in {namespaces} owns this state or is applying to it for "
        f"the first time. It has no claim on the lineage, so that may be untrue.{left}",
    )


def wants_copy(history: History, found: TerraformState, asked: str) -> bool:
    """Whether `asked` is the lineage of our state, and `found` may be overwritten with it."""
    record = history.record
    if not (record and asked and asked == record.lineage):
        return False
    return found.serial < record.serial if found.lineage == asked else not found.populated


def orphans_found(name: str, secrets: Mapping[str, str]) -> Halted:
    """Describe the states that earlier Workspaces left. `secrets` names them by lineage."""
    lineage = next(iter(secrets)) if len(secrets) == 1 else "LINEAGE"
    listed = ", ".join(f"{secret} (lineage {found})" for found, secret in secrets.items())
    return Halted(
        f"halted: an earlier Workspace with the external name {name!r} left its state in {listed}. "
        f"To adopt its resources, set the annotation {COPY_STATE}={lineage}. To create them all "
        f"afresh, set {FORGET_STATE}={lineage}."
    )


def _halt(problem: str, lineage: str, has_versions: bool, *, can_copy: bool) -> Halted:
    remedy = "Restore the backend settings, the external name or the state."
    if has_versions:
        remedy = "Restore it from a backup, or from a version that `reconfleet state list` shows."
    elif can_copy:
        remedy += (
            f" If you are moving it, set the annotation {COPY_STATE}={lineage} to copy it here."
        )
    return Halted(
        f"halted: {problem}. {remedy} To go on with the state as it is, set the annotation "
        f"{FORGET_STATE}={lineage or _UNRECORDED}."
    )


def check_no_create_pending(workspace: Workspace) -> None:
    """Raise if provider-terraform began a first apply and never recorded its result."""
    pending, *results = (
        workspace.annotations.get(key, "")
        for key in (kinds.CREATE_PENDING, kinds.CREATE_SUCCEEDED, kinds.CREATE_FAILED)
    )
    # They are RFC 3339 times from one writer, which sort as text.
    if pending > max(results):
        raise Halted(
            "halted: provider-terraform was stopped during its first apply, so the state may "
            f"lack resources that exist. Check, then remove the annotation {kinds.CREATE_PENDING}."
        )


class Recovery(Enum):
    PUSH = "push"
    ALREADY_SAVED = "already saved"
    REFUSE = "refuse"


def recovery(unsaved: TerraformState, stored: TerraformState) -> Recovery:
    """Decide what to do with an unsaved state, given what the backend now holds.

    The CLI lets anything be pushed over an empty state, which would revive destroyed resources.
    """
    if stored.lineage != unsaved.lineage:
        return Recovery.REFUSE if stored.populated else Recovery.PUSH
    if (stored.resources, stored.outputs) == (unsaved.resources, unsaved.outputs):
        return Recovery.ALREADY_SAVED
    return Recovery.PUSH if stored.serial <= unsaved.serial else Recovery.REFUSE
