"""Space out the retries of a key that keeps failing."""

_FIRST_SECONDS = 0.25


def backoff_seconds(failures: int, cap_seconds: float, jitter: float) -> float:
    """Double with each failure in a row, up to the cap. `jitter`, 0 to 1, takes off up to 20%."""
    doubled: float = _FIRST_SECONDS * 2 ** min(failures - 1, 32)
    return min(doubled, cap_seconds) * (1 - 0.2 * jitter)
