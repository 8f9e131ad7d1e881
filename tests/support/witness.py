"""A server that Workspaces' provisioners call, so that a test can count applies and hold one open.

It needs only the standard library, so its text also runs in a pod: `python -c TEXT HOST PORT`.
"""

import json
import select
import sys
import threading
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODULE = """
variable "value" {}
variable "witness" {}
resource "terraform_data" "this" {
  triggers_replace = var.value
  provisioner "local-exec" {
    command = "curl --silent --fail --noproxy '*' ${var.witness}"
  }
}
output "value" { value = terraform_data.this.triggers_replace }
"""
_APPLY_SECONDS = 1


class Server(ThreadingHTTPServer):
    def __init__(self, host, port):
        super().__init__((host, port), _Handler)
        self.lock = threading.Lock()
        self.applies, self.running, self.overlaps, self.held = Counter(), Counter(), [], set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, verb, name = self.path.split("/")
        server = self.server
        if verb == "apply":
            self._apply(name)
        elif verb == "hold":
            server.held.add(name)
        elif verb == "release":
            server.held.discard(name)
        with server.lock:
            report = {"applies": server.applies, "running": +server.running}
            body = json.dumps(report | {"overlaps": server.overlaps})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def _apply(self, name):
        server = self.server
        with server.lock:
            server.overlaps += [name] * server.running[name]
            server.applies[name] += 1
            server.running[name] += 1
        # The connection becomes readable when its caller dies.
        while not select.select([self.connection], [], [], _APPLY_SECONDS)[0]:
            if name not in server.held:
                break
        with server.lock:
            server.running[name] -= 1

    def log_message(self, *_):
        pass


class Witness:
    """The test's side. Workspaces reach the server at `inside`, and the test at `outside`."""

    def __init__(self, inside, outside):
        self._inside, self._outside = inside, outside

    def url_for(self, name):
        return f"{self._inside}/apply/{name}"

    def hold(self, name):
        self._ask("hold", name)

    def release(self, name):
        self._ask("release", name)

    def applies(self, name):
        return self._ask("report")["applies"].get(name, 0)

    def is_applying(self, name):
        return name in self._ask("report")["running"]

    def overlaps(self):
        return self._ask("report")["overlaps"]

    def _ask(self, verb, name=""):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._outside}/{verb}/{name}", timeout=30) as answer:
            return json.load(answer)


if __name__ == "__main__":
    Server(sys.argv[1], int(sys.argv[2])).serve_forever()
