"""A scripted HTTPS server and a tunnelling proxy on loopback, to test clients against."""

import contextlib
import json
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from app.sandbox.credentials import ClusterCredentials


def certificate(folder, name="localhost"):
    """A new self-signed certificate for loopback and this name, with its key."""
    return ClusterCredentials.load_or_create(folder, name)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        if self.server.tls:
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def answer(self):
        seen = SimpleNamespace(
            method=self.command,
            path=self.path,
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            port=self.client_address[1],
            peer=self.server.tls and self.request.getpeercert(),
        )
        self.server.seen.append(seen)
        if (reply := self.server.reply(seen)) is None:
            self.close_connection = True
            return
        status, headers, body = reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode() + b"\n"
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(data))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer  # noqa: N815

    def do_CONNECT(self):
        self.server.seen.append(self.path)
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Answers with `reply(request)`: a status, headers and a body, or None to hang up."""

    tls = None

    def present(self, own, *, trusting=()):
        """Use this certificate, and ask clients for one of those that are trusted."""
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(own.certificate, own.key)
        for client in trusting:
            self.tls.verify_mode = ssl.CERT_REQUIRED
            self.tls.load_verify_locations(client.certificate)

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.server_port}"

    def handle_error(self, *_):
        """A refused handshake is what some tests are after."""


@contextlib.contextmanager
def serving(own=None):
    with Server(("127.0.0.1", 0), _Handler) as server:
        server.seen, server.reply = [], lambda request: (200, [], {"type": "ADDED"})
        if own:
            server.present(own)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
