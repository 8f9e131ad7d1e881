"""A stand-in for a storage API that allows 10 calls a second. Run `python storage.py`."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CALLS_PER_SECOND = 10


class Storage(ThreadingHTTPServer):
    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.buckets: dict[str, object] = {}
        self.calls: list[float] = []
        self.refused = 0
        self.lock = threading.Lock()

    def answer(self, method: str, name: str, body: bytes) -> tuple[int, object]:
        now = time.monotonic()
        if len(self.calls) >= CALLS_PER_SECOND and self.calls[-CALLS_PER_SECOND] > now - 1:
            self.refused += 1
            return 429, {}
        self.calls.append(now)
        if method == "GET":
            return 200, sorted(self.buckets)
        if method == "PUT":
            self.buckets[name] = json.loads(body)
            return 200, {"url": f"{self.url}/buckets/{name}"}
        return 404 if self.buckets.pop(name, None) is None else 200, {}


class Handler(BaseHTTPRequestHandler):
    server: Storage

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, answer = self.server.answer(self.command, self.path.rpartition("/")[2], body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_PUT = do_DELETE = do_GET  # noqa: N815


if __name__ == "__main__":
    Storage(8900).serve_forever()
