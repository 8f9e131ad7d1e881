"""Read the lines that the CLI prints as it plans and applies."""

import json
import re
from collections.abc import Iterable, Iterator

from tasks.terraform.model.plan import ResourceChange

_CREATION = re.compile(
    r"(?P<address>\S.*?): (?:Creating\.\.\.|Creation complete after \w+(?: \[\w+=(?P<id>.*)\])?)"
)
_COMPLETED = re.compile(r"(?P<address>\S.*?): (?P<what>\w+) complete(?: after \w+)?")
_DONE = {"Creation": "created", "Modifications": "changed", "Destruction": "destroyed"}
_DONE["Import"] = "imported"
_FROM_PROVISIONER = re.compile(r" \([\w-]+\): ")
"""A provisioner's output follows its resource's address and its own name in brackets."""
_HEADING = re.compile(r"^  # (\S.* (?:will|must) be .*)$", re.MULTILINE)
_FATE = re.compile(r"(.+) (?:will|must) be (created|replaced|destroyed)")
_ACTIONS = {"created": "create", "replaced": "replace", "destroyed": "delete"}
_TOTALS = re.compile(r"^(?:Plan: \d.*|(?:Apply|Destroy) complete! .*)$", re.MULTILINE)
_ATTRIBUTE = re.compile(r"( {2}| {6})[-+~] [\w-]+(?= += | \{$)")
_ID = re.compile(r" \[\w+=.*\]$")
_ID_WHILE_WAITING = re.compile(r"\[\w+=.*, (?=\w+ elapsed\]$)")
_ENDINGS = ("Outputs:", "Saved the plan to:")
_FORCES = " # forces replacement"
_NAMED_CHANGES = 10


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
    return ((found["address"], found["id"] or "") for found in _creations(lines))


def completed_creations(printed: str) -> set[str]:
    """Return the addresses of the resources whose creation ended."""
    matches = _creations(printed.splitlines())
    return {found["address"] for found in matches if not found[0].endswith("Creating...")}


def _creations(lines: Iterable[str]) -> Iterator[re.Match[str]]:
    for line in lines:
        found = _CREATION.fullmatch(plain(line)) if ": Creat" in line else None
        if found and not _FROM_PROVISIONER.search(found["address"] + ": "):
            yield found


def completed_change(line: str) -> str | None:
    """Return such as `created aws_vpc.main`, if that is what a line without IDs reports."""
    found = _COMPLETED.fullmatch(line)
    if found and found["what"] in _DONE and not _FROM_PROVISIONER.search(found["address"] + ": "):
        return f"{_DONE[found['what']]} {found['address']}"
    return None


def plan_summary(printed: str) -> str:
    """Return a plan's totals, and what it does to its first few resources."""
    headings = _HEADING.findall(printed)
    named = [f"{heading}." for heading in headings[:_NAMED_CHANGES]]
    more = [f"{len(headings) - len(named)} more are not listed."] if headings[len(named) :] else []
    return " ".join([totals(printed) or "Plan: only outputs change.", *named, *more])


def totals(printed: str) -> str:
    """Return the last line that counts changes."""
    lines = "\n".join(map(plain, printed.splitlines()))
    return next(reversed(_TOTALS.findall(lines)), "")


def may_delete(printed: str) -> bool:
    """Whether a plan must be read to know that it deletes nothing. If in doubt, it must."""
    return " 0 to destroy" not in totals(printed)


def listed_changes(printed: str) -> list[ResourceChange]:
    """Return what a plan says that it creates, replaces and deletes."""
    fates = filter(None, map(_FATE.match, _HEADING.findall(printed)))
    return [ResourceChange(_ACTIONS[found[2]], found[1], found[2] != "created") for found in fates]


class ValueFilter:
    """Drops every attribute's value, ID and output from what one command prints.

    The CLI hides only what is marked sensitive. It would print the value that a Secret had before
    it was rotated, or a new ID that a sensitive output is about to hold, and we know neither.
    """

    def __init__(self) -> None:
        self._ended = False

    def __call__(self, lines: Iterable[str]) -> Iterator[str]:
        for line in map(plain, lines):
            self._ended = self._ended or line.startswith(_ENDINGS)
            if self._ended or not line.strip(" ─"):
                continue
            if attribute := _ATTRIBUTE.match(line):
                yield attribute[0] + (_FORCES if line.endswith(_FORCES) else "")
            elif line.startswith("  # ") or not line.startswith((" ", "-/+ ", "+/- ")):
                yield _ID.sub("", _ID_WHILE_WAITING.sub("[", line))
