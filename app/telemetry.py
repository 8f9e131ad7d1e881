"""Logs, and the two ports that every process serves: metrics and health."""

import json
import logging
import re
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import MappingProxyType
from typing import Protocol

import prometheus_client

from app.core.errors import FleetError

log = logging.getLogger(__name__)

log_fields: ContextVar[Mapping[str, object]] = ContextVar("fields", default=MappingProxyType({}))
"""Added to every line that this thread logs. A run sets its key and shard here."""

Probe = Callable[[], str | None]
"""Returns what is wrong, or None."""

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "data"}
_CHATTY = ("boto3", "botocore", "celery", "kombu", "kubernetes", "urllib3")
# A message popped just as its shard moved is put back. And at each lost connection Celery offers
# to cancel running tasks, which must go on.
_NO_CAUSE_FOR_ALARM = re.compile(r"Requeuing undeliverable|In Celery 5\.1 we introduced")


class TelemetrySettings(Protocol):
    """The part of the engine's settings that is used here."""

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


class _Formatter(logging.Formatter):
    """One JSON object per line, or in DEV_MODE the same fields for a person to read."""

    def __init__(self, settings: TelemetrySettings) -> None:
        super().__init__()
        self._replica, self._plain = settings.replica, settings.dev_mode

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {
            **log_fields.get(),
            **{k: v for k, v in vars(record).items() if k not in _STANDARD},
        }
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._plain:
            details = " ".join(f"{name}={value}" for name, value in fields.items())
            return f"{time[11:23]} {level:7} {message}  {details}\n{trace}".rstrip()
        line = {"ts": time, "level": level, "msg": message, "replica": self._replica, **fields}
        return json.dumps(line | ({"stacktrace": trace} if trace else {}), default=str)


def set_up_logging(settings: TelemetrySettings) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(settings))
    handler.addFilter(lambda record: not _NO_CAUSE_FOR_ALARM.search(str(record.msg)))
    logging.basicConfig(handlers=[handler], level=settings.log_level.upper(), force=True)
    logging.captureWarnings(True)
    # At debug these would print request bodies, Secrets included.
    for name in _CHATTY:
        logging.getLogger(name).setLevel(logging.WARNING)


def serve(settings: TelemetrySettings, *, alive: Probe, ready: Probe) -> None:
    """Serve /metrics on METRICS_PORT, and /healthz and /readyz on HEALTH_PORT."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

    def probe(check: Probe) -> Callable[[], tuple[int, bytes]]:
        return lambda: (503, f"{problem}\n".encode()) if (problem := check()) else (200, b"ok\n")

    metrics = {"/metrics": lambda: (200, prometheus_client.generate_latest())}
    health = {"/healthz": probe(alive), "/readyz": probe(lambda: alive() or ready())}
    ports = {
        "metrics_port": _listen(settings, "METRICS_PORT", settings.metrics_port, metrics),
        "health_port": _listen(settings, "HEALTH_PORT", settings.health_port, health),
    }
    log.info("Serving metrics and health", extra=ports)


def _listen(
    settings: TelemetrySettings,
    name: str,
    port: int,
    routes: Mapping[str, Callable[[], tuple[int, bytes]]],
) -> int:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            route = routes.get(self.path.partition("?")[0])
            status, body = route() if route else (404, f"Try {', '.join(routes)}\n".encode())
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes and scrapes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.bind_address else socket.AF_INET

    try:
        server = Server((settings.bind_address, port), Handler)
    except OSError as error:
        raise FleetError(
            f"Cannot listen on {name}={port} at BIND_ADDRESS={settings.bind_address}: "
            f"{error.strerror}. Choose another port, or 0 for any free one."
        ) from None
    threading.Thread(target=server.serve_forever, name=name.lower(), daemon=True).start()
    return server.server_port
