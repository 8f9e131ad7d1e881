"""The one error that the sandbox raises."""

from app.core.errors import FleetError


class SandboxError(FleetError):
    """The sandbox cannot go on. The message is written for the user and needs no traceback."""
