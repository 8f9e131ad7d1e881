"""IAMAuthPolicy: put the document first and require authentication second. Undo in reverse."""

import json
from contextlib import suppress

from tasks.lattice.act.policy_handler import Effect, Record
from tasks.lattice.act.policy_resources import Place, is_id
from tasks.lattice.act.session import Session
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.decide.bounds import check_text
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.names import PREFIX
from tasks.lattice.model.policies import IAMAuthPolicy

RESOURCE_ID = PREFIX + "iam-auth-policy-resource-id"
RESOURCE_TYPE = PREFIX + "iam-auth-policy-resource-type"
RESOURCE_NAME = PREFIX + "iam-auth-policy-resource-name"


class Auth(Effect[IAMAuthPolicy]):
    model = IAMAuthPolicy
    finalizer = PREFIX + "iam-auth-policy"
    annotations = (RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME)

    def check(self, policy: IAMAuthPolicy) -> None:
        text = _on_one_line(document(policy.spec.policy))
        check_text("AuthPolicyString", text, "spec.policy", "Invalid")

    def recorded(self, session: Session, policy: IAMAuthPolicy) -> str | None:
        id_ = policy.metadata.annotations.get(RESOURCE_ID, "")
        return id_ if is_id(id_) else None

    def apply(self, session: Session, policy: IAMAuthPolicy, place: Place) -> Record:
        wanted = document(policy.spec.policy)
        if _current_document(session, place) != wanted:
            session.write(
                "PutAuthPolicy",
                f"auth policy of {place}",
                resourceIdentifier=place.id,
                policy=_on_one_line(wanted),
            )
        if not requires_auth(session, place):
            _set_auth_type(session, place, "AWS_IAM")
        kind = "Service" if place.route else "ServiceNetwork"
        return {RESOURCE_ID: place.id, RESOURCE_TYPE: kind, RESOURCE_NAME: place.name}

    def may_be_at(self, session: Session, policy: IAMAuthPolicy, place: Place) -> bool:
        with suppress(Refusal):
            return _current_document(session, place) == document(policy.spec.policy)
        return False

    def undo(self, session: Session, policy: IAMAuthPolicy, place: Place) -> None:
        if requires_auth(session, place):
            _set_auth_type(session, place, "NONE")
        if _current_document(session, place) is not None:
            what = f"auth policy of {place}"
            session.write("DeleteAuthPolicy", what, resourceIdentifier=place.id)


def document(text: str) -> object:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal("Invalid", f"spec.policy is not JSON: {error}. Correct it.") from None
    if not isinstance(parsed, dict):
        raise Refusal("Invalid", "spec.policy is not a JSON object. Give it an IAM policy.")
    return parsed


def _on_one_line(parsed: object) -> str:
    return json.dumps(parsed, separators=(",", ":"))  # Lattice refuses newlines.


def requires_auth(session: Session, place: Place) -> bool:
    if place.route:
        found = session.aws.call("GetService", serviceIdentifier=place.id)
    else:
        found = session.aws.call("GetServiceNetwork", serviceNetworkIdentifier=place.id)
    return found.get("authType") == "AWS_IAM"


def _current_document(session: Session, place: Place) -> object:
    with tolerating(NOT_FOUND):
        text = session.aws.call("GetAuthPolicy", resourceIdentifier=place.id).get("policy")
        return json.loads(text) if text else None
    return None


def _set_auth_type(session: Session, place: Place, auth_type: str) -> None:
    what = f"auth type of {place}: {auth_type}"
    if place.route:
        session.write("UpdateService", what, serviceIdentifier=place.id, authType=auth_type)
    else:
        session.write(
            "UpdateServiceNetwork", what, serviceNetworkIdentifier=place.id, authType=auth_type
        )
