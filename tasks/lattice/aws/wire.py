"""Send one request to AWS, with botocore's serializer, signer and parser but not its client.

The client's events and HTTP stack would more than double the CPU of a call. Each request brings
its own credentials, so that they can be replaced.
"""

import os
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlencode, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import HeadersDict, prepare_request_dict
from botocore.httpsession import get_cert_path
from botocore.parsers import ResponseParserError, ResponseParserFactory
from botocore.serialize import create_serializer
from botocore.utils import get_environ_proxies

from app.core.http import ConnectionPool, Endpoint, NoAnswer, Response
from tasks.lattice.aws.credentials import Keys
from tasks.lattice.aws.errors import NO_ANSWER, Answer
from tasks.lattice.model.desired import Json

RUN_HEADER = "X-Reconfleet-Run"
_CONNECT_SECONDS = 10


class Client:
    """Calls one API. Threads may share one."""

    def __init__(self, session: Any, api: str, region: str, url: str | None) -> None:
        # botocore's client is made only to work out the endpoint, from every place that can set
        # it. Naming keys keeps it from searching for some.
        unused = {"aws_access_key_id": "unused", "aws_secret_access_key": "unused"}
        meta = session.create_client(api, region, endpoint_url=url, **unused).meta
        self._model, self._region, self._url = (
            meta.service_model,
            meta.region_name,
            meta.endpoint_url,
        )
        self._host = urlsplit(self._url).netloc.rpartition("@")[2]
        self._user_agent = f"{session.user_agent()} reconfleet"
        protocol, parsers = self._model.resolved_protocol, ResponseParserFactory()
        parsers.set_parser_defaults(timestamp_parser=_seconds)
        self._parser = parsers.create_parser(protocol)
        self._serializer = create_serializer(protocol, include_validation=False)
        bundle = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        proxy = get_environ_proxies(self._url).get(urlsplit(self._url).scheme)
        endpoint = Endpoint(self._url, proxy=proxy, authorities=Path(get_cert_path(bundle or True)))
        self._pool = ConnectionPool(endpoint, connect_seconds=_CONNECT_SECONDS)

    def send(
        self, operation: str, params: Json, keys: Keys, run: str | None, seconds: float
    ) -> Answer:
        """Make one attempt, in the name of a run."""
        model = self._model.operation_model(operation)
        parts = self._serializer.serialize_to_request(params, model)
        parts["headers"]["Host"] = self._host
        if run:
            parts["headers"][RUN_HEADER] = run
        if isinstance(parts["body"], dict):  # STS takes a form.
            parts["body"] = urlencode(parts["body"]).encode()
        prepare_request_dict(parts, self._url, user_agent=self._user_agent)
        # The signer needs only these fields. An AWSRequest would be prepared anew for each read.
        request = SimpleNamespace(**parts, params={})
        SigV4Auth(keys, self._model.signing_name, self._region).add_auth(request)
        body = request.body or (None if request.method in ("GET", "DELETE") else b"")
        target = "/" + request.url.split("/", 3)[3]
        try:
            response = self._pool.request(request.method, target, request.headers, body, seconds)
            return self._parse(response, model.output_shape)
        except (NoAnswer, ResponseParserError) as error:
            return Answer(0, NO_ANSWER, {"Message": f"{self._url} did not answer: {error}"})

    def _parse(self, response: Response, shape: Any) -> Answer:
        status, headers = response.status, HeadersDict(response.headers)
        raw = {"status_code": status, "headers": headers, "body": response.body}
        parsed = self._parser.parse(raw, shape)
        if status >= 300:
            error = parsed.get("Error", {})
            return Answer(status, error.get("Code") or str(status), error)
        del parsed["ResponseMetadata"]
        return Answer(status, "", parsed)


def _seconds(timestamp: str | float) -> float:
    """Times become numbers, which Redis can keep and which parse far faster."""
    if isinstance(timestamp, str):
        return datetime.fromisoformat(timestamp).timestamp()
    return float(timestamp)
