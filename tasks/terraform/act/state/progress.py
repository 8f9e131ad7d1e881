"""Note what a running command creates, from the lines that it prints."""

from collections.abc import Callable

from tasks.terraform.model import limits
from tasks.terraform.model.cli_output import creations
from tasks.terraform.model.records import CommandRecord

_LONGEST_TEXT = 300


class CommandProgress:
    def __init__(self, record: CommandRecord, redact: Callable[[str], str]) -> None:
        self.record = record
        """The command's record, with all that it has been seen to create."""
        self._redact = redact
        self._created: dict[str, str] = {}

    def read(self, lines: list[str]) -> None:
        if not (seen := dict(creations(lines))):
            return
        self._created |= seen
        listed = list(self._created.items())[: limits.LISTED_RESOURCES]
        created = {self._masked(address): self._masked(id_) for address, id_ in listed}
        unlisted = len(self._created) - len(listed)
        self.record = self.record.model_copy(update={"created": created, "unlisted": unlisted})

    def _masked(self, text: str) -> str:
        return self._redact(text)[:_LONGEST_TEXT]
