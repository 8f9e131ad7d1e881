"""Send one request to the API server, with a timeout and no hidden retry."""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import parse_http_list

import orjson
from pydantic_core import to_jsonable_python

from app.core.http import NoAnswer, Response
from app.kube.errors import Conflict, Expired, Forbidden, KubeError, NotFound
from app.kube.kubeconfig import load
from app.kube.login import Login

Json = dict[str, Any]

JSON = "application/json"
_THROTTLED_ATTEMPTS = 4
_LONGEST_RETRY_AFTER_SECONDS = 60
# Unlike orjson, json takes any text, such as a program's output that is not UTF-8.
_encode = json.JSONEncoder(default=partial(to_jsonable_python, by_alias=True)).encode


class Transport:
    def __init__(self, kubeconfig: str = "") -> None:
        cluster, user = load(kubeconfig)
        self.host = cluster.server.rstrip("/")
        self._prefix = urlsplit(self.host).path
        self._login = Login(cluster, user)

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
        on_warning: Callable[[str], object] = lambda _: None,
    ) -> Json:
        """Send a request, and again while the server says that it is too busy.

        `before_attempt` may raise to give up. A longer wait than the timeout is left to the caller.
        """
        target, is_list = self._target(path, query), "limit" in (query or ())
        data = None if body is None else _encode(body).encode()

        def attempt() -> Json:
            pool, identity = self._login.session()
            before_attempt()
            headers = identity | {"Accept": accept, "Content-Type": content_type}
            try:
                response = pool.request(
                    method, target, headers, data, timeout_seconds, large=is_list
                )
            except NoAnswer as error:
                raise self._no_answer(error) from None
            self._require_success(response)
            for name, value in response.headers:
                if name == "warning":
                    for warning in parse_http_list(value):  # Each is like: 299 - "the text"
                        on_warning(warning.partition('"')[2].removesuffix('"'))
            try:
                answer: Json = orjson.loads(response.body)
            except ValueError:
                raise KubeError(
                    f"{self.host} is not a Kubernetes API: its answer is not JSON."
                ) from None
            return answer

        # Setting up tenacity for each request would add a twentieth to a trivial run's CPU.
        seconds_left = timeout_seconds
        for number in range(1, _THROTTLED_ATTEMPTS):
            try:
                return attempt()
            except KubeError as error:
                pause = max(error.retry_after_seconds, 0.25 * number) * random.uniform(1, 1.25)
                if error.status != 429 or pause > seconds_left:
                    raise
            time.sleep(pause)
            seconds_left -= pause
        return attempt()

    def stream(
        self, path: str, query: Mapping[str, object], accept: str, silence_seconds: float
    ) -> Iterator[Json]:
        """Yield a watch's events until the server ends it. Silence for too long raises."""
        (pool, identity), target = self._login.session(), self._target(path, query)
        pending = b""
        try:
            for piece in pool.stream(target, identity | {"Accept": accept}, silence_seconds):
                self._require_success(piece)
                *lines, pending = (pending + piece.body).split(b"\n")
                for line in filter(None, lines):
                    event = orjson.loads(line)
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise _refusal(status.get("code", 500), orjson.dumps(status))
                    yield event
        except NoAnswer as error:
            raise self._no_answer(error) from None

    def _target(self, path: str, query: Mapping[str, object] | None) -> str:
        given = {name: value for name, value in (query or {}).items() if value}
        return self._prefix + path + (f"?{urlencode(given)}" if given else "")

    def _require_success(self, response: Response) -> None:
        if response.status == 401:
            self._login.refused()
        if response.status >= 300:
            retry_after = dict(response.headers).get("retry-after")
            raise _refusal(response.status, response.body, retry_after)

    def _no_answer(self, error: NoAnswer) -> KubeError:
        return KubeError(f"The Kubernetes API at {self.host} did not answer: {error}")


def _refusal(status: int, body: bytes, retry_after: str | None = None) -> KubeError:
    try:
        answer = orjson.loads(body)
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
