"""Generate a CustomResourceDefinition from pydantic models."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from app.kube.schema import structural_schema
from app.kube.transport import Json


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
    parts = {"spec": spec, "status": status}
    properties = {name: structural_schema(model) for name, model in parts.items() if model}
    schema = {"type": "object", "properties": properties}
    return crd_from_schema(
        api_version, kind, plural, schema, namespaced, short_names, categories, columns
    )


def crd_from_schema(
    api_version: str,
    kind: str,
    plural: str,
    schema: Json,
    namespaced: bool,
    short_names: Sequence[str],
    categories: Sequence[str],
    columns: Sequence[Json],
) -> Json:
    group, _, version = api_version.partition("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}} if "status" in schema["properties"] else {},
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


def _without_empty(fields: dict[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value}
