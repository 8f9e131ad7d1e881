"""Collect what one run's commands print: masked, with no values, and bounded."""

from collections import deque
from collections.abc import Callable

from tasks.terraform.act.cli.process import Listener
from tasks.terraform.model import limits
from tasks.terraform.model.cli_output import ValueFilter, completed_change, totals

CHANGING = ("apply", "destroy")
_SHOWN = ("plan", *CHANGING)
_LONGEST_LINE = 2000
_LEFT_OUT = "[Earlier lines are left out.]"


class Transcript:
    def __init__(self, title: str, redact: Callable[[str], str]) -> None:
        self.commands: list[str] = []
        self.totals = ""
        """The line with which an apply or a destroy ends, if it succeeds."""
        self._title, self._redact = title, redact
        self._lines: deque[str] = deque()
        self._changes: list[str] = []
        self._size, self._cut = 0, False

    def begin(self, command: str) -> Listener:
        """Note a command, and return what takes its output."""
        self.commands.append(command)
        self._add(f"$ {command}")
        without_values = ValueFilter()

        def listen(lines: list[str]) -> None:
            for line in without_values(lines) if command in _SHOWN else ():
                self._add(line := line[:_LONGEST_LINE])
                if command in CHANGING and not line.startswith("Plan: "):
                    self.totals = totals(line) or self.totals
                    if len(self._changes) < limits.RECORDED_CHANGES:
                        self._changes += filter(None, [completed_change(line)])

        return listen

    def text(self) -> str:
        """It is masked each time, with all that is then known."""
        left_out = [_LEFT_OUT] if self._cut else []
        return self._redact("\n".join([self._title, *left_out, *self._lines]))

    def changes(self) -> list[str]:
        return list(map(self._redact, self._changes))

    def _add(self, line: str) -> None:
        self._lines.append(line)
        self._size += len(line) + 1
        while self._size > limits.LOG_CHARACTERS:
            self._size, self._cut = self._size - len(self._lines.popleft()) - 1, True
