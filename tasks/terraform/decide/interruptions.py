"""Account for what an apply had created when it died.

The CLI saves its state seldom, so a killed apply leaves resources that nothing tracks. The next
apply would make them again, and a destroy miss them. Only a person can tell what to do with them.
"""

import json
from collections.abc import Iterable, Mapping
from datetime import datetime

from app.api import Condition
from tasks.terraform.decide.locks import SILENT_AFTER
from tasks.terraform.model import limits, records
from tasks.terraform.model.errors import Halted
from tasks.terraform.model.plan import PlanContent
from tasks.terraform.model.records import CommandRecord, Interruption

CONDITION = "Interrupted"


def is_unaccounted(record: CommandRecord) -> bool:
    return record.command == "apply" and not (record.harmless or record.unsaved or record.accounted)


def with_commands(
    earlier: Interruption | None, dead: Iterable[CommandRecord], ids: Mapping[str, str]
) -> Interruption | None:
    """Add applies that died to the record, given the `ids` that the state holds."""
    for record in dead:
        before = earlier or Interruption()
        tracked, untracked = list(before.tracked), list(before.untracked)
        for address, id_ in record.created.items():
            name = f"{address} (ID {id_})" if id_ else f"{address} (begun)"
            (tracked if _is_held(address, id_, ids) else untracked).append(name)
        room = limits.LISTED_RESOURCES
        earlier = Interruption(
            last=f"on {record.replica} at {record.started:%Y-%m-%d %H:%M} UTC",
            untracked=tuple(untracked[:room]),
            tracked=tuple(tracked[-room:]),
            unlisted=before.unlisted + record.unlisted + len(untracked[room:]),
        )
    return earlier


def without_imported(found: Interruption | None, ids: Mapping[str, str]) -> Interruption | None:
    """Strike off what the state has come to hold. If that was all, nothing is left to report."""
    if found is None:
        return None
    left = tuple(name for name in found.untracked if not _is_held(*_parts(name), ids))
    if left == found.untracked:
        return found
    return found.model_copy(update={"untracked": left}) if left or found.unlisted else None


def check_nothing_made_twice(found: Interruption | None, plan: PlanContent) -> None:
    """Raise if the plan would create a resource that may exist already."""
    if found is None:
        return
    created = {change.address for change in plan.changes if change.action in ("create", "replace")}
    created = {address for address in created if not address.startswith("output.")}
    again = [(address, id_) for address, id_ in map(_parts, found.untracked) if address in created]
    if not (again or (found.unlisted and created)):
        return
    blocks = "".join(
        f"import {{\n  to = {address}\n  id = {_quoted(id_ or 'ITS ID, IF IT EXISTS')}\n}}\n"
        for address, id_ in again
    )
    more = f"{found.unlisted} more are not listed. " if found.unlisted else ""
    raise Halted(
        f"halted: an apply {found.last} was interrupted, and the next would make again what it may "
        f"have made. To keep those resources, add this to the module:\n{blocks}{more}Or delete any "
        f"that exist, and remove the annotation {records.INTERRUPTED}."
    )


def _parts(name: str) -> tuple[str, str]:
    """Return the address and the ID in an entry of an `Interruption`."""
    address, _, id_ = name.removesuffix(" (begun)").partition(" (ID ")
    return address, id_.removesuffix(")")


def _is_held(address: str, id_: str, ids: Mapping[str, str]) -> bool:
    return address in ids and id_ in ("", ids[address])


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")


def condition(annotations: Mapping[str, str], now: datetime) -> Condition | None:
    """Report the record, with the dead applies that have yet to be compared with the state."""
    dead = [
        record
        for record in records.read_commands(annotations)
        if is_unaccounted(record) and (record.ended or now - record.renewed >= SILENT_AFTER)
    ]
    found = with_commands(records.read_interruption(annotations), dead, {})
    return Condition(CONDITION, True, "ApplyInterrupted", describe(found)) if found else None


def describe(found: Interruption) -> str:
    parts = [f"An apply {found.last} was interrupted."]
    if found.untracked:
        parts.append(f"These may exist without being in the state: {', '.join(found.untracked)}.")
    if found.tracked:
        parts.append(f"The state has these: {', '.join(found.tracked)}.")
    if found.unlisted:
        parts.append(f"{found.unlisted} more are not listed.")
    if not (found.untracked or found.tracked):
        parts.append("It was not seen to create anything.")
    parts.append(
        f"Import or delete what it left behind, then remove the annotation {records.INTERRUPTED}."
    )
    return " ".join(parts)
