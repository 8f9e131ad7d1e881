"""Count and time calls to AWS, under the old controller's metric names."""

from prometheus_client import Counter, Histogram

_CALL = ("service", "operation")
_OUTCOME = (*_CALL, "status_code", "error_code")

_calls = Counter("aws_api_calls", "AWS calls, each with all its attempts.", _OUTCOME)
_call_seconds = Histogram(
    "aws_api_call_duration_seconds", "Time of an AWS call, with its waits and retries.", _CALL
)
_call_retries = Histogram(
    "aws_api_call_retries", "Retries per AWS call.", _CALL, buckets=(0, 1, 2, 3, 5, 10)
)
_requests = Counter("aws_api_requests", "HTTP requests to AWS.", _OUTCOME)
_request_seconds = Histogram(
    "aws_api_request_duration_seconds", "Time of one HTTP request to AWS.", _CALL
)


def count_request(service: str, operation: str, status: int, code: str, seconds: float) -> None:
    _requests.labels(service, operation, status, code).inc()
    _request_seconds.labels(service, operation).observe(seconds)


def count_call(
    service: str, operation: str, status: int, code: str, seconds: float, retries: int
) -> None:
    _calls.labels(service, operation, status, code).inc()
    _call_seconds.labels(service, operation).observe(seconds)
    _call_retries.labels(service, operation).observe(retries)
