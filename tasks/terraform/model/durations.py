"""Read durations as Go writes them, because provider-terraform's flags take that form."""

import re
from datetime import timedelta

import durationpy

# durationpy also takes signs, days, weeks, months and years, and would read `1mm` as a month.
_GO_DURATION = re.compile(r"0|(([0-9]{1,9}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+")


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `90s` or `1h30m`."""
    if not _GO_DURATION.fullmatch(text):
        raise ValueError("expected a duration with units, such as 90s, 10m or 1h30m")
    return durationpy.from_str(text).total_seconds()


def format_duration(seconds: float) -> str:
    """Write whole seconds in the form that `parse_duration` reads."""
    whole = round(seconds)
    return durationpy.to_str(timedelta(seconds=whole)) if whole > 0 else "0s"
