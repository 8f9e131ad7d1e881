"""Generate a CustomResourceDefinition from pydantic models."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from app.kube.transport import Json

_KEPT = frozenset(
    {"type", "description", "enum", "required", "pattern", "minimum", "maximum", "default"}
    | {"minLength", "maxLength", "minItems", "maxItems"}
)
_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}


def crd_from_models(
    api_version: str,
    kind: str,
    plural: str,
    *,
    spec: type[BaseModel] | None,
    status: type[BaseModel] | None,
    namespaced: bool = True,
    short_names: Sequence[str] = (),
    categories: Sequence[str] = (),
    columns: Sequence[Json] = (),
) -> Json:
    """Return a CustomResourceDefinition whose spec and status are these pydantic models."""
    group, _, version = api_version.partition("/")
    parts = {"spec": spec, "status": status}
    properties = {name: structural_schema(model) for name, model in parts.items() if model}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        "subresources": {"status": {}} if status else {},
        "additionalPrinterColumns": list(columns),
    }
    names = {
        "kind": kind,
        "plural": plural,
        "singular": kind.lower(),
        "shortNames": list(short_names),
        "categories": list(categories),
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "names": _without_empty(names),
            "scope": "Namespaced" if namespaced else "Cluster",
            "versions": [_without_empty(served)],
        },
    }


def structural_schema(model: type[BaseModel]) -> Json:
    """Return the model's JSON schema with no references or unions, as Kubernetes requires."""
    schema = model.model_json_schema(by_alias=True)
    return _flatten(schema, schema.get("$defs", {}))


def _flatten(node: Json, definitions: Json) -> Json:
    if reference := node.get("$ref"):
        rest = {name: value for name, value in node.items() if name != "$ref"}
        return _flatten({**definitions[reference.rpartition("/")[2]], **rest}, definitions)
    if options := [option for option in node.get("anyOf", []) if option.get("type") != "null"]:
        rest = {name: value for name, value in node.items() if name != "anyOf"}
        return _flatten({**options[0], **rest} if len(options) == 1 else rest, definitions)
    flat = {k: v for k, v in node.items() if k in _KEPT or k.startswith("x-kubernetes-")}
    if flat.get("default") in (None, "", [], {}):
        flat.pop("default", None)
    if "const" in node:
        flat["enum"] = [node["const"]]
    if "items" in node:
        flat["items"] = _flatten(node["items"], definitions)
    if fields := node.get("properties"):
        flat["properties"] = {name: _flatten(value, definitions) for name, value in fields.items()}
    elif isinstance(values := node.get("additionalProperties"), dict):
        flat["additionalProperties"] = _flatten(values, definitions)
    elif flat.get("type", "object") == "object":
        flat |= _ANYTHING
    return flat


def _without_empty(fields: dict[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value}
