"""STS, which gives every caller the same identity."""

from app.sandbox.simulator.account import Account
from app.sandbox.simulator.control import ACCOUNT_ID
from app.sandbox.simulator.resources import Json


def get_caller_identity(account: Account, params: Json) -> Json:
    arn = f"arn:aws:iam::{ACCOUNT_ID}:user/sandbox"
    return {"UserId": "SANDBOX", "Account": ACCOUNT_ID, "Arn": arn}
