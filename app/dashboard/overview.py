"""Decide what the Fleet page says about health."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from app.dashboard.objects import active_rows
from app.reports.status import Status, fleet_problems, pause_notice
from app.reports.words import counted


class Health(NamedTuple):
    level: Literal["good", "warning", "bad"]
    verdict: str
    causes: list[str]


def health(status: Status) -> Health:
    warnings = [*filter(None, [pause_notice(status)]), *status["warnings"]]
    if problems := fleet_problems(status):
        return Health("bad", "Unhealthy", [*problems, *warnings])
    if needs := ", ".join(_needs(status)):
        return Health("warning", "Needs attention", [*warnings, f"{needs}."])
    if warnings:
        return Health("warning", "Needs attention", warnings)
    replicas = counted(len(status["replicas"]), "replica")
    return Health("good", "Healthy", [f"A watcher and {replicas} are up, and no run is failing."])


def _needs(status: Status) -> Iterator[str]:
    states = [row.state for row in active_rows(status)]
    for state in ("failing", "stalled"):
        if count := states.count(state):
            yield f"{counted(count, 'object')} {state}"
    if count := states.count("approval"):
        yield f"{counted(count, 'approval')} waiting"
