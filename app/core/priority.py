"""Say which keys go first."""

from enum import IntEnum


class Priority(IntEnum):
    """How soon a key runs. The values are the broker's priority steps, lowest first."""

    EXPRESS = -1
    """Traffic is going to the wrong place until this runs, as after an endpoint change."""
    URGENT = 0
    """Someone changed something."""
    BULK = 3
    """An urgent key whose source already has several waiting. The queue assigns this."""
    ROUTINE = 9
    """A relist, a resync or a poll."""
