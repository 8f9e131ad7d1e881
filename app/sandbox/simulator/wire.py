"""Tell four APIs apart on one port, and speak the protocol of each.

Lattice is rest-json, Tagging and ACM are JSON 1.1, and STS is query. Signatures go unchecked.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote
from xml.sax.saxutils import escape

from app.sandbox.simulator.errors import ApiError, invalid
from app.sandbox.simulator.model import Api, Operation
from app.sandbox.simulator.operations import (
    certificates,
    identity,
    listeners,
    networks,
    policies,
    rules,
    services,
    tags,
    target_groups,
    targets,
)
from app.sandbox.simulator.resources import Json

_LATTICE = (networks, services, listeners, rules, target_groups, targets, policies, tags)
_STS_NAMESPACE = "https://sts.amazonaws.com/doc/2011-06-15/"


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    body: str
    target: str | None
    run: str | None
    authorization: str = ""
    session_token: str | None = None

    @property
    def access_key(self) -> str:
        """The key that signed the request, or nothing."""
        return self.authorization.partition("Credential=")[2].partition("/")[0]


@dataclass
class Reply:
    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    delay_seconds: float = 0
    dropped: bool = False

    @classmethod
    def refusal(cls, message: str) -> "Reply":
        """The simulator's own 400, for a request that is no AWS call."""
        return cls(400, json.dumps({"message": message}), {"Content-Type": "application/json"})


class Router:
    def __init__(self) -> None:
        lattice = Api("lattice", "vpc-lattice", _LATTICE)
        tagging = Api("tagging", "resourcegroupstaggingapi", [tags])
        acm = Api("acm", "acm", [certificates])
        self._sts = Api("sts", "sts", [identity])
        self._by_target = {
            f"{api.target_prefix}.{name}": operation
            for api in (tagging, acm)
            for name, operation in api.operations.items()
        }
        self._by_path: dict[tuple[str, str], list[tuple[list[str], Operation]]] = defaultdict(list)
        for operation in lattice.operations.values():
            template = _segments(operation.spec["http"]["requestUri"])
            self._by_path[operation.spec["http"]["method"], template[0]].append(
                (template, operation)
            )
        self.simulated = {
            name: operation
            for api in (lattice, tagging, acm, self._sts)
            for name, operation in api.operations.items()
            if operation.handler
        }

    def route(self, request: Request) -> Operation | None:
        if request.target:
            return self._by_target.get(request.target)
        segments = _segments(request.url)
        if segments == [""]:
            return self._sts.operations.get(_form(request).get("Action", [""])[0])
        for template, operation in self._by_path.get((request.method, segments[0]), []):
            if len(template) == len(segments) and all(
                want == got or want.startswith("{")
                for want, got in zip(template, segments, strict=True)
            ):
                return operation
        return None


def _segments(url: str) -> list[str]:
    return url.partition("?")[0].removeprefix("/").split("/")


def decode(operation: Operation, request: Request) -> Json:
    """Gather the parameters from the body, path and query, and check them."""
    if operation.api.name == "sts":
        return _from_form(operation, request)
    try:
        params = json.loads(request.body or "{}")
    except ValueError as error:
        raise invalid(f"The body is not JSON: {error}", "cannotParse") from None
    if not isinstance(params, dict):
        raise invalid("The body must be a JSON object", "cannotParse")
    if operation.url_members:
        params |= _from_url(operation, request.url)
    return operation.checked(params)


def _form(request: Request) -> dict[str, list[str]]:
    return parse_qs(request.body or request.url.partition("?")[2])


def _from_form(operation: Operation, request: Request) -> Json:
    params = {name: values[0] for name, values in _form(request).items()}
    for name in operation.api.shapes[operation.spec["input"]["shape"]].get("required", ()):
        if name not in params:
            raise ApiError("ValidationError", f"{name} is required")
    return params


def _from_url(operation: Operation, url: str) -> Json:
    template = _segments(operation.spec["http"]["requestUri"])
    labels = dict(zip(template, _segments(url), strict=True))
    query = parse_qs(url.partition("?")[2], keep_blank_values=True) if "?" in url else {}
    params: Json = {}
    for name, member in operation.url_members.items():
        location, key = member["location"], member["locationName"]
        if location == "uri":
            params[name] = unquote(labels[f"{{{key}}}"])
        elif location == "querystring" and key in query:
            params[name] = _typed(operation.api.shapes[member["shape"]]["type"], query[key])
    return params


def _typed(kind: str, values: list[str]) -> object:
    if kind == "list":
        return values
    if kind == "integer" and values[0].removeprefix("-").isdecimal():
        return int(values[0])
    return values[0]


def encode(operation: Operation, fields: Json) -> Reply:
    reply = operation.reply(fields)
    if operation.api.name == "sts":
        return _xml(200, f"{operation.name}Response", f"{operation.name}Result", reply)
    status = operation.spec["http"].get("responseCode", 200)
    body = "" if status == 204 else json.dumps(reply)
    return Reply(status, body, {"Content-Type": _json_type(operation.api.name)})


def encode_error(api: str, error: ApiError) -> Reply:
    if api == "sts":
        fields = {"Type": "Sender", "Code": error.code, "Message": error.message}
        return _xml(error.status, "ErrorResponse", "Error", fields)
    headers = {"Content-Type": _json_type(api), "X-Amzn-ErrorType": error.code}
    if api == "lattice":
        return Reply(error.status, json.dumps({"message": error.message} | error.details), headers)
    # JSON 1.1 has no status for a caller's fault but 400.
    status = error.status if error.status >= 500 else 400
    return Reply(status, json.dumps({"__type": error.code, "Message": error.message}), headers)


def _json_type(api: str) -> str:
    return "application/json" if api == "lattice" else "application/x-amz-json-1.1"


def _xml(status: int, outer: str, inner: str, fields: Json) -> Reply:
    body = f'<{outer} xmlns="{_STS_NAMESPACE}">{_elements({inner: fields})}</{outer}>'
    return Reply(status, body, {"Content-Type": "text/xml"})


def _elements(value: Json | str) -> str:
    if isinstance(value, str):
        return escape(value)
    return "".join(f"<{name}>{_elements(inner)}</{name}>" for name, inner in value.items())
