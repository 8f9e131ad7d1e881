"""Read what the plug-ins have recorded of the changes made for one key. This needs no Redis."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.api import Runtime
from app.api.fleet import Fleet
from app.core.keys import Key
from app.reports.explain import plugins


@dataclass(frozen=True)
class Entry:
    """One run that changed something, such as an apply."""

    number: int
    action: str
    result: str
    started: str = ""
    """In RFC 3339."""
    cause: str = ""
    commit: str = ""
    edited_by: str = ""
    approved_by: str = ""
    summary: str = ""
    changes: Sequence[str] = ()
    log: str = ""


def history_of(fleet: Fleet, key: Key) -> list[Entry]:
    """Return the key's entries, newest first. Its object may be gone."""
    readers = (reader for plugin in plugins(fleet) for reader in plugin.history_readers)
    return [Entry(**entry) for read in readers for entry in read(Runtime(fleet), key)]
