"""IAMAuthPolicy: read a resource's auth, for `decide/auth.py` to judge."""

import json
from contextlib import suppress
from dataclasses import replace

from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import Applying, PolicyHandler
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.errors import NOT_FOUND, tolerating
from tasks.lattice.decide import auth
from tasks.lattice.decide.auth import Auth, Holder
from tasks.lattice.decide.targeting import has_target
from tasks.lattice.model.desired import Refusal
from tasks.lattice.model.names import PREFIX, is_id
from tasks.lattice.model.policies import IAMAuthPolicy, TargetResource
from tasks.lattice.model.writes import Write

RESOURCE_ID = PREFIX + "iam-auth-policy-resource-id"
RESOURCE_TYPE = PREFIX + "iam-auth-policy-resource-type"
RESOURCE_NAME = PREFIX + "iam-auth-policy-resource-name"


class AuthHandler(PolicyHandler[IAMAuthPolicy]):
    model = IAMAuthPolicy
    finalizer = PREFIX + "iam-auth-policy"
    annotations = (RESOURCE_ID, RESOURCE_TYPE, RESOURCE_NAME)
    reads = ()
    guards = True

    def check(self, policy: IAMAuthPolicy) -> None:
        auth.parse_document(policy.spec.policy)

    def recorded(self, account: Account, policy: IAMAuthPolicy) -> str | None:
        id_ = policy.metadata.annotations.get(RESOURCE_ID, "")
        return id_ if is_id(id_) else None

    def is_tagged_for(
        self, account: Account, policy: IAMAuthPolicy, resource: TargetResource
    ) -> bool:
        return self._held_as(account, policy, resource) is not None

    def applying(
        self, account: Account, policy: IAMAuthPolicy, resource: TargetResource
    ) -> Applying:
        writes = auth.applying(
            _read(account, resource),
            _holder(account, policy),
            auth.parse_document(policy.spec.policy),
            self._is_recorded(account, policy, resource),
        )
        kind = "Service" if resource.route else "ServiceNetwork"
        record = {RESOURCE_ID: resource.id, RESOURCE_TYPE: kind, RESOURCE_NAME: resource.name}
        return Applying(writes, record)

    def undoing(
        self, account: Account, policy: IAMAuthPolicy, resource: TargetResource
    ) -> list[Write]:
        holder = self._held_as(account, policy, resource)
        return auth.undoing(_read(account, resource), holder) if holder else []

    def handing_over(
        self,
        account: Account,
        policy: IAMAuthPolicy,
        resource: TargetResource,
        successor: IAMAuthPolicy,
    ) -> list[Write]:
        if (holder := self._held_as(account, policy, resource)) is None:
            return []
        heir = replace(_holder(account, successor), is_adopter=holder.is_adopter)
        return auth.holding(_read(account, resource), heir)

    def _held_as(
        self, account: Account, policy: IAMAuthPolicy, resource: TargetResource
    ) -> Holder | None:
        document = None
        with suppress(Refusal):
            document = auth.parse_document(policy.spec.policy)
        is_recorded = self._is_recorded(account, policy, resource)
        return auth.held_as(
            _read(account, resource), _holder(account, policy), document, is_recorded
        )

    def _is_recorded(
        self, account: Account, policy: IAMAuthPolicy, resource: TargetResource
    ) -> bool:
        """Whether both the policy's record and its targetRef name the resource."""
        ref = policy.spec.target_ref
        if route := resource.route:
            is_target = has_target(policy, route.kind, route.name)
        else:
            network = account.settings.network_of(ref.name)
            is_target = ref.kind == "Gateway" and network in (resource.name, resource.id)
        return is_target and self.recorded(account, policy) == resource.id


def requires_auth(aws: Aws, resource: TargetResource) -> bool:
    operation, params = _describing(resource)
    return aws.call(operation, **params).get("authType") == "AWS_IAM"


def _describing(resource: TargetResource) -> tuple[str, dict[str, str]]:
    if resource.route:
        return "GetService", {"serviceIdentifier": resource.id}
    return "GetServiceNetwork", {"serviceNetworkIdentifier": resource.id}


def _holder(account: Account, policy: IAMAuthPolicy) -> Holder:
    return Holder.of(account.settings.cluster_name, policy.metadata)


def _read(account: Account, resource: TargetResource) -> Auth:
    (operation, params), text = _describing(resource), None
    is_required = account.get(operation, **params).get("authType") == "AWS_IAM"
    with tolerating(NOT_FOUND):
        text = account.get("GetAuthPolicy", resourceIdentifier=resource.id).get("policy")
    document = json.loads(text) if text else None
    return Auth(resource, is_required, document, account.tags(resource.arn))
