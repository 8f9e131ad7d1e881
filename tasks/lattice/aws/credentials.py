"""Hold the process's AWS credentials, from whichever source botocore's chain finds.

botocore renews them before they expire. When AWS refuses them all the same, or none can be had,
the chain is searched again from the start, so a repaired source needs no restart.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from tasks.lattice.aws import diagnosis
from tasks.lattice.aws.errors import CredentialsError

log = logging.getLogger(__name__)

Keys = Any
"""botocore's ReadOnlyCredentials."""

# A failure stands this long, so that the runs which wait for one fetch do not each repeat it.
_PAUSE_SECONDS = 2.0


class CredentialCache:
    """Finds, keeps and renews credentials. Threads may share one.

    `new_session` makes a botocore session that has read nothing yet.
    """

    def __init__(self, new_session: Callable[[], Any]) -> None:
        self._new_session = new_session
        self._lock = threading.Lock()
        self._held: _LoadedCredentials | None = None
        self._failure, self._paused_until = "", 0.0

    def keys(self) -> Keys:
        """The keys to sign with. Raises CredentialsError."""
        return (self._held or self._search()).keys()

    def renew(self, refused: Keys) -> bool:
        """Replace keys that AWS refused. Return False if the source has only the same ones."""
        with self._lock:
            if self._held and self._held.latest == refused:
                self._held = None
        return bool(self.keys() != refused)

    def give_up(self, code: str) -> CredentialsError:
        """Explain a refusal that renewing did not cure, and pause before the next search."""
        with self._lock:
            if self._held:
                self._pause(diagnosis.refusal(self._held.source, code))
            return CredentialsError(self._failure or diagnosis.refusal(diagnosis.UNKNOWN, code))

    def _search(self) -> "_LoadedCredentials":
        with self._lock:
            if self._held is None and time.monotonic() >= self._paused_until:
                try:
                    self._held, self._failure = _first_source(self._new_session), ""
                except CredentialsError as error:
                    self._pause(str(error))
            if self._held is None:
                raise CredentialsError(self._failure)
            return self._held

    def _pause(self, failure: str) -> None:
        self._held, self._failure = None, failure
        self._paused_until = time.monotonic() + _PAUSE_SECONDS


class _LoadedCredentials:
    """Credentials that a source has given at least once."""

    def __init__(self, source: diagnosis.CredentialSource, found: Any) -> None:
        self.source, self._found = source, found
        self.latest: Keys = found.get_frozen_credentials()
        self._warned_of: Keys = None

    def keys(self) -> Keys:
        """If an early renewal fails, the latest keys serve for as long as AWS takes them."""
        try:
            self.latest = self._found.get_frozen_credentials()
        except Exception as error:
            if self._warned_of != self.latest:
                self._warned_of = self.latest
                problem = diagnosis.failure(self.source, error)
                log.warning("%s The last credentials serve until they expire.", problem)
        return self.latest


def _first_source(new_session: Callable[[], Any]) -> _LoadedCredentials:
    source = diagnosis.configuration()
    try:
        session = new_session()
        for provider in session.get_component("credential_provider").providers:
            source = diagnosis.source(provider.METHOD, session.get_scoped_config())
            if (found := provider.load()) is not None:
                held = _LoadedCredentials(source, found)
                log.info("AWS credentials come from %s", source.name)
                return held
    except Exception as error:  # Besides botocore's own: OSError, ValueError, KeyError and more.
        raise CredentialsError(diagnosis.failure(source, error)) from None
    raise CredentialsError(diagnosis.NONE_FOUND)
