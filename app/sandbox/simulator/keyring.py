"""Issue short-lived credentials, and refuse the expired and the unknown as each API does."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from app.sandbox.simulator.errors import ApiError
from app.sandbox.simulator.resources import Json

_ISSUED_PREFIX = "ASIASIM"


@dataclass
class _Session:
    token: str
    expires: datetime


class Keyring:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}

    def issue(self, seconds: float) -> Json:
        key = _ISSUED_PREFIX + secrets.token_hex(7).upper()[:13]
        session = _Session(secrets.token_urlsafe(48), datetime.now(UTC) + timedelta(0, seconds))
        self._sessions[key] = session
        return {
            "AccessKeyId": key,
            "SecretAccessKey": secrets.token_urlsafe(30),
            "SessionToken": session.token,
            "Expiration": session.expires.isoformat().replace("+00:00", "Z"),
        }

    def expire_all(self) -> None:
        """End every session at once, sooner than its holder was told."""
        for session in self._sessions.values():
            session.expires = datetime.now(UTC)

    def check(self, api: str, key: str, token: str | None, static_keys: list[str] | None) -> None:
        """Raise ApiError unless the key may call. With no `static_keys`, any such key may."""
        session = self._sessions.get(key)
        if session:
            known = token == session.token
        else:
            listed = static_keys is None or key in static_keys
            known = listed and not key.startswith(_ISSUED_PREFIX)
        if not known:
            code = "InvalidClientTokenId" if api == "sts" else "UnrecognizedClientException"
            raise ApiError(code, "The security token included in the request is invalid.")
        if session and session.expires <= datetime.now(UTC):
            code = "ExpiredToken" if api == "sts" else "ExpiredTokenException"
            raise ApiError(code, "The security token included in the request is expired")
