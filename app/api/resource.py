"""Describe a kind as a pydantic model. It then gives typed objects, and the kind's CRD."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import orjson
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from app.api.client import Json
from app.api.objects import Object
from app.api.results import PermanentError
from app.kube.conditions import READY, Condition
from app.kube.crd import crd_from_schema
from app.kube.schema import ANYTHING, structural_schema

_MOST_PROBLEMS = 10
_HEAD = ("apiVersion", "kind", "metadata")
_READY_PATH = f'.status.conditions[?(@.type=="{READY}")].status'
_READY = {"name": READY, "type": "string", "jsonPath": _READY_PATH}
_AGE = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}


class CrdOptions(NamedTuple):
    columns: Mapping[str, str]
    plural: str
    short_names: Sequence[str]
    namespaced: bool


class Resource(BaseModel):
    """The base of a controller's `model`. Add the fields `spec` and, if you like, `status`.

    The class's keywords describe its CRD. `columns` maps each heading of `kubectl get` to a field's
    path, such as `spec.size`. `plural` is guessed from the kind, unless it is given.
    """

    api_version: str = Field("", alias="apiVersion")
    kind: str = ""
    metadata: dict[str, Any] = {}

    _crd: ClassVar[CrdOptions] = CrdOptions({}, "", (), True)

    def __init_subclass__(
        cls,
        *,
        columns: Mapping[str, str] | None = None,
        plural: str = "",
        short_names: Sequence[str] = (),
        namespaced: bool = True,
    ) -> None:
        cls._crd = CrdOptions(columns or {}, plural, short_names, namespaced)

    @property
    def name(self) -> str:
        return Object(metadata=self.metadata).name

    @property
    def namespace(self) -> str:
        return Object(metadata=self.metadata).namespace

    @property
    def labels(self) -> dict[str, str]:
        return Object(metadata=self.metadata).labels

    @property
    def annotations(self) -> dict[str, str]:
        return Object(metadata=self.metadata).annotations


class Misfit(PermanentError):
    """An object does not fit its controller's model."""


_Model = TypeVar("_Model", bound=Resource)


def parse(model: type[_Model], found: Json) -> _Model:
    """Return the object as the model, or raise Misfit. An absent spec or status reads as empty."""
    fields = model.model_fields
    empty: Json = {n: {} for n in ("spec", "status") if n in fields and fields[n].is_required()}
    whole = empty | found
    if "status" not in fields:  # Or a model that forbids extra fields could have no condition.
        whole.pop("status", None)
    try:
        # From JSON, so that a strict model takes times and enums as the API server sends them.
        return model.model_validate_json(orjson.dumps(whole))
    except ValidationError as error:
        raise Misfit(describe(error)) from None


def describe(error: ValidationError) -> str:
    """Name each field and its problem. Values are left out, since one may be a secret."""
    lines = []
    for problem in error.errors()[:_MOST_PROBLEMS]:
        path = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in problem["loc"])
        text = problem["msg"].removeprefix("Value error, ").removesuffix(".")
        lines.append(f"{path[1:]}: {text}." if path else f"{text}.")
    return " ".join(lines)


def require_usable(model: object) -> None:
    if not (isinstance(model, type) and issubclass(model, Resource)):
        raise ValueError(f"model={model!r} must be a subclass of Resource, with a field spec.")
    if (status := model.model_fields.get("status")) and status.annotation:
        try:
            TypeAdapter(status.annotation).validate_python({"conditions": []})
        except ValidationError as error:
            raise ValueError(
                f"{model.__name__}.status must allow a status that has only conditions, which the "
                f"fleet may set. Give each field a default. {describe(error)}"
            ) from None


class _Status(BaseModel, defer_build=True):
    conditions: list[Condition] = []


def crd_of(model: type[Resource], api_version: str, kind: str, plural: str) -> Json:
    """Return the model's CRD. Its status always has conditions, which the fleet itself may set."""
    schema, options = structural_schema(model), model._crd
    fields = {name: field for name, field in schema["properties"].items() if name not in _HEAD}
    fields["status"] = _with_conditions(fields.get("status", ANYTHING))
    root: Json = {"type": "object", "properties": fields}
    if required := [name for name in schema.get("required", ()) if _is_needed(name, fields)]:
        root["required"] = required
    columns = [_column(model, root, *column) for column in options.columns.items()]
    columns += [column for column in (_READY, _AGE) if column["name"] not in options.columns]
    return crd_from_schema(
        api_version, kind, plural, root, options.namespaced, options.short_names, (), columns
    )


def _with_conditions(status: Json) -> Json:
    least = structural_schema(_Status)
    kept = {name: value for name, value in status.items() if name != "default"}
    return kept | least | {"properties": least["properties"] | status.get("properties", {})}


def _is_needed(name: str, fields: Json) -> bool:
    return name in fields and (name not in ("spec", "status") or "required" in fields[name])


def _column(model: type[Resource], root: Json, heading: str, path: str) -> Json:
    path, field = path.removeprefix("."), root
    for name in () if path.startswith("metadata.") else path.split("."):
        field = field.get("properties", {}).get(name) or field.get("additionalProperties", {})
        if not field:
            raise ValueError(f"{model.__name__} has no field {path}, for the column {heading}.")
    shown = field["type"] if field.get("type") in ("boolean", "integer", "number") else "string"
    is_time = field.get("format") == "date-time"
    return {"name": heading, "type": "date" if is_time else shown, "jsonPath": f".{path}"}
