"""STS and the Pod Identity agent. Every caller is in one account, and every role exists."""

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.control import ACCOUNT_ID
from app.sandbox.simulator.errors import ApiError
from app.sandbox.simulator.resources import Json


def get_caller_identity(account: Account, params: Json) -> Json:
    arn = f"arn:aws:iam::{ACCOUNT_ID}:user/sandbox"
    return {"UserId": "SANDBOX", "Account": ACCOUNT_ID, "Arn": arn}


def assume_role(account: Account, params: Json) -> Json:
    role, session = params["RoleArn"].rpartition("/")[2], params["RoleSessionName"]
    return {
        "Credentials": account.keyring.issue(account.config.credential_seconds),
        "AssumedRoleUser": {
            "AssumedRoleId": f"AROASANDBOX:{session}",
            "Arn": f"arn:aws:sts::{ACCOUNT_ID}:assumed-role/{role}/{session}",
        },
    }


def assume_role_with_web_identity(account: Account, params: Json) -> Json:
    if not _trusts(account, params["WebIdentityToken"]):
        raise ApiError("InvalidIdentityToken", "The web identity token could not be validated")
    return assume_role(account, params)


def pod_identity(account: Account, token: str) -> Json:
    """What the agent on an EKS node answers to a pod's token."""
    if not _trusts(account, token):
        raise ApiError("InvalidTokenException", "The service account token is not valid")
    issued = account.keyring.issue(account.config.credential_seconds)
    issued["Token"] = issued.pop("SessionToken")
    return issued | {"AccountId": ACCOUNT_ID}


def _trusts(account: Account, token: str) -> bool:
    trusted = account.config.identity_tokens
    return bool(token) and (trusted is None or token in trusted)
