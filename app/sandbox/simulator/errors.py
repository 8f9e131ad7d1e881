"""The ways in which AWS refuses a call."""

THROTTLING_CODES = frozenset({"ThrottlingException", "ThrottledException"})

_STATUSES = {
    "ServiceQuotaExceededException": 402,
    "AccessDenied": 403,
    "AccessDeniedException": 403,
    "ExpiredToken": 403,
    "ExpiredTokenException": 403,
    "InvalidClientTokenId": 403,
    "UnrecognizedClientException": 403,
    "ResourceNotFoundException": 404,
    "ConflictException": 409,
    "ThrottlingException": 429,
    "InternalServerException": 500,
    "InternalServiceException": 500,
    "ServiceUnavailableException": 503,
}


class ApiError(Exception):
    def __init__(self, code: str, message: str, **details: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details
        self.status = _STATUSES.get(code, 400)


def invalid(message: str, reason: str = "fieldValidationFailed") -> ApiError:
    return ApiError("ValidationException", message, reason=reason)


def not_found(kind: str, identifier: str) -> ApiError:
    message = f"{kind} {identifier} does not exist"
    return ApiError("ResourceNotFoundException", message, resourceId=identifier, resourceType=kind)


def conflict(kind: str, identifier: str, problem: str) -> ApiError:
    message = f"{kind} {identifier} {problem}"
    return ApiError("ConflictException", message, resourceId=identifier, resourceType=kind)


def over_quota(kind: str, quota: str, limit: int) -> ApiError:
    return ApiError(
        "ServiceQuotaExceededException",
        f"The quota {quota} of {limit} would be exceeded",
        resourceType=kind,
        serviceCode="vpc-lattice",
        quotaCode=quota,
    )
