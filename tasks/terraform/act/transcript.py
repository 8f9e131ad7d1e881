"""Keep what a Workspace's last passes printed, masked, for `reconfleet logs`.

It is kept in Redis, which may lose it. Failing to keep it never disturbs a pass.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from app.api import Store
from tasks.terraform.act.cli.process import Listener
from tasks.terraform.model import limits
from tasks.terraform.model.cli_output import ValueFilter
from tasks.terraform.model.workspace import Workspace

log = logging.getLogger(__name__)

_KEEP_SECONDS = 30 * 24 * 3600
_SAVE_EVERY_SECONDS = 1
_LONGEST_LINE = 2000
_LEFT_OUT = "[Earlier lines are left out.]"
# Counted apart, so that polls never push out the last apply.
_KEPT = {"changed": 3, "looked": 2}
_CHANGING = ("apply", "destroy")
_SHOWN = ("plan", *_CHANGING)


def read_transcripts(store: Store, workspace: Workspace) -> str:
    passes = store.get(_record(workspace))
    return "\n\n".join(text for _, text in sorted(passes.items()))


class Transcript:
    """One pass's output. Its field in the record is its start, and then its kind in `_KEPT`."""

    def __init__(
        self, store: Store, workspace: Workspace, replica: str, redact: Callable[[str], str]
    ) -> None:
        now = datetime.now(UTC)
        self.copy_to_log = False
        """Whether the worker's own log gets the output too."""
        self._store, self._redact = store, redact
        self._record, self._label = _record(workspace), workspace.key.label
        self._started = now.isoformat(timespec="microseconds")
        self._title = f"=== Pass on {replica} at {now:%Y-%m-%d %H:%M:%S} UTC"
        self._commands: list[str] = []
        self._lines: deque[str] = deque()
        self._size, self._cut, self._unsaved = 0, False, False
        self._save_at = time.monotonic() + _SAVE_EVERY_SECONDS

    def begin(self, command: str) -> Listener:
        """Note a command, and return what takes its output."""
        self._commands.append(command)
        self._add(f"$ {command}")
        without_values = ValueFilter()

        def listen(lines: list[str]) -> None:
            for line in without_values(lines) if command in _SHOWN else ():
                self._add(line)
            if self._unsaved and time.monotonic() >= self._save_at:
                self._save_at = time.monotonic() + _SAVE_EVERY_SECONDS
                self._save()

        return listen

    def finish(self, result: str, *, failed: bool = False) -> None:
        """Keep the pass, unless it only waited. It is masked again, with all that is now known."""
        if self.copy_to_log and self._commands:
            log.info("%s: %s printed:\n%s", self._label, ", ".join(self._commands), self._text())
        if self._commands or failed:
            self._save(f"\n=== {result}")

    def discard(self) -> None:
        with self._tolerating_failure():
            self._store.update({self._record: None})

    def _add(self, line: str) -> None:
        line = line[:_LONGEST_LINE]
        self._lines.append(line)
        self._size, self._unsaved = self._size + len(line) + 1, True
        while self._size > limits.LOG_CHARACTERS:
            self._size, self._cut = self._size - len(self._lines.popleft()) - 1, True

    def _text(self) -> str:
        return self._redact("\n".join([_LEFT_OUT, *self._lines] if self._cut else self._lines))

    def _save(self, ending: str = "") -> None:
        kind = "changed" if set(self._commands) & set(_CHANGING) else "looked"
        self._unsaved = False
        with self._tolerating_failure():
            names = sorted(self._store.get(self._record))
            own = [name for name in names if name.startswith(self._started)]
            alike = [name for name in names if name.endswith(kind) and name not in own]
            fields: dict[str, str | None] = dict.fromkeys([*own, *alike[: 1 - _KEPT[kind]]])
            text = "\n".join(filter(None, (self._title, self._text())))
            fields[f"{self._started} {kind}"] = text + ending
            self._store.update({self._record: fields}, keep_seconds=_KEEP_SECONDS)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Waiting on Redis would delay the renewal of the run's record, so try only at the end.
            self._save_at = float("inf")
            log.warning("%s: cannot keep its output: %s", self._label, type(error).__name__)


def _record(workspace: Workspace) -> str:
    return f"log:{workspace.uid}"
