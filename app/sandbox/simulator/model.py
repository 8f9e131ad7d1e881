"""Hold requests and replies against botocore's description of an API.

boto3 checks types, required members and minimums before it sends. AWS checks the rest, so
patterns, maximums and enums are checked here.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import ModuleType
from typing import Any

from botocore import xform_name
from botocore.loaders import Loader

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.errors import invalid
from app.sandbox.simulator.resources import Json

_TYPES: dict[str, Any] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
}


@dataclass(frozen=True)
class Operation:
    api: "Api"
    name: str
    spec: Json
    handler: Callable[[Account, Json], Json] | None

    @property
    def writes(self) -> bool:
        return not self.name.startswith(("Get", "List", "Describe", "Assume"))

    @cached_property
    def url_members(self) -> Json:
        """The parameters that travel in the path or the query."""
        members = self.api.shapes[self.spec["input"]["shape"]]["members"]
        return {name: member for name, member in members.items() if "location" in member}

    def checked(self, params: Json) -> Json:
        """Return the parameters that the model knows, or raise a ValidationException."""
        return dict(_check(self.api.shapes, self.spec["input"], params, ""))

    def reply(self, fields: Json) -> Json:
        """Keep only the fields that this operation returns."""
        if "output" not in self.spec:
            return {}
        shapes = self.api.shapes
        members = shapes[self.spec["output"]["shape"]]["members"]
        reply = _only(fields, members)
        for name, value in reply.items():
            if value and isinstance(value, list) and isinstance(value[0], dict):
                summary = shapes[shapes[members[name]["shape"]]["member"]["shape"]]["members"]
                reply[name] = [_only(item, summary) for item in value]
        return reply


class Api:
    def __init__(self, name: str, service: str, modules: Sequence[ModuleType]) -> None:
        model = Loader().load_service_model(service, "service-2")
        self.name = name
        self.shapes: Json = model["shapes"]
        self.target_prefix: str | None = model["metadata"].get("targetPrefix")
        functions = {key: value for module in modules for key, value in vars(module).items()}
        self.operations = {
            operation: Operation(self, operation, spec, functions.get(xform_name(operation)))
            for operation, spec in model["operations"].items()
        }


def _only(fields: Json, members: Json) -> Json:
    return {name: value for name, value in fields.items() if name in members and value is not None}


def _check(shapes: Json, reference: Json, value: Any, path: str) -> Any:
    shape = shapes[reference["shape"]]
    kind = shape["type"]
    if kind not in _TYPES:
        return value
    if type(value) is not _TYPES[kind]:
        raise invalid(f"{path} must be of type {kind}", "cannotParse")
    if kind == "structure":
        return _check_structure(shapes, shape, value, path)
    _check_constraints(shape, value, path)
    if kind == "list":
        member = shape["member"]
        return [_check(shapes, member, item, f"{path}[{i}]") for i, item in enumerate(value)]
    if kind == "map":
        for key, item in value.items():
            _check(shapes, shape["key"], key, f"A key of {path}")
            _check(shapes, shape["value"], item, f"{path}[{key}]")
    return value


def _check_structure(shapes: Json, shape: Json, value: Json, path: str) -> Json:
    members = shape["members"]
    prefix = f"{path}." if path else ""
    given = _only(value, members)
    for name in shape.get("required", ()):
        if name not in given:
            raise invalid(f"{prefix}{name} is required")
    if shape.get("union") and len(given) != 1:
        raise invalid(f"{path} must have exactly one of: {', '.join(members)}")
    return {
        name: _check(shapes, members[name], item, prefix + name) for name, item in given.items()
    }


def _check_constraints(shape: Json, value: Any, path: str) -> None:
    size, measure = (value, "be") if isinstance(value, int) else (len(value), "have a length of")
    if size < shape.get("min", size):
        raise invalid(f"{path} must {measure} at least {shape['min']}, not {size}")
    if size > shape.get("max", size):
        raise invalid(f"{path} must {measure} at most {shape['max']}, not {size}")
    if "enum" in shape and value not in shape["enum"]:
        raise invalid(f"{path} must be one of {', '.join(shape['enum'])}, not {value!r}")
    if "pattern" in shape and not _compiled(shape["pattern"]).fullmatch(value):
        raise invalid(f"{path} must match {shape['pattern']}, and {value!r} does not")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Python lacks Java's Unicode classes, which ACM's tag patterns use.
    return re.compile(".*" if r"\p{" in pattern else pattern)
