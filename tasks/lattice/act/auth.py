"""IAMAuthPolicy: put the document first and require authentication second. Undo in reverse."""

import json
from contextlib import suppress

from tasks.lattice.act.policy_handler import AppliedAnnotations, PolicyHandler
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.decide.bounds import check_text
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.names import PREFIX, is_id
from tasks.lattice.model.policies import IAMAuthPolicy, TargetResource

RESOURCE_ID = PREFIX + "iam-auth-policy-resource-id"
RESOURCE_TYPE = PREFIX + "iam-auth-policy-resource-type"
RESOURCE_NAME = PREFIX + "iam-auth-policy-resource-name"


class AuthHandler(PolicyHandler[IAMAuthPolicy]):
    model = IAMAuthPolicy
    finalizer = PREFIX + "iam-auth-policy"
    annotations = (RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME)

    def check(self, policy: IAMAuthPolicy) -> None:
        text = _on_one_line(document(policy.spec.policy))
        check_text("AuthPolicyString", text, "spec.policy", "Invalid")

    def recorded(self, session: SyncSession, policy: IAMAuthPolicy) -> str | None:
        id_ = policy.metadata.annotations.get(RESOURCE_ID, "")
        return id_ if is_id(id_) else None

    def apply(
        self, session: SyncSession, policy: IAMAuthPolicy, resource: TargetResource
    ) -> AppliedAnnotations:
        wanted = document(policy.spec.policy)
        if _current_document(session, resource) != wanted:
            session.write(
                "PutAuthPolicy",
                f"auth policy of {resource}",
                resourceIdentifier=resource.id,
                policy=_on_one_line(wanted),
            )
        if not requires_auth(session, resource):
            _set_auth_type(session, resource, "AWS_IAM")
        kind = "Service" if resource.route else "ServiceNetwork"
        return {RESOURCE_ID: resource.id, RESOURCE_TYPE: kind, RESOURCE_NAME: resource.name}

    def may_be_applied(
        self, session: SyncSession, policy: IAMAuthPolicy, resource: TargetResource
    ) -> bool:
        with suppress(Refusal):
            return _current_document(session, resource) == document(policy.spec.policy)
        return False

    def undo(self, session: SyncSession, policy: IAMAuthPolicy, resource: TargetResource) -> None:
        if requires_auth(session, resource):
            _set_auth_type(session, resource, "NONE")
        if _current_document(session, resource) is not None:
            what = f"auth policy of {resource}"
            session.write("DeleteAuthPolicy", what, resourceIdentifier=resource.id)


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


def requires_auth(session: SyncSession, resource: TargetResource) -> bool:
    if resource.route:
        found = session.aws.call("GetService", serviceIdentifier=resource.id)
    else:
        found = session.aws.call("GetServiceNetwork", serviceNetworkIdentifier=resource.id)
    return found.get("authType") == "AWS_IAM"


def _current_document(session: SyncSession, resource: TargetResource) -> object:
    with tolerating(NOT_FOUND):
        text = session.aws.call("GetAuthPolicy", resourceIdentifier=resource.id).get("policy")
        return json.loads(text) if text else None
    return None


def _set_auth_type(session: SyncSession, resource: TargetResource, auth_type: str) -> None:
    what = f"auth type of {resource}: {auth_type}"
    if resource.route:
        session.write("UpdateService", what, serviceIdentifier=resource.id, authType=auth_type)
    else:
        session.write(
            "UpdateServiceNetwork", what, serviceNetworkIdentifier=resource.id, authType=auth_type
        )
