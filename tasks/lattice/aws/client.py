"""Call AWS. Every attempt waits for the fleet's budget and is made only under a valid lease."""

import random
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Protocol

from tasks.lattice.aws import metrics, sdk
from tasks.lattice.aws.credentials import Keys
from tasks.lattice.aws.diagnosis import REFUSALS
from tasks.lattice.aws.errors import BAD_CREDENTIALS, AwsError, CredentialsError
from tasks.lattice.aws.sdk import LATTICE, TAGGING
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings

_SERVICE_LABELS = {
    LATTICE: "VPC Lattice",
    TAGGING: "Resource Groups Tagging API",
    "acm": "ACM",
    "sts": "STS",
}
_THROTTLED = ("ThrottlingException", "ThrottledException", "Throttling", "TooManyRequestsException")
_NO_ANSWER = "NoAnswer"
_THROTTLED_ATTEMPTS = 10
_FAILED_ATTEMPTS = 3
_accounts: dict[str, str] = {}


class Budget(Protocol):
    @property
    def run(self) -> str | None:
        """The token of the run that calls are made for."""

    def spend(self, api: str) -> None:
        """Wait until one attempt may be made. Raises if the run may make no more."""

    def throttled(self, api: str) -> None:
        """Report that AWS throttled an attempt."""


class Aws:
    """Calls AWS, and retries what is throttled or unanswered.

    With `fail_fast`, each call gets one short attempt.
    """

    is_dry_run = False

    def __init__(
        self, settings: LatticeSettings, budget: Budget, *, fail_fast: bool = False
    ) -> None:
        self.settings = settings
        self._budget = budget
        self._fail_fast = fail_fast
        self._after_call: Callable[[], object] | None = None

    @property
    def account(self) -> str:
        if self.settings.aws_account_id:
            return self.settings.aws_account_id
        if (region := self.settings.region) not in _accounts:
            _accounts[region] = self.call("GetCallerIdentity", api="sts")["Account"]
        return _accounts[region]

    @property
    def managed_by(self) -> str:
        return f"{self.account}/{self.settings.cluster_name}/{self.settings.cluster_vpc_id}"

    def write(self, operation: str, what: str, **params: Any) -> Json:
        """Make a call that changes something. A plan overrides this, and notes `what`."""
        if operation.startswith("Create"):
            # One token for all attempts, so that a retry after a lost answer replays the result.
            params["clientToken"] = uuid.uuid4().hex
        return self.call(operation, **params)

    def items(self, operation: str, **params: Any) -> list[Json]:
        """Every item of a Lattice listing."""
        found: list[Json] = []
        while True:
            page = self.call(operation, maxResults=100, **params)
            found += page.get("items", [])
            if not page.get("nextToken"):
                return found
            params["nextToken"] = page["nextToken"]

    @contextmanager
    def after_each_call(self, action: Callable[[], object]) -> Iterator[None]:
        self._after_call = action
        try:
            yield
        finally:
            self._after_call = None

    def call(self, operation: str, *, api: str = LATTICE, **params: Any) -> Json:
        """Raises AwsError once retrying here is of no use."""
        began, attempts, failures = time.monotonic(), 0, 0
        while True:
            attempts += 1
            status, code, answer = self._signed_attempt(api, operation, params)
            throttled = code in _THROTTLED or status == 429
            failed = not throttled and (code == _NO_ANSWER or status >= 500)
            failures += failed
            if throttled:
                self._budget.throttled(api)
            spent = (
                self._fail_fast or failures >= _FAILED_ATTEMPTS or attempts >= _THROTTLED_ATTEMPTS
            )
            if spent or not (throttled or failed):
                break
            time.sleep(random.uniform(0, min(0.05 * 2**attempts, 2)))
        seconds = time.monotonic() - began
        metrics.count_call(_SERVICE_LABELS[api], operation, status, code, seconds, attempts - 1)
        if code:
            raise AwsError(operation, code, answer.get("Message", ""))
        return answer

    def _signed_attempt(self, api: str, operation: str, params: Json) -> tuple[int, str, Json]:
        """Make an attempt, and one more with new credentials if AWS refuses the ones in hand."""
        credentials = sdk.credentials(self.settings)
        try:
            keys = credentials.keys()
            status, code, answer = self._attempt(api, operation, params, keys)
            if code in REFUSALS and credentials.renew(keys):
                status, code, answer = self._attempt(api, operation, params, credentials.keys())
            if code in REFUSALS:
                raise credentials.give_up(code)
        except CredentialsError as error:
            return 0, BAD_CREDENTIALS, {"Message": str(error)}
        return status, code, answer

    def _attempt(self, api: str, operation: str, params: Json, keys: Keys) -> tuple[int, str, Json]:
        """Return the HTTP status, the error code if any, and the answer or the error."""
        from botocore.exceptions import BotoCoreError, ClientError

        client = sdk.client(api, self.settings, fail_fast=self._fail_fast)
        self._budget.spend(api)  # This checks the lease, so it comes after all that may be slow.
        sdk.current_run.set(self._budget.run)
        sdk.current_keys.set(keys)
        began, code = time.monotonic(), ""
        try:
            answer = getattr(client, _method(operation))(**params)
            status = answer.pop("ResponseMetadata")["HTTPStatusCode"]
        except ClientError as error:
            answer = error.response.get("Error", {})
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = answer.get("Code") or str(status)
        except BotoCoreError as error:
            status, code, answer = 0, _NO_ANSWER, {"Message": str(error)}
        seconds = time.monotonic() - began
        metrics.count_request(_SERVICE_LABELS[api], operation, status, code, seconds)
        if self._after_call:
            self._after_call()
        return status, code, answer


@cache
def _method(operation: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", operation).lower()
