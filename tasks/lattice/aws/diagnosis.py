"""Say why AWS credentials failed: their source, the cause and the remedy.

The words reach conditions and Events, which many may read, so they hold no key and no token. The
cause comes early, because `status` shows only the start of an error.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tasks.lattice.aws.time_limit import TIMED_OUT

_EXPIRED = "they have expired"
_UNKNOWN_KEY = "it does not know their access key or session token"
_BAD_SIGNATURE = "the secret key is wrong, or this machine's clock is"
REFUSALS = {
    "ExpiredToken": _EXPIRED,
    "ExpiredTokenException": _EXPIRED,
    "InvalidClientTokenId": _UNKNOWN_KEY,
    "UnrecognizedClientException": _UNKNOWN_KEY,
    "InvalidSignatureException": _BAD_SIGNATURE,
    "SignatureDoesNotMatch": _BAD_SIGNATURE,
}
"""The codes with which AWS refuses credentials. Its own messages can quote the session token."""

NONE_FOUND = (
    "No AWS credentials were found in the environment, a profile or the instance's metadata. "
    "Annotate the workers' ServiceAccount with eks.amazonaws.com/role-arn, or give it a Pod "
    "Identity association, and then restart the workers."
)


@dataclass(frozen=True)
class CredentialSource:
    name: str
    remedy: str
    token_file: str = ""


UNKNOWN = CredentialSource("the SDK's chain of sources", "Check the workers' AWS_* variables.")


def configuration() -> CredentialSource:
    """The files that botocore reads before it tries any source."""
    return CredentialSource(
        f"the AWS profile {_profile()}",
        "Check AWS_PROFILE, and the profile in AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE.",
    )


def source(method: str, profile: Mapping[str, str]) -> CredentialSource:
    """Describe the provider that botocore calls `method`."""
    env = os.environ
    match method:
        case "env":
            return CredentialSource(
                "the static keys in AWS_ACCESS_KEY_ID",
                "Set valid keys and restart the workers, or remove the keys and use web identity "
                "or Pod Identity, which renew themselves.",
            )
        case "assume-role-with-web-identity":
            role = env.get("AWS_ROLE_ARN") or profile.get("role_arn") or "AWS_ROLE_ARN"
            return CredentialSource(
                "web identity",
                f"Check AWS_WEB_IDENTITY_TOKEN_FILE, that the trust policy of {role} names the "
                "cluster's OIDC provider and this ServiceAccount, and that the pod can reach STS.",
                env.get("AWS_WEB_IDENTITY_TOKEN_FILE", profile.get("web_identity_token_file", "")),
            )
        case "container-role":
            return CredentialSource(
                "Pod Identity",
                "Check that the EKS Pod Identity Agent runs on the node, that this ServiceAccount "
                "has an association, and that AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE is mounted.",
                env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", ""),
            )
        case "assume-role":
            return CredentialSource(
                f"the role_arn of AWS profile {_profile()}",
                "Check the profile's source credentials, that the pod can reach STS, and that the "
                f"trust policy of {profile.get('role_arn')} lets them call sts:AssumeRole.",
            )
        case "iam-role":
            return CredentialSource("the instance's role", "Check the node's instance profile.")
    return CredentialSource(
        f"the AWS profile {_profile()} ({method})", "Give the profile valid credentials."
    )


def refusal(origin: CredentialSource, code: str) -> str:
    return (
        f"AWS refused the credentials from {origin.name} with {code}: {REFUSALS[code]}. "
        f"{origin.remedy}"
    )


def failure(origin: CredentialSource, error: Exception) -> str:
    cause = _without_tokens(_cause(error), origin).strip().partition("\n")[0][:400].rstrip(". ")
    return f"Cannot get credentials from {origin.name}: {cause}. {origin.remedy}"


def _cause(error: Exception) -> str:
    from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError

    if isinstance(error, ClientError):
        details = error.response.get("Error", {})
        code = details.get("Code", "")
        why = REFUSALS.get(code) if error.operation_name == "AssumeRole" else None
        return f"{error.operation_name} was refused with {code}: {why or details.get('Message')}"
    if isinstance(error, CredentialRetrievalError):
        if error.kwargs["provider"] == "custom-process":  # The message is the program's output.
            is_late = error.kwargs["error_msg"].strip() == TIMED_OUT
            return f"its credential_process {TIMED_OUT if is_late else 'failed'}"
        return str(error.kwargs["error_msg"]).removeprefix("Error retrieving metadata: ")
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename} cannot be read ({error.strerror})"
    if isinstance(error, BotoCoreError) or type(error) is ValueError:
        return str(error)
    # A parser's error quotes what it could not read, which may be the credentials.
    return f"its answer could not be read ({type(error).__name__})"


def _without_tokens(text: str, origin: CredentialSource) -> str:
    """A server may quote the token that it refuses."""
    tokens = [os.environ.get("AWS_CONTAINER_AUTHORIZATION_TOKEN", "")]
    with suppress(OSError, ValueError):
        tokens.append(Path(origin.token_file).read_text().strip())
    for token in filter(None, tokens):
        text = text.replace(token, "[token]")
    return text


def _profile() -> str:
    return os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
