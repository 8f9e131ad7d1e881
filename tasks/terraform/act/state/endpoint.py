"""Serve one run's state to its CLI on loopback, as an API server with one Secret and one Lease.

The CLI then needs no Kubernetes token. Its `http` backend would be simpler to serve, but has no
workspaces, so `terraform.workspace` would change. Only the state and the lock's holder are taken
from a request: the CLI cannot choose a name, a label or a type.
"""

import base64
import functools
import gzip
import json
import secrets
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from app.api import Conflict, FleetError
from tasks.terraform.act.state.store import StateStore
from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError
from tasks.terraform.model.keys import Json
from tasks.terraform.model.kinds import LEASE_API, LOCK_INFO
from tasks.terraform.model.leases import holder_of, info_of, read_lock_request
from tasks.terraform.model.records import INIT
from tasks.terraform.model.state import GzipReader

_LONGEST_BODY = limits.STATE_BYTES * 3 // 2  # It is in base64.

_sessions: dict[str, "_Session"] = {}
_starting = threading.Lock()


@contextmanager
def serve_state(store: StateStore, writer: str | None) -> Iterator[tuple[str, str]]:
    """Yield a URL for `store`, and the password in it. With no `writer`, it is read-only.

    The password is in the path, because the CLI sends a kubeconfig's token only over TLS.
    """
    password = secrets.token_hex(16)
    with _starting:
        port = _server().server_port
    _sessions[password] = _Session(store, writer)
    try:
        yield f"http://127.0.0.1:{port}/{password}", password
    finally:
        del _sessions[password]


class _Session:
    """Every command makes an empty state if it finds none, under a lock for the operation `init`.

    Those stay in memory. So a run that only reads, or that halts, writes nothing.
    """

    def __init__(self, store: StateStore, writer: str | None) -> None:
        self.busy = threading.Lock()
        self._store, self._writer = store, writer
        self._upload = GzipReader()
        self._blank: bytes | None = None
        self._init_lock: tuple[str, str] | None = None
        self._lease: Json | None = None
        self._held = ""

    def answer(self, method: str, path: list[str], body: bytes) -> Json | None:
        """Return None for a request that is about anything but this state."""
        place = self._store.place
        is_part = path[-1].startswith(f"{place.name}-part-")  # Terraform sends 1 MiB at a time.
        match method, path[-2:]:
            case "GET", [_, "secrets"]:
                items = [self._secret(place.name, self._document())]
                return {"apiVersion": "v1", "kind": "SecretList", "items": items}
            case "GET", ["secrets", name] if name == place.name or is_part:
                return self._secret(name, None if is_part else self._document())
            case "PUT", ["secrets", name] if name == place.name or is_part:
                if not is_part:
                    self._upload = GzipReader()
                self._receive(base64.b64decode(json.loads(body)["data"]["tfstate"]))
                return self._secret(name, None)
            case "GET", ["leases", name] if name == place.lock.name:
                # With no state yet, even `force-unlock` first needs the lock for `init`.
                self._lease = self._store.lease() if self._document() else None
                lock = self._init_lock or (holder_of(self._lease), info_of(self._lease))
                return self._as_lease(*lock)
            case "PUT", ["leases", name] if name == place.lock.name:
                self._set_lock(*(lock := read_lock_request(body)))
                return self._as_lease(*lock)
        return None

    def _document(self) -> bytes | None:
        return self._store.document or self._blank

    def _receive(self, part: bytes) -> None:
        if (document := self._upload.add(part)) is None:
            return
        if self._init_lock:
            self._blank = document
        elif holder_of(self._store.lease()) in ("", self._held):
            self._store.save(document, self._require_writer())
        else:
            raise WorkspaceError("this run has lost the state's lock, which another now holds.")

    def _set_lock(self, holder: str, info: str) -> None:
        if self._init_lock or (holder and json.loads(info)["Operation"] == INIT):
            self._init_lock = (holder, info) if holder else None
            return
        self._require_writer()
        self._store.set_lock(self._lease, holder, info)
        self._held = holder
        if holder:
            self._store.refresh()

    def _require_writer(self) -> str:
        if self._writer is None:
            raise WorkspaceError("a preview may not change or lock the state.")
        return self._writer

    def _secret(self, name: str, document: bytes | None) -> Json:
        """A Secret with no data is an absent state, which the CLI updates rather than creates."""
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": self._metadata(name)}
        if document is None:
            return secret
        return secret | {"data": {"tfstate": base64.b64encode(gzip.compress(document, 0)).decode()}}

    def _as_lease(self, holder: str, info: str) -> Json:
        metadata = self._metadata(self._store.place.lock.name) | {"annotations": {LOCK_INFO: info}}
        spec = {"holderIdentity": holder or None}
        return {"apiVersion": LEASE_API, "kind": "Lease", "metadata": metadata, "spec": spec}

    def _metadata(self, name: str) -> Json:
        place = self._store.place
        return {"namespace": place.namespace, "name": name, "labels": place.labels}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def do_GET(self) -> None:
        status, answer = self._answer()
        if isinstance(answer, str):
            self.close_connection = True  # The request's body may be unread.
            failure = {"status": "Failure", "code": status, "message": answer}
            answer = {"apiVersion": "v1", "kind": "Status", **failure}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST = do_DELETE = do_GET  # noqa: N815

    def _answer(self) -> tuple[HTTPStatus, Json | str]:
        password, *path = self.path.partition("?")[0].strip("/").split("/")
        if (session := _sessions.get(password)) is None or not path:
            return HTTPStatus.FORBIDDEN, "the password is wrong, or its run has ended."
        try:
            if not 0 <= (length := int(self.headers.get("Content-Length", 0))) <= _LONGEST_BODY:
                raise GzipReader.too_large()
            with session.busy:
                answer = session.answer(self.command, path, self.rfile.read(length))
        except Conflict as error:
            return HTTPStatus.CONFLICT, str(error)
        except FleetError as error:  # Never 404, which would mean that there is no state.
            return HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
        except (ValueError, LookupError, TypeError, zlib.error):
            return HTTPStatus.BAD_REQUEST, "that is not a state or a lock."
        if answer is None:
            return HTTPStatus.FORBIDDEN, "only this Workspace's own state is served here."
        return HTTPStatus.OK, answer

    def handle(self) -> None:
        with suppress(ConnectionError):  # The CLI was killed.
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since each path holds a password."""


@functools.cache
def _server() -> ThreadingHTTPServer:
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.socket.listen(128)  # The default of 5 is fewer than the runs that may start at once.
    threading.Thread(target=server.serve_forever, name="state-endpoint", daemon=True).start()
    return server
