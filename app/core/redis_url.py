"""Check a Redis URL, read its TLS options, and print one with no part of its password."""

import inspect
import re
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

from redis.connection import SSLConnection, parse_url

_TLS_OPTIONS = {name for name in inspect.signature(SSLConnection).parameters if "ssl_" in name}
# Both redis-py and Celery read the URL, and these are the options that neither refuses.
_OPTIONS = {
    "redis": set(),
    "rediss": _TLS_OPTIONS,
    "sentinel": {*_TLS_OPTIONS, "connect_timeout", "heartbeat"},
}
_NEXT_SENTINEL = ";(?=sentinel://)"

_FORM = (
    "Set it to redis://[:password@]host:port/db, the same with rediss://, or "
    "sentinel://host:port/db;sentinel://host:port/db"
)
_ENCODE = "Percent-encode the password: write ; as %3B, / as %2F, ? as %3F, # as %23 and [ as %5B"


def remedy_for(url: str) -> str | None:
    """Say how to put the URL right, or return None if it is. The answer quotes none of it."""
    return next(filter(None, map(_remedy_for_one, re.split(_NEXT_SENTINEL, url))), None)


def sentinel_tls(url: str) -> dict[str, Any]:
    """Return the TLS options for the Sentinels and the primary. With none, TLS is off."""
    query = "&".join(urlsplit(one).query for one in url.split(";"))
    given = parse_url(f"rediss://any?{query}")
    options = {name: value for name, value in given.items() if name in _TLS_OPTIONS}
    return options and {"ssl_cert_reqs": "required", **options}


def without_password(text: str) -> str:
    """Mask whatever may be a password, however malformed the URL around it is."""
    return ";".join(map(_masked, re.split(_NEXT_SENTINEL, text)))


def _remedy_for_one(url: str) -> str | None:
    if re.search(r"[?&](password|username)=", url):
        return "Put the user and password before the host, as in redis://user:password@host:port/db"
    credentials = url.partition("://")[2].rpartition("@")[0]
    if re.search(r"[;/?#\[\]]", credentials) and "?ssl_" not in credentials:
        return _ENCODE
    try:
        parts = urlsplit(url)
        if ";" in url or not _is_address(parts):
            return _FORM
    except ValueError:
        return _FORM
    if parse_qs(parts.query).keys() - _OPTIONS[parts.scheme]:
        return "Remove the options after the ?. Only ssl_ options are taken, with rediss:// or sentinel://"
    return None


def _is_address(parts: SplitResult) -> bool:
    has_database = re.fullmatch(r"/?[0-9]*", parts.path)
    return bool(parts.scheme in _OPTIONS and parts.hostname and parts.port != 0 and has_database)


def _masked(url: str) -> str:
    scheme = found[0] if (found := re.match(r"\w+://", url)) else ""
    credentials, at, address = url.removeprefix(scheme).rpartition("@")
    if "?" in credentials:
        return f"{scheme}***"  # What follows the @ may be the end of a password in the options.
    if scheme:
        address = re.sub(r"\?.*", "?***", address, flags=re.DOTALL)
        if not at and re.match(r"[^\[:]*:(?![0-9]+(/|\?|$))", address):
            return f"{scheme}***"  # That is no port, so it may be a password without its host.
    return f"{scheme}{'***@' if at else ''}{address}"
