"""What a reconciler can say, other than "done" (return None) and "retry" (raise)."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Requeue:
    """Run again in `after` seconds, or sooner if something changes. It is not a failure."""

    after: float

    def __post_init__(self) -> None:
        if not (isinstance(self.after, int | float) and 0 <= self.after < math.inf):
            raise ValueError(f"Requeue(after={self.after!r}) needs seconds, 0 or more.")


class PermanentError(Exception):
    """Retrying cannot help. The object waits until it, or something it depends on, changes."""


class Pending(Exception):
    """Nothing is wrong, but the run cannot go on yet. Uncaught, it acts like `Requeue(after)`."""

    def __init__(self, message: str, *, after: float = 2) -> None:
        super().__init__(message)
        self.requeue = Requeue(after)
