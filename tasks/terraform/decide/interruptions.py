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
from tasks.terraform.model.workspace import Workspace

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
            held = address in ids and id_ in ("", ids[address])
            (tracked if held else untracked).append(_entry(address, id_))
        room = limits.LISTED_RESOURCES
        earlier = Interruption(
            last=f"on {record.replica} at {record.started:%Y-%m-%d %H:%M} UTC",
            untracked=tuple(untracked[:room]),
            tracked=tuple(tracked[-room:]),
            unlisted=before.unlisted + record.unlisted + len(untracked[room:]),
        )
    return earlier


def is_settled(found: Interruption | None, workspace: Workspace) -> bool:
    """Whether a plan with no changes proves that the state holds all that was made."""
    return found is not None and not (found.untracked or found.unlisted or workspace.is_edited)


def check_nothing_made_twice(found: Interruption | None, plan: PlanContent) -> None:
    """Raise if the plan creates anything, since an apply may have made more than it was seen to."""
    made = (change.address for change in plan.changes if change.action in ("create", "replace"))
    created = [address for address in made if not address.startswith("output.")]
    if found is None or not created:
        return
    seen = {address: id_ for address, id_ in map(_parts, found.untracked) if id_}
    blocks = "".join(
        f"import {{\n  to = {address}\n  id = {_quoted(seen[address])}\n}}\n"
        for address in created
        if address in seen
    )
    text = f"halted: an apply {found.last} was interrupted, and the next may repeat its work. "
    if blocks:
        text += f"To keep what it made, add this to the module:\n{blocks}"
    if unsure := [address for address in created if address not in seen]:
        more = ", and more" if unsure[limits.LISTED_RESOURCES :] else ""
        text += f"It may have made {', '.join(unsure[: limits.LISTED_RESOURCES])}{more}. "
    raise Halted(
        f"{text}Once whatever exists is imported or deleted, remove the annotation "
        f"{records.INTERRUPTED}."
    )


def _entry(address: str, id_: str) -> str:
    return f"{address} (ID {id_})" if id_ else f"{address} (begun)"


def _parts(name: str) -> tuple[str, str]:
    """Return the address and the ID in what `_entry` wrote."""
    address, _, id_ = name.removesuffix(" (begun)").partition(" (ID ")
    return address, id_.removesuffix(")")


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
