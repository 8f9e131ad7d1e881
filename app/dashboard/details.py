"""Gather what the page of one object or one approval shows."""

import shlex
from typing import NamedTuple

from app.api.fleet import Fleet
from app.core.approvals import Approval
from app.core.errors import FleetError
from app.core.keys import Key
from app.dashboard.objects import nearest
from app.fleet.catalog import read_objects
from app.reports.approvals import (
    WaitingChange,
    approvals_of,
    changes_of,
    find_approval,
    given_approval,
)
from app.reports.explain import Line, explain_lines, kept_output
from app.reports.history import Entry, history_of
from app.reports.targets import Target, find_key, with_body

_STYLES = {
    "added": ("+", "add", "create"),
    "changed": ("~", "change", "update"),
    "removed": ("-", "delete", "destroy", "remove", "replace"),
}


class ApprovalDetails(NamedTuple):
    approval: Approval
    changes: list[WaitingChange]
    command: str


class ObjectDetails(NamedTuple):
    key: Key
    notice: str
    """What could not be read, and why."""
    lines: list[Line]
    approvals: list[ApprovalDetails]
    history: list[Entry]
    logs: str
    commands: dict[str, str]
    """By what each does."""


class MissingObject(NamedTuple):
    key: Key
    nearest: list[Key]


def approval_details(fleet: Fleet, id_: str) -> ApprovalDetails | dict[Key, str]:
    """Return what waits under this id. If that has been approved, return who did so, by key."""
    try:
        return _approval(fleet, find_approval(fleet, id_))
    except FleetError:
        if given := given_approval(fleet, id_):
            return given
        raise


def object_details(fleet: Fleet, key: Key) -> ObjectDetails | MissingObject:
    target, notice, approvals, history = find_key(fleet, key), "", [], []
    try:
        if not (found := with_body(fleet, target)):
            return MissingObject(key, nearest(key.name, read_objects(fleet.store)))
        target = found
    except FleetError as error:
        notice = f"The object cannot be read, so its conditions and logs are not shown. {error}"
    try:
        approvals = [_approval(fleet, own) for own, _ in approvals_of(fleet, target.key)]
        history = history_of(fleet, target.key)
    except FleetError as error:
        notice = notice or f"Its approvals and history cannot be read. {error}"
    lines, logs = explain_lines(fleet, target), kept_output(fleet, target)
    commands = {"Run it again now": "requeue", "See this in a terminal": "explain"}
    typed = {purpose: _command(verb, target) for purpose, verb in commands.items()}
    return ObjectDetails(target.key, notice, lines, approvals, history, logs, typed)


def line_style(line: str) -> str:
    """Name the colour for a line of a change, by its first word."""
    word = line.lstrip().partition(" ")[0].lower()
    return next((style for style, words in _STYLES.items() if word in words), "")


def _approval(fleet: Fleet, approval: Approval) -> ApprovalDetails:
    command = f"reconfleet approve {approval.arguments}"
    if (namespace := fleet.settings.pod_namespace) and not approval.requests[0].team:
        command = f"POD_NAMESPACE={shlex.quote(namespace)} {command}"
    return ApprovalDetails(approval, changes_of(fleet, approval), command)


def _command(verb: str, target: Target) -> str:
    key = target.key
    kind = ".".join(filter(None, (target.placement.name, key.group)))
    scope = ["-n", key.namespace] if key.namespace else []
    return shlex.join(["reconfleet", verb, f"{kind}/{key.name}", *scope])
