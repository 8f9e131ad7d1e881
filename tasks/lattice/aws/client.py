"""Call AWS. Every attempt waits for the fleet's budget and is made only under a valid lease."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any, Protocol

from tenacity import RetryCallState, RetryError, Retrying, retry_if_result, wait_random_exponential

from tasks.lattice.aws import metrics, sdk
from tasks.lattice.aws.credentials import Keys
from tasks.lattice.aws.diagnosis import REFUSALS
from tasks.lattice.aws.errors import BAD_CREDENTIALS, NO_ANSWER, Answer, AwsError, CredentialsError
from tasks.lattice.aws.sdk import LATTICE, TAGGING
from tasks.lattice.model.desired import Json
from tasks.lattice.settings import LatticeSettings

log = logging.getLogger(__name__)

_SERVICE_LABELS = {
    LATTICE: "VPC Lattice",
    TAGGING: "Resource Groups Tagging API",
    "acm": "ACM",
    "sts": "STS",
}
_THROTTLED = ("ThrottlingException", "ThrottledException", "Throttling", "TooManyRequestsException")
_THROTTLED_ATTEMPTS = 10
_FAILED_ATTEMPTS = 3
_BACKOFF = wait_random_exponential(multiplier=0.1, max=2)
_accounts: dict[str, str] = {}
_after_call: ContextVar[Callable[[], object] | None] = ContextVar("after_call", default=None)


class Budget(Protocol):
    @property
    def run(self) -> str | None:
        """The token of the run that calls are made for."""

    def spend(self, api: str) -> None:
        """Wait until one attempt may be made. Raises if the run may make no more."""

    def throttled(self, api: str) -> None:
        """Report that AWS throttled an attempt."""


class Aws:
    """Calls AWS, and retries what is throttled or unanswered. Threads may share one.

    With `fail_fast`, each call gets one short attempt.
    """

    def __init__(
        self, settings: LatticeSettings, budget: Budget, *, fail_fast: bool = False
    ) -> None:
        self.settings = settings
        self._budget = budget
        self._fail_fast = fail_fast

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
        """Make a call that changes something. `what` names its subject in the log."""
        if operation.startswith("Create"):
            # One token for all attempts, so that a retry after a lost answer replays the result.
            params["clientToken"] = secrets.token_hex(16)
        log.debug("%s %s", operation, what)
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
        """Call `action` after each attempt that this thread makes."""
        before = _after_call.set(action)
        try:
            yield
        finally:
            _after_call.reset(before)

    def call(self, operation: str, *, api: str = LATTICE, **params: Any) -> Json:
        """Raises AwsError once retrying here is of no use."""
        began, answers = time.monotonic(), list[Answer]()

        def attempt() -> Answer:
            answers.append(answer := self._signed_attempt(api, operation, params))
            if _is_throttled(answer):
                self._budget.throttled(api)
            return answer

        def is_spent(_: RetryCallState) -> bool:
            failed_often = sum(map(_has_failed, answers)) >= _FAILED_ATTEMPTS
            return self._fail_fast or failed_often or len(answers) >= _THROTTLED_ATTEMPTS

        # Most calls need no retry, and setting one up costs a fifth of a call's CPU.
        if _may_pass(attempt()):
            retrying = Retrying(retry=retry_if_result(_may_pass), wait=_BACKOFF, stop=is_spent)
            results = chain(answers[:1], iter(attempt, None))
            with suppress(RetryError):
                retrying(next, results)
        (status, code, body), seconds = answers[-1], time.monotonic() - began
        metrics.count_call(_SERVICE_LABELS[api], operation, status, code, seconds, len(answers) - 1)
        if code:
            raise AwsError(operation, code, body.get("Message", ""))
        return body

    def _signed_attempt(self, api: str, operation: str, params: Json) -> Answer:
        """Make an attempt, and one more with new credentials if AWS refuses the ones in hand."""
        credentials = sdk.credentials(self.settings)
        try:
            keys = credentials.keys()
            answer = self._attempt(api, operation, params, keys)
            if answer.code in REFUSALS and credentials.renew(keys):
                answer = self._attempt(api, operation, params, credentials.keys())
            if answer.code in REFUSALS:
                raise credentials.give_up(answer.code)
        except CredentialsError as error:
            return Answer(0, BAD_CREDENTIALS, {"Message": str(error)})
        return answer

    def _attempt(self, api: str, operation: str, params: Json, keys: Keys) -> Answer:
        client = sdk.client(api, self.settings)
        self._budget.spend(api)  # This checks the lease, so it comes after all that may be slow.
        timeout = sdk.FAIL_FAST_SECONDS if self._fail_fast else sdk.TIMEOUT_SECONDS
        began = time.monotonic()
        answer = client.send(operation, params, keys, self._budget.run, timeout)
        seconds = time.monotonic() - began
        metrics.count_request(_SERVICE_LABELS[api], operation, answer.status, answer.code, seconds)
        if action := _after_call.get():
            action()
        return answer


def _may_pass(answer: Answer) -> bool:
    return _is_throttled(answer) or _has_failed(answer)


def _is_throttled(answer: Answer) -> bool:
    return answer.code in _THROTTLED or answer.status == 429


def _has_failed(answer: Answer) -> bool:
    return not _is_throttled(answer) and (answer.code == NO_ANSWER or answer.status >= 500)
