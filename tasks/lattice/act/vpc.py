"""VpcAssociationPolicy: join the cluster's VPC to a network.

Deleting an association cuts off every client in the VPC. So one that was made by hand is used and
updated, but never claimed or deleted.
"""

import re

from app.api import Pending
from tasks.lattice.act.policy_handler import AppliedAnnotations, PolicyHandler
from tasks.lattice.act.session import SyncSession
from tasks.lattice.aws.errors import NOT_FOUND, AwsError, tolerating
from tasks.lattice.aws.listing import association_entry, list_vpc_associations
from tasks.lattice.decide.bounds import check_count, check_tags, check_text
from tasks.lattice.model import names
from tasks.lattice.model.desired import Json, Refusal
from tasks.lattice.model.policies import TargetResource, VpcAssociationPolicy

RESOURCE_ARN = names.PREFIX + "resourceArn"

_ID = re.compile(r"snva-[0-9a-z]{17}\Z")
_GROUPS_SHAPE = "CreateServiceNetworkVpcAssociationRequestSecurityGroupIdsList"


class VpcAssociationHandler(PolicyHandler[VpcAssociationPolicy]):
    model = VpcAssociationPolicy
    finalizer = f"vpcassociationpolicies.{names.AWS_GROUP}/resources"
    annotations = (RESOURCE_ARN,)

    def check(self, policy: VpcAssociationPolicy) -> None:
        if policy.spec.associate_with_vpc is False:
            return  # Nothing of it is sent, and a mistake must not hold up a revocation.
        groups = policy.spec.security_group_ids or []
        check_count(_GROUPS_SHAPE, groups, "spec.securityGroupIds", "groups", "Invalid")
        for group in groups:
            check_text("SecurityGroupId", group, "One of spec.securityGroupIds", "Invalid")
        check_tags(names.user_tags(policy.metadata.annotations), 1, "an association", "Invalid")

    def recorded(self, session: SyncSession, policy: VpcAssociationPolicy) -> str | None:
        if id_ := _ID.search(policy.metadata.annotations.get(RESOURCE_ARN, "")):
            with tolerating(NOT_FOUND):
                return _network_id(association_entry(_read(session, id_[0])))
        return None

    def must_leave_first(
        self, session: SyncSession, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> bool:
        joins = policy.spec.associate_with_vpc is not False
        return joins and resource.id not in _associations(session)

    def apply(
        self, session: SyncSession, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> AppliedAnnotations:
        associations = _associations(session)
        found = associations.get(resource.id)
        holder = _holder(session, found) if found else session.aws.managed_by
        is_ours, joins = holder == session.aws.managed_by, policy.spec.associate_with_vpc
        if not is_ours and (holder or joins is False):
            raise Refusal(
                "Conflicted",
                f"The {_label(resource)} belongs to {holder or 'someone else'}. "
                "Manage it there, and delete this policy.",
            )
        if joins is False:
            if found:
                _delete(session, resource, found)
            return {}
        groups = policy.spec.security_group_ids or []
        tags = names.user_tags(policy.metadata.annotations)
        if found is None:
            _require_room(session, associations)
            found = association_entry(_create(session, resource, groups, tags))
        if found["status"].endswith("_FAILED") and is_ours:
            _recover(session, resource, found)
        elif found["status"] != "ACTIVE":
            raise Pending(f"The {_label(resource)} is {found['status']}.")
        if groups or is_ours:
            _set_groups(session, resource, found, groups)
        if is_ours:
            session.set_user_tags(found["arn"], _label(resource), tags)
        return {RESOURCE_ARN: found["arn"]}

    def undo(
        self, session: SyncSession, policy: VpcAssociationPolicy, resource: TargetResource
    ) -> None:
        if session.settings.default_service_network in (resource.name, resource.id):
            # The setting asks for this association, and only the policy stood against it.
            if policy.spec.associate_with_vpc is False:
                _rejoin(session, resource)
            return
        found = _associations(session).get(resource.id)
        if found and _holder(session, found) == session.aws.managed_by:
            _delete(session, resource, found)


def _label(resource: TargetResource) -> str:
    return f"VPC association with {resource.name}"


def _associations(session: SyncSession) -> dict[str, Json]:
    """The VPC's associations, by the id of their network."""
    return {_network_id(found): found for found in list_vpc_associations(session.aws)}


def _network_id(association: Json) -> str:
    """Return the network's id. Raises Pending without one, or it would pass for no association."""
    if not association["serviceNetworkId"]:
        raise Pending("AWS has not said which network the cluster's VPC is associated with.")
    return str(association["serviceNetworkId"])


def _read(session: SyncSession, id_: str) -> Json:
    return session.aws.call(
        "GetServiceNetworkVpcAssociation", serviceNetworkVpcAssociationIdentifier=id_
    )


def _holder(session: SyncSession, association: Json) -> str | None:
    if not association["arn"]:
        raise Pending("AWS has not given the ARN of the cluster's VPC association.")
    if (account := association["arn"].split(":")[4]) != session.aws.account:
        return f"account {account}"
    return session.tags_of(association["arn"]).get(names.MANAGED_BY)


def _require_room(session: SyncSession, associations: dict[str, Json]) -> None:
    if other := next(iter(associations.values()), None):
        state = (
            f"{session.settings.cluster_vpc_id} is associated with {other['serviceNetworkName']}"
        )
        if other["status"] == "DELETE_IN_PROGRESS":
            raise Pending(f"{state}, which it is leaving.")
        raise Refusal("Conflicted", f"{state}, and a VPC has one network. Remove that association.")


def _create(
    session: SyncSession, resource: TargetResource, groups: list[str], tags: dict[str, str]
) -> Json:
    return session.write(
        "CreateServiceNetworkVpcAssociation",
        _label(resource),
        serviceNetworkIdentifier=resource.arn,
        vpcIdentifier=session.settings.cluster_vpc_id,
        tags=session.tags_for(tags),
        **({"securityGroupIds": groups} if groups else {}),
    )


def _rejoin(session: SyncSession, resource: TargetResource) -> None:
    associations = _associations(session)
    if not associations:
        _create(session, resource, groups=[], tags={})
    elif associations.get(resource.id, {}).get("status") == "DELETE_IN_PROGRESS":
        raise Pending(f"The {_label(resource)} is DELETE_IN_PROGRESS.")


def _recover(session: SyncSession, resource: TargetResource, association: Json) -> None:
    """Delete a failed association, so that it is made again. A failed update is only repeated."""
    if association["status"] != "UPDATE_FAILED":
        reason = _read(session, association["id"]).get("failureMessage", "AWS gave no reason")
        _delete(session, resource, association)
        raise AwsError("CreateServiceNetworkVpcAssociation", association["status"], reason)


def _set_groups(
    session: SyncSession, resource: TargetResource, association: Json, groups: list[str]
) -> None:
    current = _read(session, association["id"]).get("securityGroupIds") or []
    if set(current) == set(groups):
        return
    if not groups:
        raise Refusal(
            "Invalid",
            f"Lattice cannot remove the last security group of the {_label(resource)}. List "
            f"{', '.join(current)} again, or set associateWithVpc to false and then to true.",
        )
    answer = session.write(
        "UpdateServiceNetworkVpcAssociation",
        f"security groups of the {_label(resource)}",
        serviceNetworkVpcAssociationIdentifier=association["id"],
        securityGroupIds=groups,
    )
    if answer.get("status") == "UPDATE_IN_PROGRESS":
        raise Pending(f"The {_label(resource)} is UPDATE_IN_PROGRESS.")


def _delete(session: SyncSession, resource: TargetResource, association: Json) -> None:
    """Raises Pending until it has gone."""
    if not association["status"].endswith("_IN_PROGRESS"):
        session.write(
            "DeleteServiceNetworkVpcAssociation",
            _label(resource),
            serviceNetworkVpcAssociationIdentifier=association["id"],
        )
    if not session.aws.is_dry_run and (left := _associations(session).get(resource.id)):
        raise Pending(f"The {_label(resource)} is {left['status']}.")
