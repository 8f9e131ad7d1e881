"""The failures that a Workspace reports in its status."""

from app.core.errors import FleetError


class WorkspaceError(FleetError):
    """A failure whose message gives the cause and, where there is one, the remedy."""


class Postponed(Exception):
    """Nothing is wrong, but the pass cannot go on now. It is tried again shortly."""


class Gone(Exception):
    """The Workspace was removed during the pass."""
