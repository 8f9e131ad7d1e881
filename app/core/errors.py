"""Failures that are expected, and so are reported without a traceback."""


class FleetError(Exception):
    """An expected failure. Its message names the object or setting, the cause and the remedy."""


class Interrupted(BaseException):
    """The run has lost its lease or passed its deadline, and may make no further call.

    It is not an `Exception`, so that a reconciler's own `except Exception` cannot carry on.
    """
