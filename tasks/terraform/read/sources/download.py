"""Download one file over HTTP, within the size limit."""

import base64
import hashlib
import http.client
import netrc
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.read.sources.fetcher import Fetcher

_SILENCE_SECONDS = 30
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256", 96: "sha384", 128: "sha512"}


@dataclass(frozen=True)
class Download:
    file: Path
    etag: str
    redirect: str
    """The address in an X-Terraform-Get header."""


def download(url: str, fetcher: Fetcher, etag: str = "") -> Download | None:
    """Return None if the server says that the content still has `etag`."""
    file = fetcher.scratch / "download"
    try:
        request = _request(url, fetcher.launcher.env, etag)
        with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as response:
            _save(response, file, fetcher)
            headers = response.headers
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            if etag and error.code == http.client.NOT_MODIFIED:
                return None
        raise WorkspaceError(f"cannot download {url.partition('?')[0]}: {error}") from error
    return Download(file, headers.get("ETag", ""), headers.get("X-Terraform-Get", ""))


def verify(file: Path, checksum: str) -> None:
    """Check a file against `algorithm:hex`, or bare hex."""
    expected = checksum.rpartition(":")[2].lower()
    if len(expected) not in _ALGORITHMS:
        raise WorkspaceError(f"cannot use the checksum {checksum!r}. Give it as sha256:<hex>.")
    with file.open("rb") as content:
        actual = hashlib.file_digest(content, _ALGORITHMS[len(expected)]).hexdigest()
    if actual != expected:
        raise WorkspaceError(
            f"the download's checksum is {actual}, not {expected}. Check what the address serves."
        )


def _request(url: str, env: Mapping[str, str], etag: str) -> urllib.request.Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError("only http and https are allowed")
    request = urllib.request.Request(
        parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    )
    if parts.username:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    else:
        login = _netrc_login(parts.hostname or "", env)
    if login:
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    if etag:
        request.add_header("If-None-Match", etag)
    return request


def _netrc_login(host: str, env: Mapping[str, str]) -> str:
    try:
        entry = netrc.netrc(env.get("NETRC") or f"{env.get('HOME')}/.netrc").authenticators(host)
    except (OSError, netrc.NetrcParseError):
        return ""
    return f"{entry[0]}:{entry[2]}" if entry else ""


def _save(response: http.client.HTTPResponse, file: Path, fetcher: Fetcher) -> None:
    promised, size = response.length or 0, 0
    _check(promised)
    with file.open("wb") as saved:
        while chunk := response.read1(limits.MIB):
            fetcher.raise_if_stopped()
            size += len(chunk)
            _check(size)
            saved.write(chunk)
    if size < promised:
        raise ConnectionError(f"the server sent {size} of {promised} bytes")


def _check(size: int) -> None:
    if size > limits.DOWNLOAD_BYTES:
        raise WorkspaceError(
            f"the download is over the limit of {limits.in_words(limits.DOWNLOAD_BYTES)}. Publish "
            "the module without the files that it does not need."
        )
