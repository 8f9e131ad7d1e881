"""Say how each of the sandbox's servers is started, and how to tell that it is ready."""

import http.client
import os
import platform
import socket
import ssl
import sys
from dataclasses import dataclass
from pathlib import Path

from app.sandbox.binaries import tool
from app.sandbox.credentials import ClusterCredentials
from app.sandbox.ports import LOOPBACK, resolve
from app.sandbox.process import Process

CONTROLLERS = "deployment,replicaset,endpointslice,garbagecollector,namespace,serviceaccount"
# These servers share a few cores with the fleet, so they trade memory for CPU.
_GO_RUNTIME = {"GOGC": "400", "GOMEMLIMIT": "768MiB"}


def etcd(directory: Path, port: int, peer_port: int) -> Process:
    clients, peers = f"http://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{peer_port}"
    argv = [
        str(tool("etcd")),
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--unsafe-no-fsync",
        "--logger=zap",
        "--log-level=warn",
        # Without this, a watch on a quiet kind gets no bookmarks from etcd 3.4.
        "--experimental-watch-progress-notify-interval=1s",
    ]
    # etcd refuses to start if a variable repeats a flag, and 3.4 must be told that Arm is fine.
    env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("aarch64", "arm64") else {}
    probe = HttpProbe(LOOPBACK, port, "/health")
    return Process("etcd", argv, _GO_RUNTIME | env, _log(directory, "etcd"), ready=probe)


def apiserver(
    directory: Path, host: str, port: int, etcd_port: int, credentials: ClusterCredentials
) -> Process:
    argv = [
        str(tool("kube-apiserver")),
        f"--etcd-servers=http://{LOOPBACK}:{etcd_port}",
        f"--bind-address={resolve(host)}",
        f"--secure-port={port}",
        f"--advertise-address={LOOPBACK}",
        "--endpoint-reconciler-type=none",
        f"--tls-cert-file={credentials.certificate}",
        f"--tls-private-key-file={credentials.key}",
        f"--token-auth-file={credentials.token_file}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={credentials.signing_key}",
        f"--service-account-signing-key-file={credentials.signing_key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        # With no node controller, nothing would ever lift the not-ready taint.
        "--disable-admission-plugins=TaintNodesByCondition",
        # Streamed lists need a newer etcd than conda-forge has.
        "--feature-gates=WatchList=false",
        # An open watch would otherwise hold up SIGTERM for a minute.
        "--shutdown-watch-termination-grace-period=1s",
    ]
    probe = HttpProbe(host, port, "/readyz", credentials)
    return Process("apiserver", argv, _GO_RUNTIME, _log(directory, "apiserver"), ready=probe)


def controller_manager(directory: Path, kubeconfig: Path) -> Process:
    argv = [
        str(tool("kube-controller-manager")),
        f"--kubeconfig={kubeconfig}",
        f"--controllers={CONTROLLERS}",
        f"--bind-address={LOOPBACK}",
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]
    return Process("controller-manager", argv, {}, _log(directory, "controller-manager"))


def redis(directory: Path, port: int) -> Process:
    data = directory / "redis"
    data.mkdir(exist_ok=True)
    argv = [str(tool("redis-server")), "--bind", LOOPBACK, "--port", str(port)]
    argv += ["--save", "", "--maxmemory-policy", "noeviction"]
    log = _log(directory, "redis")
    return Process("redis", argv, {}, log, cwd=data, ready=lambda: _answers_ping(port))


def simulator(directory: Path, host: str, port: int) -> Process:
    argv = [sys.executable, "-m", "app.sandbox.simulator"]
    argv += ["--host", resolve(host), "--port", str(port)]
    probe = HttpProbe(host, port, "/_sim/calls")
    # From the project's root, `-m` cannot pick up some other package named "app".
    root = Path(__file__).parents[2]
    log = _log(directory, "simulator")
    return Process("simulator", argv, os.environ, log, cwd=root, ready=probe)


@dataclass(frozen=True)
class HttpProbe:
    """True when a GET answers 200. With credentials, it speaks TLS as the admin."""

    host: str
    port: int
    path: str
    credentials: ClusterCredentials | None = None

    def __call__(self) -> bool:
        headers = {}
        connection = http.client.HTTPConnection(self.host, self.port, timeout=5)
        if self.credentials:
            trust = ssl.create_default_context(cafile=self.credentials.certificate)
            connection = http.client.HTTPSConnection(self.host, self.port, timeout=5, context=trust)
            headers["Authorization"] = f"Bearer {self.credentials.admin_token}"
        try:
            connection.request("GET", self.path, headers=headers)
            response = connection.getresponse()
            response.read()
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
        return response.status == 200


def _answers_ping(port: int) -> bool:
    with socket.create_connection((LOOPBACK, port), timeout=5) as connection:
        connection.sendall(b"PING\r\n")
        return connection.recv(16).startswith(b"+PONG")


def _log(directory: Path, name: str) -> Path:
    return directory / "logs" / f"{name}.log"
