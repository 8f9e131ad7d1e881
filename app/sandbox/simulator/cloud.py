"""Take one call through throttling, faults, validation, its handler and the log.

A call runs to its end without yielding, so calls are atomic and the log is their true order.
"""

import json
import logging
import time
from functools import partial
from urllib.parse import unquote

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.call_log import CallLog
from app.sandbox.simulator.config import Fault
from app.sandbox.simulator.control import LoggedCall
from app.sandbox.simulator.crowd import Crowd, without_empties
from app.sandbox.simulator.errors import ApiError, conflict
from app.sandbox.simulator.faults import BATCHES, ArmedFault, TokenBucket
from app.sandbox.simulator.model import Operation
from app.sandbox.simulator.operations import identity
from app.sandbox.simulator.resources import ID_PATTERN, Json, StoredService
from app.sandbox.simulator.wire import Reply, Request, Router, decode, encode, encode_error

log = logging.getLogger(__name__)

_THROTTLED = {"lattice": "ThrottlingException", "tagging": "ThrottledException"}


class Cloud:
    def __init__(self, router: Router) -> None:
        self.router = router
        self.account = Account()
        self.calls = CallLog()
        self.trespasses: list[str] = []
        self._crowd: Crowd | None = None
        self._buckets: dict[str, TokenBucket] = {}
        self._faults: list[ArmedFault] = []
        self._tokens: dict[tuple[str, str], tuple[Json, Json]] = {}

    def configure(self, changes: Json) -> None:
        """Apply all of `changes`, or raise ValueError and apply none."""
        config = self.account.config.changed(changes)
        if "faults" in changes:
            simulated = set(self.router.simulated)
            self._faults = [ArmedFault(fault, simulated) for fault in config.faults]
        if config.crowded != self.account.config.crowded:
            self._crowd = Crowd(self.router.simulated) if config.crowded else None
        self.account.config = config
        shared, tagging = config.calls_per_second or 0, config.tagging_calls_per_second
        for api, rate in (("lattice", shared), ("tagging", shared if tagging is None else tagging)):
            if api not in self._buckets or self._buckets[api].rate != rate:
                self._buckets[api] = TokenBucket(rate, self.account.now)

    def answer(self, request: Request) -> Reply:
        operation = self.router.route(request)
        if operation is None:
            message = f"No operation answers {request.target or request.method} {request.url}"
            return encode_error("lattice", ApiError("UnknownOperationException", message))
        self.account.catch_up()
        text = unquote(request.url) + request.body
        call = self._describe(operation, request, text)
        if self._crowd and operation.writes:
            self.trespasses += [f"{operation.name} {id_}" for id_ in self._crowd.named_in(text)]
        fault = None
        try:
            self._authenticate(operation, request)
            self._admit(operation.api.name)
            fault = next((f.fault for f in self._faults if f.strikes(operation.name, text)), None)
            fields = self._run(operation, request, fault)
        except ApiError as error:
            call["error"] = error.code
            reply = encode_error(operation.api.name, error)
        else:
            if operation.name.startswith("Create"):
                self._note_resource(call, fields["id"])
            reply = encode(operation, without_empties(operation, fields) if self._crowd else fields)
        reply.delay_seconds = self.account.config.latency_ms / 1000
        if fault:
            call["fault"] = fault.effect
            reply.dropped = fault.effect == "drop"
            reply.delay_seconds += fault.hang_seconds if fault.effect == "hang" else 0
        call["status"] = reply.status
        self.calls.record(call)
        return reply

    def pod_identity(self, request: Request) -> Reply:
        """Answer as the Pod Identity agent, which is no AWS API and so is not logged."""
        try:
            issued = identity.pod_identity(self.account, request.authorization)
        except ApiError as error:
            return Reply(error.status, f"{error.code}: {error.message}")
        return Reply(200, json.dumps(issued), {"Content-Type": "application/json"})

    def _authenticate(self, operation: Operation, request: Request) -> None:
        if operation.name != "AssumeRoleWithWebIdentity":  # The one call that is not signed.
            key, token = request.access_key, request.session_token
            self.account.keyring.check(
                operation.api.name, key, token, self.account.config.static_keys
            )

    def _admit(self, api: str) -> None:
        if api == "tagging" and not self.account.config.tagging_api:
            raise ApiError("AccessDeniedException", "The Tagging API is turned off")
        if api in self._buckets and not self._buckets[api].admits(self.account.now):
            raise ApiError(_THROTTLED[api], "Rate exceeded")

    def _run(self, operation: Operation, request: Request, fault: Fault | None) -> Json:
        if fault and fault.effect == "error":
            raise ApiError(fault.error, fault.message)
        failing = fault is not None and fault.effect == "create_failed"
        self.account.creation_failure = fault.message if fault and failing else None
        try:
            params = decode(operation, request)
            if fault and fault.effect == "unsuccessful":
                failure = {"failureCode": fault.error, "failureMessage": fault.message}
                items = params[BATCHES[operation.name]]
                return {"successful": [], "unsuccessful": [item | failure for item in items]}
            return self._run_once(operation, params)
        except ApiError as error:
            if operation.api.name == "tagging":
                raise ApiError("InvalidParameterException", error.message) from None
            raise
        except Exception as error:
            log.exception("The simulator failed on %s", operation.name)
            raise ApiError("InternalServerException", f"Simulator bug: {error!r}") from error

    def _run_once(self, operation: Operation, params: Json) -> Json:
        """Run the handler, unless the client token shows that this call is a repeat."""
        if operation.handler is None:
            raise ApiError("UnknownOperationException", f"{operation.name} is not simulated")
        handler = operation.handler
        if self._crowd:
            handler = partial(self._crowd.handle, operation, handler)
        if "clientToken" not in params:
            return handler(self.account, params)
        key = (operation.name, params["clientToken"])
        if key in self._tokens:
            first_params, fields = self._tokens[key]
            if params != first_params:
                raise conflict("CLIENT_TOKEN", key[1], "was used with other parameters")
            return fields
        fields = handler(self.account, params)
        self._tokens[key] = (params, fields)
        self.account.after(self.account.config.token_seconds, lambda: self._tokens.pop(key))
        return fields

    def _describe(self, operation: Operation, request: Request, text: str) -> LoggedCall:
        call = LoggedCall(
            seq=self.calls.last_seq + 1,
            time=time.time(),
            api=operation.api.name,
            operation=operation.name,
            write=operation.writes,
            resources=[],
            service=None,
            status=0,
            error=None,
            fault=None,
            run=request.run,
        )
        for identifier in dict.fromkeys(ID_PATTERN.findall(text)):
            self._note_resource(call, identifier)
        return call

    def _note_resource(self, call: LoggedCall, identifier: str) -> None:
        call["resources"].append(identifier)
        resource = self.account.by_id.get(identifier)
        service = getattr(resource, "service", resource)
        if call["service"] is None and isinstance(service, StoredService):
            call["service"] = service.name
