"""Say which keys go first."""

from enum import IntEnum


class Priority(IntEnum):
    """How soon a key runs. While several wait, each gets turns in inverse ratio to its value."""

    EXPRESS = 1
    """Traffic is going to the wrong place until this runs, as after an endpoint change."""
    URGENT = 8
    """Someone changed the object."""
    BULK = 16
    """Something that it depends on changed, or its last run asked for another soon."""
    ROUTINE = 64
    """A relist, a resync or a poll."""
    RETRY = 256
    """Its last run failed. The queue assigns this."""
