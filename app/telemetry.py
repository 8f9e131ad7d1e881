"""Logs, and the two ports that every process serves: metrics and health."""

import json
import logging
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Protocol

import prometheus_client
from structlog.dev import ConsoleRenderer

from app.core.errors import FleetError

log = logging.getLogger(__name__)

Probe = Callable[[], str | None]
"""Returns what is wrong, or None."""

_VERBOSE_LIBRARIES = ("boto3", "botocore", "celery", "kombu", "kubernetes", "urllib3")
# A message popped just as its shard moved is put back. And at each lost connection Celery offers
# to cancel running tasks, which must go on.
_HARMLESS_WARNINGS = re.compile(r"Requeuing undeliverable|In Celery 5\.1 we introduced")
# Celery attaches a task's arguments to its own lines, as `data`.
_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "data"}
_fields: ContextVar[dict[str, object]] = ContextVar("log_fields")


class TelemetrySettings(Protocol):
    """The part of the engine's `Settings` that is used here."""

    @property
    def replica(self) -> str: ...
    @property
    def log_level(self) -> str: ...
    @property
    def dev_mode(self) -> bool: ...
    @property
    def bind_address(self) -> str: ...
    @property
    def metrics_port(self) -> int: ...
    @property
    def health_port(self) -> int: ...


@contextmanager
def log_fields(**fields: object) -> Iterator[None]:
    """Add fields, such as a run's key, to each line that this thread logs inside the `with`."""
    token = _fields.set(_fields.get({}) | fields)
    try:
        yield
    finally:
        _fields.reset(token)


def set_up_logging(settings: TelemetrySettings) -> None:
    """Send the lines of every logger to stderr, as JSON, or in DEV_MODE as plain text."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(settings))
    handler.addFilter(lambda record: not _HARMLESS_WARNINGS.search(str(record.msg)))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    logging.captureWarnings(True)
    # No line shows these, and the logging HOWTO gives this way to spare their cost.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    # At debug these would print request bodies, Secrets included.
    for name in _VERBOSE_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)


def serve(settings: TelemetrySettings, *, alive: Probe, ready: Probe) -> None:
    """Serve /metrics on METRICS_PORT, and /healthz and /readyz on HEALTH_PORT."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

    address = settings.bind_address
    with _explaining_refusal("METRICS_PORT", settings.metrics_port, address):
        # Given a host name, the library might choose IPv6, where the health port takes IPv4.
        host = address if ":" in address else socket.gethostbyname(address)
        metrics, _ = prometheus_client.start_http_server(settings.metrics_port, host)
    with _explaining_refusal("HEALTH_PORT", settings.health_port, address):
        probes = {"/healthz": alive, "/readyz": lambda: alive() or ready()}
        health = _start_health_server(host, settings.health_port, probes)
    ports = {"metrics_port": metrics.server_port, "health_port": health.server_port}
    log.info("Serving metrics and health", extra=ports)


class _Formatter(logging.Formatter):
    def __init__(self, settings: TelemetrySettings) -> None:
        self._replica = settings.replica
        self._encode = json.JSONEncoder(default=str).encode
        self._console = (
            ConsoleRenderer(colors=False, sort_keys=False) if settings.dev_mode else None
        )

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        extra = {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}
        fields = {**_fields.get({}), **extra}
        trace = record.exc_info and self.formatException(record.exc_info)
        if self._console:
            own = {"timestamp": time[11:23], "level": level, "event": message, "exception": trace}
            return self._console(None, level, fields | own)
        line = {"ts": time, "level": level, "msg": message, "replica": self._replica, **fields}
        return self._encode(line | {"stacktrace": trace} if trace else line)


@contextmanager
def _explaining_refusal(setting: str, port: int, address: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FleetError(
            f"Cannot listen on {setting}={port} at BIND_ADDRESS={address}: "
            f"{error.strerror}. Choose another port, or 0 for any free one."
        ) from None


def _start_health_server(host: str, port: int, probes: Mapping[str, Probe]) -> ThreadingHTTPServer:
    class HealthHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, text = 404, f"Try {', '.join(probes)}"
            if probe := probes.get(self.path.partition("?")[0]):
                status, text = (503, problem) if (problem := probe()) else (200, "ok")
            body = f"{text}\n".encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Log nothing, since probes would drown the log."""

    class HealthServer(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    server = HealthServer((host, port), HealthHandler)
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
    return server
