"""Turn a pydantic model into the structural schema that a CRD needs. No I/O."""

from typing import Any

from pydantic import BaseModel

from app.kube.transport import Json

_KEPT = frozenset(
    {"type", "description", "enum", "required", "pattern", "minimum", "maximum", "default"}
    | {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
    | {"multipleOf"}
)
_FORMATS = ("date", "date-time")
"""The API server reads other formats differently from pydantic, or not at all."""
_SCALARS = ("boolean", "integer", "number", "string")
ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}


def structural_schema(model: type[BaseModel]) -> Json:
    """Return the model's schema with no references or unions, or raise ValueError."""
    schema = model.model_json_schema(by_alias=True)
    return _flatten(schema, schema.get("$defs", {}), model.__name__)


def _flatten(node: Json, definitions: Json, where: str) -> Json:
    if reference := node.get("$ref"):
        name = reference.rpartition("/")[2]
        if name not in definitions:
            raise _unfit(where, "holds itself")
        others = _without(definitions, name)
        return _flatten(definitions[name] | _without(node, "$ref"), others, where)
    if options := node.get("anyOf") or node.get("oneOf"):
        options = [option for option in options if not _is_null(option)]
        if len(options) == 1:
            return _flatten(options[0] | _without(node, "anyOf", "oneOf"), definitions, where)
        flat = [_flatten(option, definitions, where) for option in options]
        return _union(flat, where) | _keywords(node)
    return _keywords(node) | _contents(node, definitions, where)


def _keywords(node: Json) -> Json:
    flat = {k: v for k, v in node.items() if k in _KEPT or k.startswith("x-kubernetes-")}
    flat["default"] = _without_nulls(flat.get("default"))
    if flat["default"] in (None, "", [], {}):
        del flat["default"]
    if "const" in node:
        flat["enum"] = [node["const"]]
    if node.get("format") in _FORMATS:
        flat["format"] = node["format"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if exclusive in node:  # In OpenAPI 3.0 this is a flag beside the bound.
            flat |= {bound: node[exclusive], exclusive: True}
    return flat


def _contents(node: Json, definitions: Json, where: str) -> Json:
    def element(options: list[Json]) -> Json:
        if any(option != options[0] for option in options):
            raise _unfit(where, "has items of different types")
        takes_null = any(map(_is_null, options[0].get("anyOf", ())))
        return _flatten(options[0], definitions, where) | ({"nullable": True} if takes_null else {})

    if node.get("type") == "array":
        items = element(node.get("prefixItems") or [node.get("items", {})])
        is_set = node.get("uniqueItems") and items.get("type") in _SCALARS
        return {"items": items} | ({"x-kubernetes-list-type": "set"} if is_set else {})
    if fields := node.get("properties"):
        flat = {name: _flatten(v, definitions, f"{where}.{name}") for name, v in fields.items()}
        return {"properties": flat} | (ANYTHING if node.get("additionalProperties") else {})
    if by_pattern := node.get("patternProperties"):
        return {"additionalProperties": element(list(by_pattern.values()))}
    if isinstance(values := node.get("additionalProperties"), dict):
        return {"additionalProperties": element([values])}
    return ANYTHING if node.get("type", "object") == "object" else {}


def _union(options: list[Json], where: str) -> Json:
    """Return one schema that takes what any of the options takes."""
    types = {option.get("type") for option in options}
    if types == {"integer", "string"}:
        return {"x-kubernetes-int-or-string": True}
    if types == {"integer", "number"}:
        return {"type": "number"}
    if len(types) > 1 or options[0].get("type") not in _SCALARS:
        raise _unfit(where, "is a union of types that have no common schema")
    values = [value for option in options for value in option.get("enum", ())]
    is_closed = all("enum" in option for option in options)
    return {"type": options[0]["type"]} | ({"enum": values} if is_closed else {})


def _unfit(where: str, why: str) -> ValueError:
    return ValueError(
        f"{where} {why}, which a CRD cannot describe. Give each form a field of its own, or "
        "annotate the field as Any."
    )


def _is_null(node: Json) -> bool:
    return node.get("type") == "null"


def _without(node: Json, *names: str) -> Json:
    return {name: value for name, value in node.items() if name not in names}


def _without_nulls(value: Any) -> Any:
    """The API server refuses a default that holds a null field."""
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value
