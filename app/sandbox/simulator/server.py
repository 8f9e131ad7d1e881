"""Serve the AWS APIs and the control routes over HTTP, on one thread."""

import asyncio
import json
import signal
from urllib.parse import parse_qs

from app.sandbox.simulator.cloud import Cloud
from app.sandbox.simulator.connection import Connection
from app.sandbox.simulator.control import POD_IDENTITY_PATH
from app.sandbox.simulator.inspection import Probe, resolve, state
from app.sandbox.simulator.wire import Reply, Request, Router

_PROBE_KEYS = ("service", "port", "method", "path", "header")


class Endpoint:
    def __init__(self) -> None:
        self._cloud = Cloud(Router())

    def answer(self, request: Request) -> Reply:
        if request.url == POD_IDENTITY_PATH:
            return self._cloud.pod_identity(request)
        if not request.url.startswith("/_sim/"):
            return self._cloud.answer(request)
        try:
            return Reply(200, self._control(request), {"Content-Type": "application/json"})
        except ValueError as error:
            return Reply.refusal(str(error))

    def _control(self, request: Request) -> str:
        path, _, query_text = request.url.partition("?")
        query = parse_qs(query_text, keep_blank_values=True)
        cloud = self._cloud
        cloud.account.catch_up()
        match request.method, path.removeprefix("/_sim/"):
            case "GET", "calls":
                return json.dumps(cloud.calls.counts)
            case "GET", "log":
                return cloud.calls.as_json(_number(query, "since") or 0)
            case "GET", "state":
                return json.dumps(state(cloud.account))
            case "GET", "trespasses":
                return json.dumps(cloud.trespasses)
            case "GET", "resolve":
                return json.dumps(resolve(cloud.account, _probe(query)))
            case "POST", "config":
                cloud.configure(_changes(request.body))
                return json.dumps(cloud.account.config.model_dump())
            case "POST", "expire":
                cloud.account.keyring.expire_all()
                return "{}"
            case "POST", "reset":
                self._cloud = Cloud(cloud.router)
                return "{}"
        raise ValueError(
            f"{request.method} {path} is not a control route. "
            "GET calls, log, state, trespasses or resolve, or POST config, expire or reset."
        )


def _changes(body: str) -> dict[str, object]:
    try:
        changes = json.loads(body)
    except ValueError:
        changes = None
    if not isinstance(changes, dict):
        raise ValueError('The body must be a JSON object, such as {"latency_ms": 50}.')
    return changes


def _number(query: dict[str, list[str]], key: str) -> int | None:
    if key not in query:
        return None
    if not query[key][0].isdecimal():
        raise ValueError(f"{key} must be a whole number, not {query[key][0]!r}.")
    return int(query[key][0])


def _probe(query: dict[str, list[str]]) -> Probe:
    if unknown := query.keys() - _PROBE_KEYS:
        raise ValueError(f"{min(unknown)} is not a known key. Use: {', '.join(_PROBE_KEYS)}.")
    if "service" not in query:
        raise ValueError("service is required. Give a service's name, id or domain.")
    headers = [header.partition(":") for header in query.get("header", [])]
    return Probe(
        service=query["service"][0],
        port=_number(query, "port"),
        method=query.get("method", ["GET"])[0].upper(),
        path=query.get("path", ["/"])[0],
        headers={name.strip().lower(): value.strip() for name, _, value in headers},
    )


async def serve(host: str, port: int) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    endpoint = Endpoint()
    # asyncio sets TCP_NODELAY on each connection.
    server = await loop.create_server(lambda: Connection(endpoint.answer), host, port, backlog=4096)
    address = f"[{host}]" if ":" in host else host
    print(f"http://{address}:{server.sockets[0].getsockname()[1]}", flush=True)
    await stopping.wait()
    server.close()
