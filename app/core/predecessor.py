"""Describe a controller that a plug-in replaces."""

from collections.abc import Sequence
from typing import NamedTuple


class Predecessor(NamedTuple):
    """An older controller of the same objects. None of them runs while it does."""

    lease: str
    """The name of the Lease that its leader holds."""
    namespaces: Sequence[str] = ()
    """Where it is usually installed. By default, the fleet's own namespace."""
    image: str = ""
    """If it may run without its Lease, a part of its image's name, by which its pod is known."""
