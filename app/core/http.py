"""Send HTTP requests through libcurl, over connections that are kept open.

A request costs about half the CPU that it does with urllib3. It is sent at most once, and no
redirect is followed, so the caller alone decides what is safe to repeat.
"""

import os
import select
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import certifi
import pycurl

KEPT_CONNECTIONS = 128
"""The most that a pool keeps open between requests. A request never waits for one."""
_KEPT_SECONDS = 90
"""Or a pool would keep for ever what its busiest moment needed."""

Pem = Path | bytes | None
"""A file, or its content."""


class NoAnswer(Exception):
    """The request may or may not have reached the server."""


class Response(NamedTuple):
    status: int
    header_lines: list[bytes]
    body: bytes

    @property
    def headers(self) -> list[tuple[str, str]]:
        """Names are in lower case, and may repeat."""
        lines = (line.decode(errors="replace").partition(":") for line in self.header_lines)
        return [(name.lower(), value.strip()) for name, colon, value in lines if colon]


@dataclass(frozen=True)
class Endpoint:
    """How to reach one server."""

    url: str
    proxy: str | None = None
    """None means no proxy, whatever the environment says."""
    authorities: Pem = None
    """The only ones to trust. None means the system's."""
    verify: bool = True
    certificate: Pem = None
    key: Pem = field(default=None, repr=False)
    server_name: str = ""
    """The name in the server's certificate, if it is not the URL's."""


class ConnectionPool:
    """Threads may share one. A `target` is a path with its query."""

    def __init__(self, endpoint: Endpoint, *, connect_seconds: float) -> None:
        self.endpoint = endpoint
        self._idle: deque[tuple[float, pycurl.Curl]] = deque(maxlen=KEPT_CONNECTIONS)
        """Each with the time of its last use, the latest last. Dropping one closes it."""
        self._options = _options(endpoint) | {pycurl.CONNECTTIMEOUT_MS: int(connect_seconds * 1000)}
        # A header with no value keeps libcurl from adding its own.
        self._headers = ["Expect:", "Content-Type:"]
        url, name = urlsplit(endpoint.url), endpoint.server_name
        if name and url.scheme == "https":
            self._options[pycurl.CONNECT_TO] = [f"::{url.netloc}{'' if url.port else ':443'}"]
            self._headers.append(f"Host: {url.netloc}")
            url = url._replace(netloc=f"[{name}]" if ":" in name else name)
        self._origin = f"{url.scheme}://{url.netloc}"

    def request(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout_seconds: float,
        *,
        large: bool = False,
    ) -> Response:
        """Return the answer, or raise NoAnswer.

        The timeout is for the whole exchange, or for each silence if the answer may be `large`.
        """
        try:
            _, curl = self._idle.pop()
        except IndexError:
            curl = self._new_handle()
        lines, chunks = self._prepare(curl, method, target, headers, body)
        curl.setopt(pycurl.TIMEOUT_MS, 0 if large else max(1, int(timeout_seconds * 1000)))
        curl.setopt(pycurl.NOPROGRESS, not large)
        if large:
            curl.setopt(pycurl.XFERINFOFUNCTION, _silence_alarm(timeout_seconds))
        try:
            curl.perform()
        except pycurl.error as error:
            curl.close()
            if error.args[0] == pycurl.E_PEER_FAILED_VERIFICATION:
                self.drop_connections()  # Each handle caches a file's authorities for a day.
            raise _no_answer(*error.args) from None
        response = _drain(curl, lines, chunks)
        self._idle.append((now := time.monotonic(), curl))
        with suppress(IndexError):  # Other threads took the rest.
            while self._idle[0][0] < now - _KEPT_SECONDS:
                self._idle.popleft()
        return response

    def drop_connections(self) -> None:
        """Have the next request connect anew, and so read the certificates' files again."""
        self._idle.clear()

    def stream(
        self, target: str, headers: Mapping[str, str], silence_seconds: float
    ) -> Iterator[Response]:
        """Yield the answer to a GET a piece at a time, the last piece empty. Raises NoAnswer."""
        with closing(self._new_handle()) as curl, closing(pycurl.CurlMulti()) as multi:
            lines, chunks = self._prepare(curl, "GET", target, headers, None)
            deadline = time.monotonic() + silence_seconds
            for _ in _drive(multi, curl):
                if chunks:
                    yield _drain(curl, lines, chunks)
                    deadline = time.monotonic() + silence_seconds
                elif time.monotonic() > deadline:
                    raise NoAnswer("the connection timed out")
            for _, code, text in multi.info_read()[2]:
                raise _no_answer(code, text)
            yield _drain(curl, lines, chunks)

    def _new_handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        curl.unsetopt(pycurl.CAINFO)  # These name folders of the machine that built libcurl.
        curl.unsetopt(pycurl.CAPATH)
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl

    def _prepare(
        self,
        curl: pycurl.Curl,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> tuple[list[bytes], list[bytes]]:
        """Return the lists that will be filled with the header's lines and the body's chunks."""
        given = [f"{name}: {value}" for name, value in headers.items()]
        if any("\n" in line or "\r" in line for line in given):
            raise NoAnswer("the request was not sent, because a key or token holds a line break")
        # When a kept connection closes with no answer, libcurl would connect again and resend.
        sends = iter([pycurl.PREREQFUNC_OK])
        curl.setopt(pycurl.PREREQFUNCTION, lambda *_: next(sends, pycurl.PREREQFUNC_ABORT))
        curl.setopt(pycurl.URL, self._origin + target)
        curl.setopt(pycurl.HTTPHEADER, given + self._headers)
        if body is None:
            curl.setopt(pycurl.HTTPGET, True)
        else:
            curl.setopt(pycurl.POSTFIELDS, body)
        curl.setopt(pycurl.CUSTOMREQUEST, method)
        lines, chunks = list[bytes](), list[bytes]()
        curl.setopt(pycurl.HEADERFUNCTION, lines.append)
        curl.setopt(pycurl.WRITEFUNCTION, chunks.append)
        return lines, chunks


def _options(endpoint: Endpoint) -> dict[int, object]:
    system = ssl.get_default_verify_paths()
    options: dict[int, object] = {
        pycurl.NOSIGNAL: True,
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.PATH_AS_IS: True,
        pycurl.TCP_KEEPALIVE: True,  # Or a load balancer may drop an idle connection.
        pycurl.PROXY: endpoint.proxy or "",
        pycurl.NOPROXY: "",
        pycurl.SSL_VERIFYPEER: endpoint.verify,
        pycurl.SSL_VERIFYHOST: 2 if endpoint.verify else 0,
        # A resumed session would keep the identity of a certificate that has been replaced.
        pycurl.SSL_SESSIONID_CACHE: False,
    }
    if system.capath and not endpoint.authorities:
        options[pycurl.CAPATH] = system.capath
    # The Python that python.org gives for a Mac knows of no authorities of the system's.
    authorities = endpoint.authorities or system.cafile or (not system.capath and certifi.where())
    for pem, as_file, as_content in (
        (authorities, pycurl.CAINFO, pycurl.CAINFO_BLOB),
        (authorities, pycurl.PROXY_CAINFO, pycurl.PROXY_CAINFO_BLOB),
        (endpoint.certificate, pycurl.SSLCERT, pycurl.SSLCERT_BLOB),
        (endpoint.key, pycurl.SSLKEY, pycurl.SSLKEY_BLOB),
    ):
        if pem:
            options |= {as_content: pem} if isinstance(pem, bytes) else {as_file: os.fsencode(pem)}
    return options


def _silence_alarm(seconds: float) -> Callable[[int, int, int, int], bool]:
    """Make a progress callback, which ends the transfer by returning true."""
    known, deadline = 0, time.monotonic() + seconds

    def is_silent(_total: int, received: int, _to_send: int, _sent: int) -> bool:
        nonlocal known, deadline
        if received > known:
            known, deadline = received, time.monotonic() + seconds
        return time.monotonic() > deadline

    return is_silent


def _drive(multi: pycurl.CurlMulti, curl: pycurl.Curl) -> Iterator[None]:
    """Run a transfer to its end, yielding after each step. `select` fails past 1,024 files."""
    poller = select.poll()

    def follow(wanted: int, socket: int, *_: object) -> None:
        if wanted == pycurl.POLL_REMOVE:
            poller.unregister(socket)
        else:
            reading = select.POLLIN if wanted & pycurl.POLL_IN else 0
            poller.register(socket, reading | (select.POLLOUT if wanted & pycurl.POLL_OUT else 0))

    multi.setopt(pycurl.M_SOCKETFUNCTION, follow)
    multi.add_handle(curl)
    running = 1
    while running:
        due_ms = multi.timeout()
        ready = poller.poll(1000 if due_ms < 0 else min(due_ms, 1000))
        _, running = multi.socket_action(ready[0][0] if ready else pycurl.SOCKET_TIMEOUT, 0)
        yield


def _drain(curl: pycurl.Curl, lines: list[bytes], chunks: list[bytes]) -> Response:
    body = b"".join(chunks)
    chunks.clear()
    return Response(curl.getinfo(pycurl.RESPONSE_CODE), lines, body)


def _no_answer(code: int, text: str = "") -> NoAnswer:
    is_ours = code == pycurl.E_ABORTED_BY_CALLBACK
    return NoAnswer("the connection closed, or timed out" if is_ours else text)
