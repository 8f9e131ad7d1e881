"""Download one file over HTTP, within the size limit."""

import hashlib
import netrc
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import requests
import urllib3
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from tasks.terraform.decide.environment import CERTIFICATE_VARIABLES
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
    file, env = fetcher.scratch / "download", fetcher.launcher.env
    headers = {"Accept-Encoding": "identity"} | ({"If-None-Match": etag} if etag else {})
    try:
        with _Session(env, fetcher.scratch) as session:
            response = session.get(
                url, headers=headers, auth=_login(url, env), stream=True, timeout=_SILENCE_SECONDS
            )
            with response:
                if etag and response.status_code == HTTPStatus.NOT_MODIFIED:
                    return None
                if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                    raise OSError(f"HTTP Error {response.status_code}: {response.reason}")
                _save(response, file, fetcher)
    except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
        # The error that requests wraps around the cause repeats the query, which may be signed.
        cause = getattr(next(iter(error.args), None), "reason", error)
        raise WorkspaceError(f"cannot download {url.partition('?')[0]}: {cause}") from error
    answered = response.headers
    return Download(file, answered.get("ETag", ""), answered.get("X-Terraform-Get", ""))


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


class _Session(requests.Session):
    """Takes proxies and authorities from the Workspace's environment, and not from the worker's."""

    def __init__(self, env: Mapping[str, str], scratch: Path) -> None:
        super().__init__()
        self.trust_env, self.verify = False, _authorities(env, scratch)
        # The Workspace's own variables come last, so they win in either letter case.
        lowered = {name.lower(): value for name, value in env.items()}
        self._proxies = {
            kind: lowered[f"{kind}_proxy"]
            for kind in ("http", "https", "all", "no")
            if lowered.get(f"{kind}_proxy")
        }

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Choose the proxy afresh for each redirect."""
        host = urlsplit(request.url or "").netloc.rpartition("@")[2]
        is_direct = proxy_bypass_environment(host, self._proxies)
        options["proxies"] = {} if is_direct else self._proxies
        return super().send(request, **options)


def _authorities(env: Mapping[str, str], scratch: Path) -> str:
    """Return a file of the system's certificates, and of those that the environment names."""
    system = ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
    named = [Path(env[name]) for name in CERTIFICATE_VARIABLES if env.get(name)]
    files = [file for path in named for file in (path.iterdir() if path.is_dir() else [path])]
    bundle = scratch / "authorities.pem"
    with bundle.open("wb") as joined:
        for file in filter(Path.is_file, (Path(system), *files)):
            with file.open("rb") as source:
                joined.write(source.read(limits.CREDENTIAL_BYTES) + b"\n")
    return str(bundle)


def _login(url: str, env: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the host's entry in .netrc, unless the address has a login of its own."""
    parts = urlsplit(url)
    try:
        entries = netrc.netrc(env.get("NETRC") or f"{env.get('HOME')}/.netrc")
    except (OSError, netrc.NetrcParseError):
        return None
    entry = None if parts.username else entries.authenticators(parts.hostname or "")
    return (entry[0], entry[2]) if entry else None


def _save(response: requests.Response, file: Path, fetcher: Fetcher) -> None:
    _check(response.raw.length_remaining or 0)
    with file.open("wb") as saved:
        while chunk := response.raw.read1(limits.MIB, decode_content=False):
            fetcher.raise_if_stopped()
            _check(saved.tell() + len(chunk))
            saved.write(chunk)


def _check(size: int) -> None:
    if size > limits.DOWNLOAD_BYTES:
        raise WorkspaceError(
            f"the download is over the limit of {limits.in_words(limits.DOWNLOAD_BYTES)}. Publish "
            "the module without the files that it does not need."
        )
