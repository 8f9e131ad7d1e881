"""Create DEFAULT_SERVICE_NETWORK if it is missing, and join the cluster's VPC to it."""

import logging

from tasks.lattice import names
from tasks.lattice.aws.client import Aws
from tasks.lattice.aws.inventory import Inventory
from tasks.lattice.aws.listing import NETWORKS, named

log = logging.getLogger(__name__)


def ensure_default_network(aws: Aws, inventory: Inventory) -> None:
    name, vpc = aws.settings.default_service_network, aws.settings.cluster_vpc_id
    tags = {names.MANAGED_BY: aws.managed_by}
    if found := inventory.find(NETWORKS, named(name), max_age_seconds=0):
        network = found[0]
    else:
        made = aws.write("CreateServiceNetwork", f"network {name}", name=name, tags=tags)
        network = {key: made[key] for key in ("id", "arn", "name")}
        inventory.record(NETWORKS, network)
    joined = aws.items("ListServiceNetworkVpcAssociations", vpcIdentifier=vpc)
    if not joined:
        aws.write(
            "CreateServiceNetworkVpcAssociation",
            f"association of {vpc} with {name}",
            serviceNetworkIdentifier=network["arn"],
            vpcIdentifier=vpc,
            tags=tags,
        )
    elif all(item["serviceNetworkId"] != network["id"] for item in joined):
        other = joined[0]["serviceNetworkName"]
        log.warning("%s cannot join network %s, because it has joined %s", vpc, name, other)
