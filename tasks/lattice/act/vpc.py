"""VpcAssociationPolicy: join the cluster's VPC to a network.

Deleting an association cuts off every client in the VPC. So one that was made by hand is used and
updated, but never claimed or deleted.
"""

import re
from collections.abc import Sequence

from app.api import Pending
from tasks.lattice.act.account import Account
from tasks.lattice.act.policy_handler import Applying, PolicyHandler
from tasks.lattice.aws.errors import NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import association_entry
from tasks.lattice.decide.bounds import check_count, check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.annotations import checked_tags
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import TargetResource, VpcAssociationPolicy
from tasks.lattice.model.writes import Write, retagging

RESOURCE_ARN = names.PREFIX + "resourceArn"

_ID = re.compile(r"snva-[0-9a-z]{17}\Z")
_CREATE = "CreateServiceNetworkVpcAssociation"


class VpcAssociationHandler(PolicyHandler[VpcAssociationPolicy]):
    model = VpcAssociationPolicy
    finalizer = f"vpcassociationpolicies.{names.AWS_GROUP}/resources"
    annotations = (RESOURCE_ARN,)

    def check(self, policy: VpcAssociationPolicy) -> None:
        if policy.spec.associate_with_vpc is False:
            return  # Nothing of it is sent, and a mistake must not hold up a revocation.
        groups = policy.spec.security_group_ids or []
        shape = f"{_CREATE}RequestSecurityGroupIdsList"
        check_count(shape, groups, "spec.securityGroupIds", "groups", "Invalid")
        for group in groups:
            check_text("SecurityGroupId", group, "One of spec.securityGroupIds", "Invalid")
        tags = checked_tags(policy.metadata.annotations, "Invalid")
        check_tags(tags, 1, "an association", "Invalid")

    def recorded(self, account: Account, policy: VpcAssociationPolicy) -> str | None:
        if id_ := _ID.search(policy.metadata.annotations.get(RESOURCE_ARN, "")):
            with tolerating(NOT_FOUND):
                return _network_id(association_entry(_read(account, id_[0])))
        return None

    def must_leave_first(
        self, account: Account, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> bool:
        joins = policy.spec.associate_with_vpc is not False
        return joins and resource.id not in _associations(account)

    def applying(
        self, account: Account, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> Applying:
        found = _associations(account).get(resource.id)
        holder = _holder(account, found) if found else account.aws.managed_by
        is_ours, joins = holder == account.aws.managed_by, policy.spec.associate_with_vpc
        if not is_ours and (holder or joins is False):
            raise Refusal(
                "Conflicted",
                f"The {_label(resource)} belongs to {holder or 'someone else'}. "
                "Manage it there, and delete this policy.",
            )
        if joins is False:
            return Applying([_deleting(resource, found)] if found else [])
        groups = policy.spec.security_group_ids or []
        tags = names.user_tags(policy.metadata.annotations)
        if found is None:
            _require_room(account)
            return Applying([joining(account, resource, groups, tags)])
        if is_ours and found["status"] in ("CREATE_FAILED", "DELETE_FAILED"):
            reason = _read(account, found["id"]).get("failureMessage", "AWS gave no reason")
            failure = AwsError(_CREATE, found["status"], reason)
            return Applying([_deleting(resource, found)], failure=failure)
        if found["status"] not in ("ACTIVE", "UPDATE_FAILED"):
            raise Pending(f"The {_label(resource)} is {found['status']}.")
        writes = _setting_groups(account, resource, found, groups) if groups or is_ours else []
        if is_ours:
            writes += retagging(found["arn"], _label(resource), account.tags(found["arn"]), tags)
        return Applying(writes, {RESOURCE_ARN: found["arn"]})

    def undoing(
        self, account: Account, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> list[Write]:
        associations = _associations(account)
        found = associations.get(resource.id)
        if account.settings.default_service_network not in (resource.name, resource.id):
            is_ours = found and _holder(account, found) == account.aws.managed_by
            return [_deleting(resource, found)] if found and is_ours else []
        # The setting asks for this association, and only the policy stood against it.
        if policy.spec.associate_with_vpc is not False:
            return []
        if found and found["status"] == "DELETE_IN_PROGRESS":
            raise Pending(f"The {_label(resource)} is DELETE_IN_PROGRESS.")
        return [] if associations else [joining(account, resource, [], {})]


def joining(
    account: Account, network: TargetResource, groups: Sequence[str], tags: dict[str, str]
) -> Write:
    params: Json = {
        "serviceNetworkIdentifier": network.arn,
        "vpcIdentifier": account.settings.cluster_vpc_id,
        "tags": tags | account.managed_by_tag,
    }
    return Write(
        _CREATE, _label(network), params | ({"securityGroupIds": groups} if groups else {})
    )


def vpc_associations(account: Account) -> list[Json]:
    vpc = account.settings.cluster_vpc_id
    found = account.items("ListServiceNetworkVpcAssociations", vpcIdentifier=vpc)
    return [association_entry(item) for item in found]


def _label(resource: TargetResource) -> str:
    return f"VPC association with {resource.name}"


def _associations(account: Account) -> dict[str, Json]:
    """The VPC's associations, by the id of their network."""
    return {_network_id(found): found for found in vpc_associations(account)}


def _network_id(association: Json) -> str:
    """Return the network's id. Raises Pending without one, or it would pass for no association."""
    if not association["serviceNetworkId"]:
        raise Pending("AWS has not said which network the cluster's VPC is associated with.")
    return str(association["serviceNetworkId"])


def _read(account: Account, id_: str) -> Json:
    return account.get(
        "GetServiceNetworkVpcAssociation", serviceNetworkVpcAssociationIdentifier=id_
    )


def _holder(account: Account, association: Json) -> str | None:
    if not (arn := association["arn"]):
        raise Pending("AWS has not given the ARN of the cluster's VPC association.")
    if account.is_shared(arn):
        return f"account {arn.split(':')[4]}"
    return account.tags(arn).get(names.MANAGED_BY)


def _require_room(account: Account) -> None:
    if other := next(iter(vpc_associations(account)), None):
        vpc, network = account.settings.cluster_vpc_id, other["serviceNetworkName"]
        state = f"{vpc} is associated with {network}"
        if other["status"] == "DELETE_IN_PROGRESS":
            raise Pending(f"{state}, which it is leaving.")
        raise Refusal("Conflicted", f"{state}, and a VPC has one network. Remove that association.")


def _setting_groups(
    account: Account, resource: TargetResource, association: Json, groups: list[str]
) -> list[Write]:
    current = _read(account, association["id"]).get("securityGroupIds") or []
    if set(current) == set(groups):
        return []
    if not groups:
        raise Refusal(
            "Invalid",
            f"Lattice cannot remove the last security group of the {_label(resource)}. List "
            f"{', '.join(current)} again, or set associateWithVpc to false and then to true.",
        )
    what = f"security groups of the {_label(resource)}"
    params = {
        "serviceNetworkVpcAssociationIdentifier": association["id"],
        "securityGroupIds": groups,
    }
    return [Write("UpdateServiceNetworkVpcAssociation", what, params)]


def _deleting(resource: TargetResource, association: Json) -> Write:
    """Raises Pending while AWS is working on the association."""
    if association["status"].endswith("_IN_PROGRESS"):
        raise Pending(f"The {_label(resource)} is {association['status']}.")
    params = {"serviceNetworkVpcAssociationIdentifier": association["id"]}
    return Write("DeleteServiceNetworkVpcAssociation", _label(resource), params)
