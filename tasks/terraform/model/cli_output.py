"""Read the lines that the CLI prints as it plans and applies."""

import json
import re
from collections.abc import Iterable, Iterator

_CREATION = re.compile(
    r"(?P<address>\S.*?): (?:Creating\.\.\.|Creation complete after \w+(?: \[\w+=(?P<id>.*)\])?)"
)


def plain(line: str) -> str:
    """Return the text of a line, which `-json` wraps in an object."""
    if line.startswith('{"@level"'):
        try:
            return str(json.loads(line)["@message"])
        except (ValueError, KeyError):
            return ""
    return line


def creations(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield a resource's address when its creation begins, and again with its ID when it ends."""
    for line in lines:
        found = _CREATION.fullmatch(plain(line))
        # A provisioner's output follows its resource's address and its own name in brackets.
        if found and not re.search(r" \([\w-]+\): ", found["address"]):
            yield found["address"], found["id"] or ""
