"""Loopback stand-ins for a git host, a file server and an `http` state backend."""

import base64
import contextlib
import ssl
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.certificate, tls.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


class Quiet(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)


class Files(Quiet, SimpleHTTPRequestHandler):
    """Serves a folder. /private/ needs ann's password, and /moved points to module.tgz."""

    def do_GET(self):
        login = "Basic " + base64.b64encode(b"ann:git-token").decode()
        if self.path.startswith("/private/") and self.headers["Authorization"] != login:
            self.answer(401, WWW_Authenticate='Basic realm="git"')
        elif self.path.startswith("/moved"):
            self.answer(200, X_Terraform_Get="/module.tgz")
        else:
            super().do_GET()

    @classmethod
    def of(cls, folder):
        return partial(cls, directory=folder)


class StateStore(Quiet):
    """Holds `server.state`, and refuses to save it while `server.down`."""

    def do_GET(self):
        self.answer(200 if self.server.state else 404, self.server.state)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.server.down:
            self.server.state = body
        self.answer(403 if self.server.down else 200)


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
        done = subprocess.run(
            ["git", *who, *arguments], cwd=self.folder, check=True, capture_output=True, text=True
        )
        return done.stdout.strip()

    def commit(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--no-gpg-sign", "--message=change")
        self.git("update-server-info")
        return self.git("rev-parse", "HEAD")
