"""Wait on a condition, with a deadline."""

import time


def until(condition, seconds=60, what=None, pause_seconds=0.03):
    """Return the condition's first true value. An AssertionError in it means "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        failure, asked_at = None, time.monotonic()
        try:
            if value := condition():
                return value
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            name = what or getattr(condition, "__name__", "the condition")
            raise AssertionError(f"Waited {seconds} s for {name}") from failure
        # A costly look must leave the CPU to whatever is being waited for.
        time.sleep(max(pause_seconds, min(2 * (time.monotonic() - asked_at), 0.5)))
