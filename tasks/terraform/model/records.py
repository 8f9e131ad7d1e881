"""What we record on a Workspace, in annotations, so that it outlives Redis and every worker.

`reconfleet.io/state` says which state the Workspace has been using. Each command that may take
the state lock has a `reconfleet.io/run-<id>` from before it starts until its result is recorded.
One that remains is the trace of a crash, and the evidence on which its lock may be released.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from tasks.terraform.model.errors import WorkspaceError

STATE = "reconfleet.io/state"
RUN_PREFIX = "reconfleet.io/run-"
APPLIED_BY = "reconfleet.io/applied-by"
FORGET_STATE = "reconfleet.io/forget-state"


class _Record(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def annotation(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


class StateRecord(_Record):
    address: str
    lineage: str = ""
    """Set if it held a resource or an output when we last saw it."""


class Pod(_Record):
    namespace: str
    name: str
    uid: str


class Run(_Record):
    id: str
    command: str
    replica: str
    who: str
    """The `user@host` that the CLI writes into a lock."""
    token: str
    """The work directory's token."""
    pod: Pod | None = None
    started: AwareDatetime
    renewed: AwareDatetime
    ended: bool = False
    """We saw the process exit, at `renewed`, but it may have left its lock or its state behind."""
    harmless: bool = False
    """It cannot have changed a state or a resource. At most it holds the lock."""
    unsaved: bool = False
    """It could not save its state. Nothing may run until that state is pushed."""

    @property
    def key(self) -> str:
        return RUN_PREFIX + self.id

    def at(self, now: datetime, **changes: bool) -> "Run":
        return self.model_copy(update={"renewed": now, **changes})


def read_state_record(annotations: Mapping[str, str]) -> StateRecord | None:
    return _read(StateRecord, STATE, annotations) if STATE in annotations else None


def read_runs(annotations: Mapping[str, str]) -> list[Run]:
    runs = [_read(Run, key, annotations) for key in annotations if key.startswith(RUN_PREFIX)]
    return sorted(runs, key=lambda run: run.started)


_R = TypeVar("_R", bound=_Record)


def _read(model: type[_R], key: str, annotations: Mapping[str, str]) -> _R:
    try:
        return model.model_validate_json(annotations[key])
    except ValidationError as error:
        raise WorkspaceError(
            f"the annotation {key} is not as we wrote it. Restore it, or remove it."
        ) from error
