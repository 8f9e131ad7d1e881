"""Serve AdmissionReviews over TLS."""

import json
import logging
import socket
import ssl
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from app.api.client import Json
from app.core.errors import FleetError

log = logging.getLogger(__name__)

Reviewer = Callable[[Json], Json]
"""Given an AdmissionRequest, it returns the AdmissionResponse, which may lack its `uid`."""

_MOST_BYTES = 8 << 20  # The API server accepts objects of up to 3 MiB.
_SILENCE_SECONDS = 5


class ServingCertificate:
    """tls.crt and tls.key in a folder, read again when they change."""

    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        try:
            self._stamp, self._context = self._modified(), self._load()
        except OSError as error:
            raise FleetError(
                f"Cannot use tls.crt and tls.key in {folder}: {error}. "
                "Give --cert-dir a folder that holds a certificate and its key, as PEM."
            ) from None

    def context(self) -> ssl.SSLContext:
        try:
            if (stamp := self._modified()) != self._stamp:
                self._context, self._stamp = self._load(), stamp
        except OSError as error:
            log.warning("Keeping the old certificate, as the new one is unusable: %s", error)
        return self._context

    def _modified(self) -> list[int]:
        return [file.stat().st_mtime_ns for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self._files)
        return context


class Webhook(ThreadingHTTPServer):
    """Each connection carries one request, so closing the server waits only for real work."""

    daemon_threads = False
    request_queue_size = 512

    def __init__(
        self,
        address: str,
        port: int,
        certificate: ServingCertificate,
        reviewers: Mapping[str, Reviewer],
    ) -> None:
        """`reviewers` are by path."""
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._certificate, self.reviewers = certificate, reviewers
        try:
            super().__init__((address, port), _Handler)
        except OSError as error:
            raise FleetError(
                f"Cannot listen on {address} port {port}: {error.strerror}. "
                "Change --port or BIND_ADDRESS."
            ) from None

    def finish_request(self, request: Any, client_address: Any) -> None:
        # The handshake is here, on the connection's own thread, so a silent client stalls no other.
        request.settimeout(_SILENCE_SECONDS)
        try:
            with self._certificate.context().wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            log.debug("A connection failed: %s", error)  # As each TCP probe does.


class _Handler(BaseHTTPRequestHandler):
    server: Webhook

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MOST_BYTES):
            self.send_error(HTTPStatus.BAD_REQUEST, f"Send a length of up to {_MOST_BYTES} bytes")
            return
        body = self.rfile.read(int(length))
        if not (reviewer := self.server.reviewers.get(self.path.partition("?")[0])):
            self.send_error(HTTPStatus.NOT_FOUND, f"Use {' or '.join(self.server.reviewers)}")
            return
        try:
            request = json.loads(body)["request"]
            response = reviewer(request) | {"uid": request["uid"]}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            log.warning("Cannot make sense of a request: %r", error)
            self.send_error(HTTPStatus.BAD_REQUEST, "Send an AdmissionReview")
            return
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        answer = json.dumps(review | {"response": response}).encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
