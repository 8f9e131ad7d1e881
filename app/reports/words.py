"""Put figures and other people's text into a form fit to show."""

import re


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def printable(text: str) -> str:
    """Errors quote what users wrote, which must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: f"\\x{ord(m[0]):02x}", text)


def headline(error: str, width: int = 160) -> str:
    line = " ".join(error.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def lock_state(readers: int, writer: bool, writer_waiting: bool) -> str:
    if writer:
        return "held for writing"
    held = f"held by {counted(readers, 'reader')}" if readers else "free"
    return held + (", with a writer waiting" if writer_waiting else "")


def series(numbers: list[int]) -> str:
    """`0, 3, ... 63 (22)` for numbers in even steps, as shards are."""
    if len(numbers) <= 4:
        return ", ".join(map(str, numbers)) or "none"
    return f"{numbers[0]}, {numbers[1]}, ... {numbers[-1]} ({len(numbers)})"
