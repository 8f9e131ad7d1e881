"""The ways in which a run can end early."""

from app.api import Condition, FleetError


class WorkspaceError(FleetError):
    """A failure whose message gives the cause and, where there is one, the remedy."""

    def __init__(self, message: str, *, event_message: str = "") -> None:
        """Give `event_message` if `message` differs at each retry, so that Events are counted."""
        super().__init__(message)
        self.event_message = event_message or message


class Halted(WorkspaceError):
    """A failure that lasts until a person acts. The engine counts the Workspace as stalled."""


class Waiting(Exception):
    """Nothing has failed, but the run cannot go on. The conditions say why."""

    def __init__(self, *conditions: Condition, needs_person: bool = False) -> None:
        super().__init__(conditions[0].message)
        self.conditions, self.needs_person = conditions, needs_person


class WorkspaceGone(Exception):
    """The Workspace was removed during the run."""
