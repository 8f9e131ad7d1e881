"""Work out what the Fleet page needs of the Kubernetes API in every namespace."""

from collections.abc import Iterator, Mapping

from app.api.definition import Definition, Permission
from app.api.permissions import Plural
from app.core.keys import Kind

_SECRET = Kind("", "Secret")


def flower_needs(definitions: Mapping[Kind, Definition], plural: Plural) -> Iterator[Permission]:
    """The right to get each object that has a page. Never a Secret, even if it has a controller."""
    for kind, definition in definitions.items():
        has_page = not definition.job and kind != _SECRET
        if has_page and (name := plural(definition.api_version, kind.name)):
            yield Permission(kind.group, name, ["get"])
