"""Create DEFAULT_SERVICE_NETWORK if it is missing, and join the cluster's VPC to it.

A VpcAssociationPolicy that keeps the VPC out of that network wins over the setting.
"""

import logging

from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import NETWORKS, list_vpc_associations, named
from tasks.lattice.decide.targeting import in_order, label
from tasks.lattice.model import names
from tasks.lattice.model.policies import TargetResource, VpcAssociationPolicy
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import naming_network, policies_for
from tasks.lattice.settings import LatticeSettings

log = logging.getLogger(__name__)


def ensure_default_network(aws: Aws, inventory: Inventory, cluster: ClusterReader) -> None:
    name, vpc = aws.settings.default_service_network, aws.settings.cluster_vpc_id
    tags = {names.MANAGED_BY: aws.managed_by}
    if found := inventory.find(NETWORKS, named(name), max_age_seconds=0):
        network = found[0]
    else:
        made = aws.write("CreateServiceNetwork", f"network {name}", name=name, tags=tags)
        network = {key: made[key] for key in ("id", "arn", "name")}
        inventory.record(NETWORKS, network)
    resource = TargetResource(network["name"], None, network["id"], network["arn"])
    if policy := _policy_against(aws.settings, cluster, resource):
        log.info("%s does not join network %s, because %s says so", vpc, name, label(policy))
        return
    joined = list_vpc_associations(aws)
    if not joined:
        aws.write(
            "CreateServiceNetworkVpcAssociation",
            f"association of {vpc} with {name}",
            serviceNetworkIdentifier=network["arn"],
            vpcIdentifier=vpc,
            tags=tags,
        )
    elif all(item["serviceNetworkId"] != network["id"] for item in joined):
        other = joined[0]["serviceNetworkName"] or "one that AWS does not name"
        log.warning("%s cannot join network %s, because it has joined %s", vpc, name, other)


def _policy_against(
    settings: LatticeSettings, cluster: ClusterReader, resource: TargetResource
) -> VpcAssociationPolicy | None:
    query = settings, cluster, VpcAssociationPolicy, resource
    # What a policy has applied stays in force while its Gateway is missing.
    ranked = in_order(policies_for(*query)) or in_order(naming_network(*query))
    return ranked[0] if ranked and ranked[0].spec.associate_with_vpc is False else None
