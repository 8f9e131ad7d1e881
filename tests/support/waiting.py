"""Wait on a condition, with a deadline."""

import time


def until(condition, seconds=60, what=None):
    """Return the condition's first true value. An AssertionError in it means "not yet"."""
    deadline = time.monotonic() + seconds
    while True:
        failure = None
        try:
            if value := condition():
                return value
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            name = what or getattr(condition, "__name__", "the condition")
            raise AssertionError(f"Waited {seconds} s for {name}") from failure
        time.sleep(0.03)
