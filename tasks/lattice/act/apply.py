"""Make a list of steps, side by side where they do not depend on each other.

A step that fails holds up only those that follow from it.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from app.api import Pending
from tasks.lattice.act import groups, service
from tasks.lattice.act.hostnames import ask_networks
from tasks.lattice.act.networks import find_network
from tasks.lattice.act.session import SyncSession
from tasks.lattice.act.threads import side_by_side
from tasks.lattice.aws.errors import CONFLICT, NOT_FOUND, AwsError
from tasks.lattice.aws.inventory import MISS_AGE_SECONDS
from tasks.lattice.aws.listing import GROUPS, NETWORKS, SERVICES, association_entry
from tasks.lattice.decide.schedule import due
from tasks.lattice.model import steps as s
from tasks.lattice.model.actual import Actual
from tasks.lattice.model.desired import Json, Target

_NAMED = 5
_NOT_THE_TARGETS_FAULT = ("Internal", "Throttl")


class NameTaken(Pending):
    """AWS has a resource of the name that we would create, and the inventory did not show it."""


@dataclass
class Progress:
    """A step that failed is in `left`, as a Wait with its error."""

    actual: Actual
    left: list[s.Step] = field(default_factory=list)
    done: list[s.Step] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)

    def raise_first_error(self) -> None:
        for step in self.left:
            if isinstance(step, s.Wait) and step.error:
                raise step.error


def apply(session: SyncSession, progress: Progress, steps: Sequence[s.Step]) -> Progress:
    """Add steps to those that are left, and make all that can be made."""
    before, start = progress.actual, len(progress.done)
    progress.left += steps
    while batch := list(due(progress.left, progress.actual)):
        outcomes = side_by_side([partial(_try, session, progress.actual, step) for step in batch])
        for step, outcome in zip(batch, outcomes, strict=True):
            _note(session, progress, step, outcome)
    if len(progress.done) > start:
        _record(session, before, progress.actual)
    return progress


def _note(session: SyncSession, progress: Progress, step: s.Step, made: Json | Exception) -> None:
    index = next(index for index, each in enumerate(progress.left) if each is step)
    if isinstance(made, Exception):
        progress.left[index] = s.Wait(what=str(made), subject=step.subject, error=made)
        return
    progress.done.append(progress.left.pop(index))
    progress.actual = step.after(progress.actual, made)
    if isinstance(step, s.CreateGroup):
        session.hold(made)
    if refused := made.get("refused"):
        progress.refusals.append(_refusal(str(progress.actual.groups[step.subject]), refused))


def _try(session: SyncSession, actual: Actual, step: s.Step) -> Json | Exception:
    try:
        return _make(session, actual, step)
    except Exception as error:
        return error


def _make(session: SyncSession, actual: Actual, step: s.Step) -> Json:
    """Make the step's call, and return what its `after` needs to know."""
    if isinstance(step, s.Join):
        return _join(session, actual, step)
    try:
        answer = session.aws.write(step.operation, step.what, **step.request(actual))
    except AwsError as error:
        if error.code == NOT_FOUND and isinstance(step, s.Leave | s.DeleteService | s.DeleteGroup):
            return {}
        if error.code == CONFLICT and isinstance(step, s.CreateService | s.CreateGroup):
            raise NameTaken(
                f"The name of {step.what} is not free yet. Unless it is being deleted, its tags "
                "say that it is someone else's: delete it, or rename the route."
            ) from None
        if error.code == CONFLICT and isinstance(step, s.DeleteGroup):
            raise Pending(f"The {step.what} is draining.") from None
        raise
    failures = answer.get("unsuccessful", [])
    if isinstance(step, s.Register):
        return {"refused": _refused(step, failures)}
    if failures:
        code, message = (failures[0].get(key, "") for key in ("failureCode", "failureMessage"))
        problem = f"{len(failures)} of {step.what} failed, first: {message}"
        raise AwsError(step.operation, code, problem)
    if isinstance(step, s.CreateService | s.CreateGroup):
        described = service.described if isinstance(step, s.CreateService) else groups.described
        return described({"createdAt": time.time()} | answer)
    return answer


def _join(session: SyncSession, actual: Actual, step: s.Join) -> Json:
    network = find_network(session.inventory, step.network, MISS_AGE_SECONDS)
    request = step.request(actual) | {"serviceNetworkIdentifier": network["arn"]}
    try:
        made = association_entry(session.aws.write(step.operation, step.what, **request))
    except AwsError as error:
        if error.code == NOT_FOUND:
            session.inventory.drop(NETWORKS, network)
        if error.code == CONFLICT and actual.existing.entry["customDomainName"]:
            # The cause may be a service with the same hostname, which the inventory lacked.
            ask_networks(session, actual.existing.entry, [step.network])
        raise
    known = {key: made[key] or "" for key in ("id", "arn", "status")}
    return known | {"network_name": network["name"], "network_id": network["id"]}


def _refused(step: s.Register, failures: Sequence[Json]) -> dict[Target, str]:
    refused = {}
    for failure in failures:
        code = failure.get("failureCode", "")
        reason = failure.get("failureMessage") or code or "no reason given"
        if code.startswith(_NOT_THE_TARGETS_FAULT):
            raise AwsError(step.operation, code, f"{step.what}: {reason}")
        # Both fields are optional, and a failure that names no target may be that of any.
        for address, port in step.targets:
            if (failure.get("id", address), failure.get("port", port)) == (address, port):
                refused[address, port] = reason
    return refused


def _refusal(group: str, refused: Mapping[Target, str]) -> str:
    named = [f"{address}:{port}" for address, port in sorted(refused)[:_NAMED]]
    more = f" and {len(refused) - _NAMED} more" if len(refused) > _NAMED else ""
    return (
        f"AWS refused to add {', '.join(named)}{more} to {group}: "
        f"{refused[min(refused)].rstrip('.')}. Correct the Service's endpoints."
    )


def _record(session: SyncSession, before: Actual, after: Actual) -> None:
    """Tell the inventory of each service and group that was made or retagged."""
    entries = [(GROUPS, group.entry) for group in after.groups.values()]
    entries += [(SERVICES, after.service.entry)] if after.service else []
    session.inventory.record_all(
        [
            (kind, entry | {"tags": tags})
            for kind, entry in entries
            if (tags := after.tags.get(entry["arn"])) != before.tags.get(entry["arn"])
        ]
    )
