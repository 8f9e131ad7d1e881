"""Call a running simulator's control routes, which docs/reference/simulator.md describes."""

import json
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from typing import Any, TypedDict, cast
from urllib.parse import urlencode, urlsplit

ACCOUNT_ID = "123456789012"
REGION = "us-west-2"
POD_IDENTITY_PATH = "/v1/credentials"
RUN_HEADER = "X-Reconfleet-Run"


class Count(TypedDict):
    calls: int
    throttled: int


class LoggedCall(TypedDict):
    seq: int
    time: float
    api: str
    operation: str
    write: bool
    resources: list[str]
    service: str | None
    status: int
    error: str | None
    fault: str | None
    run: str | None


class ResolvedGroup(TypedDict):
    id: str
    name: str
    weight: int
    tags: dict[str, str]
    targets: list[dict[str, Any]]


class Resolution(TypedDict):
    service: str | None
    listener: str | None
    protocol: str | None
    rule: dict[str, Any] | None
    status: int | None
    targetGroups: list[ResolvedGroup]
    reachable: bool
    networks: list[str]
    guarded: bool
    authPolicy: str | None


class Simulator:
    """A client that threads may share. Refused input raises ValueError."""

    def __init__(self, url: str) -> None:
        self.url = url

    def calls(self) -> dict[str, Count]:
        """Count the attempts at each operation, and those of them that were throttled."""
        return cast(dict[str, Count], self._ask("GET", "calls"))

    def configure(self, **changes: object) -> dict[str, Any]:
        """Change the given keys, and return the whole configuration."""
        return cast(dict[str, Any], self._ask("POST", "config", json.dumps(changes)))

    def resolve(
        self,
        service: str,
        *,
        port: int | None = None,
        method: str = "GET",
        path: str = "/",
        headers: Mapping[str, str] | None = None,
    ) -> Resolution:
        """Say where a request would go. `service` is a name, an id or a domain."""
        query = [("service", service), ("method", method), ("path", path)]
        query += [("header", f"{name}:{value}") for name, value in (headers or {}).items()]
        if port is not None:
            query.append(("port", str(port)))
        return cast(Resolution, self._ask("GET", f"resolve?{urlencode(query)}"))

    def state(self) -> dict[str, list[dict[str, Any]]]:
        """Describe every resource, with its tags and children."""
        return cast(dict[str, list[dict[str, Any]]], self._ask("GET", "state"))

    def log(self, since: int = 0) -> list[LoggedCall]:
        """List the calls whose sequence number is above `since`, oldest first."""
        return cast(list[LoggedCall], self._ask("GET", f"log?since={since}"))

    def trespasses(self) -> list[str]:
        """List the attempts to change or use a foreign resource, as an operation and an id."""
        return cast(list[str], self._ask("GET", "trespasses"))

    def expire_credentials(self) -> None:
        """End all the credentials issued so far, sooner than their holders were told."""
        self._ask("POST", "expire")

    def reset(self) -> None:
        """Forget all resources, counts, logged calls and configuration."""
        self._ask("POST", "reset")

    def _ask(self, method: str, route: str, body: str | None = None) -> object:
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, f"/_sim/{route}", body)
            response = connection.getresponse()
            answer = json.load(response)
        if response.status != 200:
            raise ValueError(answer["message"])
        return answer
