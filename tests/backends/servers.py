"""moto's S3 and DynamoDB, PostgreSQL and OpenSSH's sshd, each on loopback."""

import contextlib
import getpass
import os
import secrets
import shlex
import socket
import subprocess
from urllib.parse import quote

import boto3

from app.sandbox.binaries import tool
from app.sandbox.ports import LOOPBACK, Ports
from app.sandbox.process import Process

IS_ROOT = os.geteuid() == 0
USER = "tester" if IS_ROOT else getpass.getuser()
# Each answer goes in one piece. On a busy machine Go's AWS client can close its connection between
# the headers and the body, and would then resend a lock request that had succeeded.
_MOTO = """
import moto.server, werkzeug.serving
werkzeug.serving.WSGIRequestHandler.wbufsize = -1
moto.server.main()
"""


def unprivileged(argv, folder):
    """PostgreSQL refuses root, and sshd would need an account of its own.

    So root runs them in private namespaces, where it is an ordinary user with a shell.
    """
    if not IS_ROOT:
        return argv
    (folder / "passwd").write_text(f"{USER}:*:1000:1000::{folder}:/bin/sh\n")
    script = f"mount --bind {shlex.quote(str(folder / 'passwd'))} /etc/passwd && "
    script += 'exec unshare --user --map-user=1000 --map-group=1000 "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *argv]


@contextlib.contextmanager
def listening(name, command, folder, ready=None):
    """Run the server that `command` gives for a port, and yield the port."""

    def accepts(port):
        socket.create_connection((LOOPBACK, port), 1).close()
        return True

    with contextlib.closing(Ports()) as ports:
        port, log = ports.reserve(), folder / f"{name}.log"
        with Process(name, command(port), None, log, ready=lambda: (ready or accepts)(port)):
            yield port


class S3:
    """A bucket of its own, locked with a `lockfile` or with a `dynamodb` table."""

    def __init__(self, port, locking):
        self.url, self.bucket = f"http://{LOOPBACK}:{port}", f"b-{secrets.token_hex(4)}"
        self._client("s3").create_bucket(Bucket=self.bucket)
        self._locking = "use_lockfile = true"
        if locking == "dynamodb":
            self._locking = f'dynamodb_table = "{self.bucket}"'
            self._client("dynamodb").create_table(
                TableName=self.bucket,
                KeySchema=[{"AttributeName": "LockID", "KeyType": "HASH"}],
                AttributeDefinitions=[{"AttributeName": "LockID", "AttributeType": "S"}],
                BillingMode="PAY_PER_REQUEST",
            )

    @classmethod
    def serve(cls, folder):
        argv = [tool("moto_server").with_name("python"), "-c", _MOTO, "--host", LOOPBACK, "--port"]
        return listening("moto", lambda port: [*argv, str(port)], folder)

    def _client(self, api):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return boto3.client(api, region_name="us-east-1", endpoint_url=self.url, **keys)

    def block(self, *, respelled=False):
        prefix = 'workspace_key_prefix = "env:"' if respelled else ""
        return f"""
            terraform {{
              backend "s3" {{
                bucket    = "{self.bucket}"
                key       = "app.tfstate"
                region    = "us-east-1"
                endpoints = {{ s3 = "{self.url}", dynamodb = "{self.url}" }}
                {self._locking}
                {prefix}
                use_path_style              = true
                skip_credentials_validation = true
                skip_requesting_account_id  = true
                skip_metadata_api_check     = true
              }}
            }}
        """

    def objects(self):
        listed = self._client("s3").list_objects_v2(Bucket=self.bucket)
        return [found["Key"] for found in listed.get("Contents", [])]

    def workspaces(self):
        return sorted({key.split("/")[1] for key in self.objects() if key.startswith("env:/")})


class Postgres:
    """A database of its own."""

    PASSWORD = "pg-hunter2"

    def __init__(self, port):
        self.port, self.database = port, f"d{secrets.token_hex(4)}"
        self._sql(port, "postgres", f"create database {self.database}").check_returncode()

    @classmethod
    def serve(cls, folder):
        program, data = tool("postgres"), folder / "data"
        (folder / "password").write_text(cls.PASSWORD)
        options = ["--username=tf", f"--pwfile={folder / 'password'}", "--auth=password"]
        initdb = [program.with_name("initdb"), *options, "--no-sync", data]
        subprocess.run(unprivileged(initdb, folder), check=True, stdout=subprocess.DEVNULL)
        argv = unprivileged([program, "-D", data, "-F", "-k", "", "-h", LOOPBACK, "-p"], folder)

        def ready(port):
            return cls._sql(port, "postgres", "select 1").returncode == 0

        return listening("postgres", lambda port: [*argv, str(port)], folder, ready)

    @classmethod
    def _url(cls, port, database):
        return f"postgres://tf:{quote(cls.PASSWORD)}@{LOOPBACK}:{port}/{database}?sslmode=disable"

    @classmethod
    def _sql(cls, port, database, statement):
        argv = [tool("postgres").with_name("psql"), "-XAtc", statement, cls._url(port, database)]
        return subprocess.run(argv, capture_output=True, text=True, check=False)

    def url(self, database=None):
        return self._url(self.port, self.database if database is None else database)

    def block(self, *, respelled=False):
        url = self.url() + "&connect_timeout=10" * respelled
        return f'\nterraform {{\n backend "pg" {{ conn_str = "{url}" }}\n}}\n'

    def workspaces(self):
        query = "select name from terraform_remote_state.states where name <> 'default' order by 1"
        return self._sql(self.port, self.database, query).stdout.split()


def ssh_key(file):
    """Make a key pair, and return its private and public text."""
    argv = [tool("sshd").with_name("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", file]
    subprocess.run(argv, check=True)
    return file.read_text(), file.with_suffix(".pub").read_text()


@contextlib.contextmanager
def sshd(folder):
    """Yield the server's URL, a key that it accepts, and its line for `known_hosts`."""
    (_, host), (key, _) = ssh_key(folder / "host"), ssh_key(folder / "user")
    settings = {
        "ListenAddress": LOOPBACK,
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "AuthenticationMethods": "publickey",
        "StrictModes": "no",
        "PidFile": "none",
        "PerSourcePenalties": "no",
    }
    (folder / "config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    argv = unprivileged([tool("sshd"), "-D", "-e", "-f", folder / "config", "-p"], folder)
    with listening("sshd", lambda port: [*argv, str(port)], folder) as port:
        yield f"ssh://{USER}@{LOOPBACK}:{port}", key, f"[{LOOPBACK}]:{port} {host}"
