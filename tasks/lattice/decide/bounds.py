"""Refuse a value that Lattice would refuse, before anything is written.

Lengths and patterns come from botocore's model of the API, which is read once, on first use.
A `shape` is the name of a type in that model, and `what` tells the user which value is meant.
"""

import re
from collections.abc import Mapping, Sized
from functools import cache
from typing import Any

from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal

TAGS_PER_RESOURCE = 50  # A quota that AWS does not raise. The model allows more.


def check_text(shape: str, text: str, what: str, reason: str = "UnsupportedValue") -> None:
    bounds = _bounds(shape)
    shown = repr(text if len(text) <= 60 else f"{text[:60]}...")
    if len(text) > bounds.get("max", len(text)):
        problem = f"Lattice allows {bounds['max']} characters, not {len(text)}. Shorten it."
    elif len(text) < bounds.get("min", 0):
        problem = f"Lattice needs a length of at least {bounds['min']}. Lengthen it."
    elif "pattern" in bounds and not re.fullmatch(bounds["pattern"], text):
        problem = f"Lattice takes only what matches {bounds['pattern']}. Change it to match."
    else:
        return
    raise Refusal(reason, f"{what} is {shown}, and {problem}")


def bounds_of(shape: str) -> tuple[int, int]:
    return _bounds(shape)["min"], _bounds(shape)["max"]


def check_number(shape: str, number: int, what: str) -> None:
    least, most = bounds_of(shape)
    if not least <= number <= most:
        raise Refusal("UnsupportedValue", f"{what} is {number}. Use {least} to {most}.")


def check_count(
    shape: str, items: Sized, what: str, noun: str, reason: str = "UnsupportedValue"
) -> None:
    if len(items) > (most := _bounds(shape)["max"]):
        raise Refusal(
            reason, f"{what} has {len(items)} {noun}, and Lattice allows {most}. Use fewer."
        )


def check_tags(
    tags: Mapping[str, str], ours: int, resource: str, reason: str = "QuotaExceeded"
) -> None:
    """Refuse more user tags than fit on a resource beside `ours`, the number that we add."""
    if len(tags) > (room := TAGS_PER_RESOURCE - ours):
        raise Refusal(
            reason,
            f"Annotation {names.USER_TAGS} has {len(tags)} tags, and {room} fit: {resource} "
            f"takes {TAGS_PER_RESOURCE}, and the controller needs {ours}. Use fewer.",
        )


def warm_up() -> None:
    """Read the model now. Otherwise each of the first runs would, side by side."""
    _model()


@cache
def _bounds(shape: str) -> Json:
    return dict(_model().shape_for(shape).metadata)


@cache
def _model() -> Any:
    import botocore.session  # Slow to import, and the watcher never needs it.

    return botocore.session.get_session().get_service_model("vpc-lattice")
