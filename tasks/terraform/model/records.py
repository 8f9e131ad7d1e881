"""What we record on a Workspace, in annotations, so that it outlives Redis and every worker.

`reconfleet.io/state` says which state the Workspace has been using. Each command that may take
the state lock has a `reconfleet.io/run-<id>` from before it starts until its result is recorded.
One that remains shows a crash, and is the evidence on which its lock may be released.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tasks.terraform.model.errors import WorkspaceError

STATE = "reconfleet.io/state"
COMMAND_PREFIX = "reconfleet.io/run-"
APPLIED_BY = "reconfleet.io/applied-by"
FORGET_STATE = "reconfleet.io/forget-state"
COPY_STATE = "reconfleet.io/copy-state"
LOCKED = "reconfleet.io/locked"
"""The ID of the lock that stopped the last run, if only a person may release it."""
UNLOCK = "reconfleet.io/unlock"
INTERRUPTED = "reconfleet.io/interrupted"
REPLACE = "reconfleet.io/replace"
REPLACED = "reconfleet.io/replaced"
OBSOLETE_GUARD = COMMAND_PREFIX + "needs-approval"
"""Format 2 stored this, which is no command. A run removes it."""
VERSION = "reconfleet.io/version"
"""On the Secrets of a supplied state."""

INIT = "init"


class _Annotation(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def annotation(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class StateRecord(_Annotation):
    """Identifies the state that the Workspace has been using."""

    address: str
    lineage: str = ""
    """Set if it held a resource or an output when we last saw it."""
    serial: int = 0
    uid: str = ""
    """That of the Workspace which wrote this. A restored one has another."""


class StateVersion(_Annotation):
    """Describes one kept version of a supplied state."""

    number: int
    saved: AwareDatetime
    by: str
    """Empty if it was found in place, rather than written through us."""
    digest: str
    size: int
    parts: int
    serial: int | None = None
    """None if it is encrypted, as is the next."""
    resources: int | None = None


class PodRef(_Annotation):
    namespace: str
    name: str
    uid: str


class CommandRecord(_Annotation):
    """One command that may take the state lock, and where it runs."""

    id: str
    command: str
    replica: str
    who: str
    """The `user@host` that the CLI writes into a lock."""
    token: str
    """The work directory's token."""
    pod: PodRef | None = None
    started: AwareDatetime
    renewed: AwareDatetime
    ended: bool = False
    """We saw the process exit, at `renewed`, but it may have left its lock or its state behind."""
    harmless: bool = False
    """It cannot have changed a state or a resource. At most it holds the lock."""
    unsaved: bool = False
    """It could not save its state. Nothing may run until that state is pushed."""
    created: dict[str, str] = {}
    """The ID of each resource that it was seen to create, by address. Empty while in progress."""
    unlisted: int = 0
    """How many more there were than `created` has room for."""
    accounted: bool = False
    """What it created is in the state, or on record as an `Interruption`."""

    @property
    def key(self) -> str:
        return COMMAND_PREFIX + self.id

    def at(self, now: datetime, **changes: bool) -> "CommandRecord":
        return self.model_copy(update={"renewed": now, **changes})


class Interruption(_Annotation):
    """What applies that died had created, or were creating. It stays until a person removes it."""

    last: str = ""
    """Where and when the latest of them ran."""
    untracked: tuple[str, ...] = ()
    tracked: tuple[str, ...] = ()
    """Those that the state turned out to hold."""
    unlisted: int = 0


class Replacement(_Annotation):
    """How far the request in `reconfleet.io/replace` has got."""

    request: str
    pending: dict[str, str] = {}
    """A digest of the ID that each resource had when it was asked for, by address."""


@dataclass(frozen=True)
class History:
    """What a Workspace's annotations and status record about its earlier applies."""

    record: StateRecord | None = None
    applied: bool = False
    """Its status or provider-terraform's annotation shows an apply."""
    interrupted: bool = False
    """A command of ours never recorded its result."""
    forget: str = ""
    """The lineage that a person has told us to give up."""
    attempted: bool = False
    """Its status or annotations show that an apply or a destroy was begun, with whatever result."""

    @property
    def has_run(self) -> bool:
        return bool(self.record or self.applied or self.attempted or self.interrupted)

    @property
    def expects_state(self) -> bool:
        return bool(self.record.lineage) if self.record else self.applied

    def seen_from(self, address: str) -> "History":
        """Return the history to check against the state at `address`.

        If the backend changed after an interrupted first apply, that apply may have filled the
        old state, so it counts as applied.
        """
        moved = self.record is not None and self.record.address != address
        if moved and self.interrupted and not self.expects_state:
            return replace(self, record=None, applied=True)
        return self


def read_state_record(annotations: Mapping[str, str]) -> StateRecord | None:
    return _read(StateRecord, STATE, annotations) if STATE in annotations else None


def read_interruption(annotations: Mapping[str, str]) -> Interruption | None:
    return _read(Interruption, INTERRUPTED, annotations) if INTERRUPTED in annotations else None


def read_replacement(annotations: Mapping[str, str]) -> Replacement | None:
    return _read(Replacement, REPLACED, annotations) if REPLACED in annotations else None


def read_version(annotations: Mapping[str, str]) -> StateVersion | None:
    return _read(StateVersion, VERSION, annotations) if VERSION in annotations else None


def is_command(key: str) -> bool:
    return key.startswith(COMMAND_PREFIX) and key != OBSOLETE_GUARD


def read_commands(annotations: Mapping[str, str]) -> list[CommandRecord]:
    found = [_read(CommandRecord, key, annotations) for key in annotations if is_command(key)]
    return sorted(found, key=lambda record: record.started)


_R = TypeVar("_R", bound=_Annotation)


def _read(model: type[_R], key: str, annotations: Mapping[str, str]) -> _R:
    try:
        return model.model_validate_json(annotations[key])
    except ValidationError as error:
        raise WorkspaceError(
            f"the annotation {key} is not as we wrote it. Restore it, or remove it."
        ) from error
