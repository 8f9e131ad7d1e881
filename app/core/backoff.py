"""Space out the retries of a key that keeps failing."""

_FIRST_SECONDS = 0.25


def backoff_seconds(failures: int, cap_seconds: float, jitter: float) -> float:
    """Return a wait that doubles with each failure. `jitter`, 0 to 1, takes off up to 20%."""
    doubled: float = _FIRST_SECONDS * 2 ** min(failures - 1, 32)
    return min(doubled, cap_seconds) * (1 - 0.2 * jitter)
