"""Keep the credentials for the API server current, as their files and plug-ins renew them."""

import base64
import ipaddress
import json
import math
import os
import subprocess
import threading
import time
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from pydantic import BaseModel, Field, ValidationError

from app.core.http import ConnectionPool, Endpoint
from app.kube.errors import KubeError
from app.kube.kubeconfig import Cluster, Exec, User

_CONNECT_SECONDS = 3
_REREAD_SECONDS = 5
_RENEW_AHEAD_SECONDS = 60
_PLUG_IN_SECONDS = 30


class Session(NamedTuple):
    pool: ConnectionPool
    headers: dict[str, str]


class _Issued(BaseModel):
    """The status of an ExecCredential."""

    token: str = ""
    certificate: bytes | None = Field(None, alias="clientCertificateData")
    key: bytes | None = Field(None, alias="clientKeyData")
    expiry: datetime | None = Field(None, alias="expirationTimestamp")


class _ExecCredential(BaseModel):
    status: _Issued


class Login:
    """Threads may share one."""

    def __init__(self, cluster: Cluster, user: User) -> None:
        self._cluster, self._user = cluster, user
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._issued, self._renew_at = _Issued.model_construct(), 0.0
        self._reread_at = 0.0

    def session(self) -> Session:
        """Return the connections and headers to use now. Raises KubeError."""
        with self._lock:
            if self._session is None or time.monotonic() >= self._reread_at:
                try:
                    self._session = self._refresh()
                except (OSError, ValueError) as error:
                    raise KubeError(f"Cannot get the Kubernetes credentials: {error}") from None
                self._reread_at = time.monotonic() + _REREAD_SECONDS
            return self._session

    def refused(self) -> None:
        """Get the credentials again. A kept connection would go on with an expired certificate."""
        self._renew_at = 0
        if self._session:
            self._session.pool.drop_connections()

    def _refresh(self) -> Session:
        cluster, user = self._cluster, self._user
        if user.exec and time.time() >= self._renew_at:
            self._issued = _run_plug_in(user.exec, cluster)
            expiry = self._issued.expiry
            self._renew_at = expiry.timestamp() - _RENEW_AHEAD_SECONDS if expiry else math.inf
        issued = self._issued
        endpoint = Endpoint(
            cluster.server,
            proxy=cluster.proxy_url or _proxy_in_the_environment(cluster.server),
            authorities=cluster.read_authorities(),
            verify=not cluster.insecure_skip_tls_verify,
            certificate=user.client_certificate_data
            or user.client_certificate
            or issued.certificate,
            key=user.client_key_data or user.client_key or issued.key,
            server_name=cluster.tls_server_name,
        )
        if self._session and self._session.pool.endpoint == endpoint:
            pool = self._session.pool
        else:
            pool = ConnectionPool(endpoint, connect_seconds=_CONNECT_SECONDS)
        headers = {"User-Agent": "reconfleet"}
        if token := user.token_file.read_text() if user.token_file else user.token or issued.token:
            headers["Authorization"] = f"Bearer {token.strip()}"
        elif user.username:
            pair = f"{user.username}:{user.password}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        return Session(pool, headers)


def _run_plug_in(plug_in: Exec, cluster: Cluster) -> _Issued:
    interactive = os.isatty(0) and plug_in.interactive_mode != "Never"
    spec: dict[str, Any] = {"interactive": interactive}
    if plug_in.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster)
    info = {"apiVersion": plug_in.api_version, "kind": "ExecCredential", "spec": spec}
    env = {variable["name"]: variable.get("value", "") for variable in plug_in.env}
    try:
        done = subprocess.run(
            [plug_in.command, *plug_in.args],
            env={**os.environ, **env, "KUBERNETES_EXEC_INFO": json.dumps(info)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=None if interactive else _PLUG_IN_SECONDS,
            check=True,
        )
        return _ExecCredential.model_validate_json(done.stdout).status
    # These errors' own messages quote the arguments or the output, which may hold secrets.
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {_PLUG_IN_SECONDS} s"
    except subprocess.CalledProcessError as error:
        cause = f"failed with exit code {error.returncode}"
    except ValidationError:
        cause = "did not print an ExecCredential"
    raise ValueError(f"{plug_in.command} {cause}. Check that kubectl works with this kubeconfig.")


def _cluster_info(cluster: Cluster) -> dict[str, Any]:
    plain = {"server", "insecure_skip_tls_verify", "tls_server_name", "proxy_url"}
    info = cluster.model_dump(by_alias=True, include=plain)
    if authorities := cluster.read_authorities():
        info["certificate-authority-data"] = base64.b64encode(authorities).decode()
    for named in cluster.extensions:
        if named.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = named.get("extension")
    return info


def _proxy_in_the_environment(server: str) -> str | None:
    """As in kubectl, NO_PROXY may hold networks beside names."""
    url, proxies = urlsplit(server), getproxies_environment()
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            network = ipaddress.ip_network(entry.strip(), strict=False)
            if ipaddress.ip_address(url.hostname or "") in network:
                return None
    return None if proxy_bypass_environment(url.netloc, proxies) else proxies.get(url.scheme)
