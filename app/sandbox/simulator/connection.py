"""Speak as much HTTP/1.1 as AWS SDKs use: keep-alive, and bodies of a stated length.

Benchmarks share their cores with the simulator, which spends about a quarter less CPU per call
this way than on aiohttp's server: there is no task per request, and a delay is only a timer.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import cast

from app.sandbox.simulator.control import RUN_HEADER
from app.sandbox.simulator.wire import Reply, Request

_MAX_REQUEST_BYTES = 4 * 2**20
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Connection(asyncio.Protocol):
    def __init__(self, answer: Callable[[Request], Reply]) -> None:
        self._answer = answer
        self._loop = asyncio.get_running_loop()
        self._received = b""
        self._replying: asyncio.TimerHandle | None = None
        self._keep_alive = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._replying:
            self._replying.cancel()

    def data_received(self, data: bytes) -> None:
        self._received += data
        while self._received and not self._replying and not self._transport.is_closing():
            arrived = self._loop.time()
            try:
                request = self._take_request()
            except ValueError as error:
                self._keep_alive = False
                self._send(Reply.refusal(f"The simulator cannot read this request: {error}."))
                return
            if request is None:
                return
            reply = self._answer(request)
            if reply.delay_seconds:
                due = arrived + reply.delay_seconds
                self._replying = self._loop.call_at(due, self._send_late, reply)
            else:
                self._send(reply)

    def _take_request(self) -> Request | None:
        """Remove the next request from the buffer, if all of it has arrived."""
        if len(self._received) > _MAX_REQUEST_BYTES:
            raise ValueError(f"it is longer than {_MAX_REQUEST_BYTES} bytes")
        head, complete, rest = self._received.partition(b"\r\n\r\n")
        if not complete:
            return None
        first, *lines = head.decode("latin-1").split("\r\n")
        if first.count(" ") != 2:
            raise ValueError("it is not HTTP")
        method, url, version = first.split(" ")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        stated = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not stated.isdecimal():
            raise ValueError("a body needs a Content-Length")
        length = int(stated)
        if len(rest) < length:
            return None
        self._received = rest[length:]
        self._keep_alive = version == "HTTP/1.1" and headers.get("connection") != "close"
        body = rest[:length].decode(errors="replace")
        target, run = headers.get("x-amz-target"), headers.get(RUN_HEADER.lower())
        authorization, token = headers.get("authorization", ""), headers.get("x-amz-security-token")
        return Request(method, url, body, target, run, authorization, token)

    def _send_late(self, reply: Reply) -> None:
        self._replying = None
        self._send(reply)
        self.data_received(b"")

    def _send(self, reply: Reply) -> None:
        if reply.dropped:
            self._transport.abort()
            return
        body = reply.body.encode()
        lines = [f"HTTP/1.1 {reply.status} {_PHRASES[reply.status]}"]
        lines += [f"{name}: {value}" for name, value in reply.headers.items()]
        if not self._keep_alive:
            lines.append("Connection: close")
        lines.append(f"Content-Length: {len(body)}\r\n\r\n")
        self._transport.write("\r\n".join(lines).encode() + body)
        if not self._keep_alive:
            self._transport.close()
