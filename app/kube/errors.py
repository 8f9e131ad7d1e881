"""How a call to the API server can fail. Only `NotFound` says that an object is absent."""

from app.core.errors import FleetError


class KubeError(FleetError):
    """A failed call to the API server. `status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after_seconds = 0.0
        """How long the server asked us to wait."""


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """The object exists already, or has changed since it was read."""


class Forbidden(KubeError):
    pass


class Expired(KubeError):
    """The server no longer has the history that a watch or a paged list needs."""


class KindNotServed(KubeError):
    """The kind's CRD is not installed."""
