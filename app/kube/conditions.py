"""Edit a list of status conditions so that an unchanged one compares equal."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field, GetCoreSchemaHandler
from pydantic_core import CoreSchema, core_schema

from app.kube.transport import Json

READY = "Ready"
_MESSAGE_CHARACTERS = 32768


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class _Stored(BaseModel, defer_build=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    changed_at: Annotated[datetime | None, Field(alias="lastTransitionTime")] = None
    generation: Annotated[int | None, Field(alias="observedGeneration")] = None


class Condition(NamedTuple):
    """A status condition, without its times. A `status` of None is written as Unknown.

    In a pydantic model it stands for a condition as Kubernetes stores it.
    """

    type: str
    status: bool | None
    reason: str
    message: str = ""

    @classmethod
    def __get_pydantic_core_schema__(cls, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        def read(given: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Condition:
            if isinstance(given, cls):
                return given
            stored = validate(given)
            status = None if stored.status == "Unknown" else stored.status == "True"
            return cls(stored.type, status, stored.reason, stored.message)

        write = core_schema.plain_serializer_function_ser_schema(
            lambda condition: _with_condition([], condition, None)[0]
        )
        return core_schema.no_info_wrap_validator_function(
            read, handler.generate_schema(_Stored), serialization=write
        )


def with_conditions(
    old: Sequence[Json] | None, conditions: Iterable[Condition], generation: int | None = None
) -> list[Json]:
    """Return the list with these conditions set. Each one's time moves only when its status does.

    For conditions that are nested, or on another object. `generation` is the one that was observed.
    """
    edited = list(old or ())
    for condition in conditions:
        edited = _with_condition(edited, condition, generation)
    return edited


def _with_condition(conditions: list[Json], new: Condition, generation: int | None) -> list[Json]:
    type, status, reason, message = new
    condition: Json = {
        "type": type,
        "status": "Unknown" if status is None else str(status),
        "reason": reason,
        "message": message[:_MESSAGE_CHARACTERS],
        "lastTransitionTime": timestamp(),
    }
    if generation is not None:
        condition["observedGeneration"] = generation
    old = next((c for c in conditions if c.get("type") == type), None)
    if old is None:
        return [*conditions, condition]
    if old.get("status") == condition["status"] and "lastTransitionTime" in old:
        condition["lastTransitionTime"] = old["lastTransitionTime"]
    return [condition if c is old else c for c in conditions]
