"""How a call to AWS can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from app.api import FleetError

NOT_FOUND = "ResourceNotFoundException"
CONFLICT = "ConflictException"
DENIED = "AccessDeniedException"
BAD_CREDENTIALS = "BadCredentials"
NO_ANSWER = "NoAnswer"


class Answer(NamedTuple):
    status: int
    """HTTP's, or 0 if no answer came."""
    code: str
    """The error's code, or "" for a success."""
    body: dict[str, Any]
    """The result, or the error with its `Message`."""


class CredentialsError(FleetError):
    """No credentials can be had, or AWS refuses them. A call reports this as an AwsError."""


class AwsError(FleetError):
    """AWS refused a call, or did not answer. Without an answer, the call may have worked."""

    def __init__(self, operation: str, code: str, message: str) -> None:
        super().__init__(f"{operation} failed with {code}: {message}")
        self.operation = operation
        self.code = code


@contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    """Leave the block quietly when AWS answers with one of the error codes."""
    try:
        yield
    except AwsError as error:
        if error.code not in codes:
            raise
