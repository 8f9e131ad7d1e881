"""Spread drift polls over the whole interval.

Each Workspace polls at a fixed phase of the interval, taken from a hash of its UID. Workspaces
that were created or relisted together therefore do not poll together, on any replica.
"""

import hashlib
import math

from tasks.terraform.model import kinds
from tasks.terraform.model.durations import parse_duration
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.workspace import Workspace


def poll_interval(workspace: Workspace, default: float) -> float:
    """Return the seconds between this Workspace's polls, which an annotation may set."""
    text = workspace.annotations.get(kinds.POLL_INTERVAL)
    try:
        seconds = parse_duration(text) if text else default
    except ValueError:
        seconds = 0
    if seconds < 1:
        raise WorkspaceError(
            f"the annotation {kinds.POLL_INTERVAL} is {text!r}. Give a duration of at least "
            "1s, such as 30m."
        )
    return seconds


def seconds_until_poll(uid: str, now: float, interval: float, jitter: float) -> float:
    """Return the wait from `now`, in Unix time, to this Workspace's next poll."""
    jitter = min(jitter, interval / 4)
    phase = _fraction(uid) * interval
    # A run that ends just short of its slot has just run a plan, so it skips that slot.
    earliest = now + interval / 10
    cycle = math.floor((now - phase) / interval)
    while True:
        # Jitter is a function of the cycle. A fresh draw could give one cycle two polls.
        due = cycle * interval + phase + (2 * _fraction(f"{uid}/{cycle}") - 1) * jitter
        if due >= earliest:
            return due - now
        cycle += 1


def _fraction(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]) / 2**48
