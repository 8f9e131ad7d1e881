"""Send one request to the API server, with a timeout and no hidden retry.

The official client loads the credentials. Requests go through its connection pool but not its
models, which would double their cost.
"""

import json
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from app.core.errors import FleetError
from app.kube.errors import Conflict, Expired, Forbidden, KubeError, NotFound

Json = dict[str, Any]

JSON = "application/json"
_CONNECT_SECONDS = 3
_CREDENTIALS_SECONDS = 5
_THROTTLED_ATTEMPTS = 4
_LONGEST_RETRY_AFTER_SECONDS = 60
KEPT_CONNECTIONS = 128
"""The most that stay open between requests. A request never waits for one."""


class Transport:
    def __init__(self, kubeconfig: str = "") -> None:
        from kubernetes.client.rest import RESTClientObject

        self._configuration = _load_configuration(kubeconfig)
        self._configuration.connection_pool_maxsize = KEPT_CONNECTIONS
        self._configuration.keep_alive = True  # Or a load balancer may drop an idle connection.
        self.host: str = self._configuration.host.rstrip("/")
        server = urllib3.util.parse_url(self.host)
        pools: urllib3.PoolManager = RESTClientObject(self._configuration).pool_manager
        self._pool: urllib3.HTTPConnectionPool = pools.connection_from_url(self.host)
        self._prefix = server.path or ""
        self._headers: dict[str, str] = {}
        self._ask_again_at = 0.0

    def send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        content_type: str = JSON,
        accept: str = JSON,
        timeout_seconds: float = 10,
        before_attempt: Callable[[], object] = lambda: None,
    ) -> Json:
        """Send a request, and again while the server says that it is too busy.

        `before_attempt` may raise to give up. A longer wait than the timeout is left to the caller.
        """
        seconds_left = timeout_seconds
        for attempt in range(1, _THROTTLED_ATTEMPTS + 1):
            before_attempt()
            response = self._open(method, path, query, body, content_type, accept, timeout_seconds)
            if response.status < 300:
                break
            error = _refusal(response.status, response.data, response.headers.get("Retry-After"))
            pause = max(error.retry_after_seconds, 0.25 * attempt) * random.uniform(1, 1.25)
            seconds_left -= pause
            if response.status != 429 or attempt == _THROTTLED_ATTEMPTS or seconds_left < 0:
                raise error
            time.sleep(pause)
        try:
            answer: Json = json.loads(response.data)
        except ValueError:
            raise KubeError(
                f"{self.host} is not a Kubernetes API: its answer is not JSON."
            ) from None
        return answer

    def stream(
        self, path: str, query: Mapping[str, object], accept: str, silence_seconds: float
    ) -> Iterator[Json]:
        """Yield a watch's events until the server ends it. Silence for too long raises."""
        response = self._open("GET", path, query, None, JSON, accept, silence_seconds, stream=True)
        try:
            if response.status >= 300:
                raise _refusal(response.status, response.data, response.headers.get("Retry-After"))
            pending = b""
            for chunk in response.stream(1 << 16):
                *lines, pending = (pending + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise _refusal(status.get("code", 500), json.dumps(status).encode())
                    yield event
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._no_answer(error) from None
        finally:
            response.close()
            response.release_conn()

    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None,
        body: object,
        content_type: str,
        accept: str,
        timeout_seconds: float,
        *,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": accept, "Content-Type": content_type, "User-Agent": "reconfleet"}
        headers |= self._credentials()
        given = {name: value for name, value in (query or {}).items() if value}
        try:
            return self._pool.urlopen(
                method,
                self._prefix + path + (f"?{urlencode(given)}" if given else ""),
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout_seconds),
                retries=False,
                preload_content=not stream,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._no_answer(error) from None

    def _credentials(self) -> dict[str, str]:
        """Return the auth headers. They are cached, since a refresh costs as much as a request."""
        if time.monotonic() >= self._ask_again_at:
            try:
                found = self._configuration.auth_settings().values()
            except Exception as error:
                raise KubeError(f"Cannot refresh the Kubernetes credentials: {error}") from None
            self._headers = {entry["key"]: entry["value"] for entry in found if entry["value"]}
            self._ask_again_at = time.monotonic() + _CREDENTIALS_SECONDS
        return self._headers

    def _no_answer(self, error: Exception) -> KubeError:
        cause = error.__cause__ or error
        return KubeError(f"The Kubernetes API at {self.host} did not answer: {cause}")


def default_namespace(kubeconfig: str) -> str:
    """Return the namespace that kubectl would use."""
    from kubernetes import config

    try:
        _, current = config.list_kube_config_contexts(kubeconfig or None)
    except config.ConfigException:
        return os.environ.get("POD_NAMESPACE") or "default"
    return str(current["context"].get("namespace") or "default")


def _load_configuration(kubeconfig: str) -> Any:
    from kubernetes import client, config

    configuration = client.Configuration()
    in_cluster = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    source = kubeconfig or str(Path("~/.kube/config").expanduser())
    try:
        if in_cluster:
            config.load_incluster_config(configuration)
        else:
            config.load_kube_config(source, client_configuration=configuration)
    except Exception as error:
        where = "the pod's ServiceAccount" if in_cluster else source
        raise FleetError(
            f"Cannot load Kubernetes credentials from {where}: {str(error).splitlines()[0]} "
            "Set KUBECONFIG to a kubeconfig file, or try `reconfleet demo`."
        ) from None
    return configuration


def _refusal(status: int, body: bytes, retry_after: str | None = None) -> KubeError:
    try:
        answer = json.loads(body)
        message, details = answer["message"], answer.get("details") or {}
    except (ValueError, KeyError, TypeError):
        message, details = f"HTTP {status}: {body[:200].decode(errors='replace').strip()}", {}
    if status == 404 and details.get("name"):
        return NotFound(message, status)
    if status == 403 and " cannot " in message:
        return Forbidden(f"{message}. Grant that in a Role or ClusterRole.", status)
    error = {403: Forbidden, 409: Conflict, 410: Expired}.get(status, KubeError)(message, status)
    # An error inside a watch has no headers, and gives the wait in its details.
    if (seconds := retry_after or str(details.get("retryAfterSeconds"))).isdecimal():
        error.retry_after_seconds = min(int(seconds), _LONGEST_RETRY_AFTER_SECONDS)
    return error
