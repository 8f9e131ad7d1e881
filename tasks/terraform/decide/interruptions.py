"""Account for what an apply had created when it died.

The CLI saves its state seldom, so a killed apply leaves resources that nothing tracks. The next
apply makes them again and a destroy misses them. Only a person can tell what to do with them.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime

from app.api import Condition
from tasks.terraform.decide.locks import SILENT_AFTER
from tasks.terraform.model import limits, records
from tasks.terraform.model.records import Interruption, RunRecord

CONDITION = "Interrupted"


def is_unaccounted(run: RunRecord) -> bool:
    return run.command == "apply" and not (run.harmless or run.unsaved or run.accounted)


def with_runs(
    earlier: Interruption | None, runs: Iterable[RunRecord], ids: Mapping[str, str]
) -> Interruption | None:
    """Add runs that died to the record, given the `ids` that the state holds."""
    for run in runs:
        before = earlier or Interruption()
        tracked, untracked = list(before.tracked), list(before.untracked)
        for address, id_ in run.created.items():
            held = address in ids and id_ in ("", ids[address])
            name = f"{address} (ID {id_})" if id_ else f"{address} (begun)"
            (tracked if held else untracked).append(name)
        room = limits.LISTED_RESOURCES
        earlier = Interruption(
            last=f"on {run.replica} at {run.started:%Y-%m-%d %H:%M} UTC",
            untracked=tuple(untracked[:room]),
            tracked=tuple(tracked[-room:]),
            unlisted=before.unlisted + run.unlisted + len(untracked[room:]),
        )
    return earlier


def condition(annotations: Mapping[str, str], now: datetime) -> Condition | None:
    """Report the record, with the dead runs that have yet to be compared with the state."""
    runs = [
        run
        for run in records.read_runs(annotations)
        if is_unaccounted(run) and (run.ended or now - run.renewed >= SILENT_AFTER)
    ]
    found = with_runs(records.read_interruption(annotations), runs, {})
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
