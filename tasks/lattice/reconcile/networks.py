"""Work out what a ServiceNetwork and DEFAULT_SERVICE_NETWORK need. Nothing here writes."""

from app.api import Pending
from tasks.lattice.act import networks
from tasks.lattice.act.account import Account
from tasks.lattice.act.vpc import joining, vpc_associations
from tasks.lattice.aws.listing import NETWORKS, named
from tasks.lattice.decide.targeting import in_order, label
from tasks.lattice.model.base import Metadata
from tasks.lattice.model.policies import TargetResource, VpcAssociationPolicy
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.policies import gateways_for, naming_network, policies_for
from tasks.lattice.reconcile.policy_lifecycle import Diff


def network_diff(account: Account, cluster: ClusterReader, meta: Metadata) -> Diff:
    """Raises Pending while a network that is to be deleted is in use."""
    if not meta.deletion_timestamp:
        return Diff(networks.keeping(account, meta))
    found = networks.FINALIZER in meta.finalizers and networks.local_network(account, meta.name)
    if not found:
        return Diff()
    if not networks.is_made_by(account, found, meta):
        return Diff(kept=[f"Network {meta.name} stays, because this object did not make it."])
    network = TargetResource(found["name"], None, found["id"], found["arn"])
    for gateway in gateways_for(account.settings, cluster, network):
        if cluster.our_class(gateway.spec["gatewayClassName"]):
            raise Pending(f"Gateway {gateway.namespace}/{gateway.name} uses it. Delete that first.")
    return Diff([networks.deleting(found)])


def default_network_diff(account: Account, cluster: ClusterReader) -> Diff:
    """Create the network if it is missing, or else join the cluster's VPC to it.

    A VpcAssociationPolicy that keeps the VPC out of that network wins over the setting.
    """
    name = account.settings.default_service_network
    if not (found := account.inventory.find(NETWORKS, named(name), max_age_seconds=0)):
        return Diff([networks.creating(account, name, {})])
    network = TargetResource(found[0]["name"], None, found[0]["id"], found[0]["arn"])
    return default_association_diff(account, cluster, network)


def default_association_diff(
    account: Account, cluster: ClusterReader, network: TargetResource
) -> Diff:
    """Join the cluster's VPC to the default network. In a plan, that may not exist yet."""
    name, vpc = network.name, account.settings.cluster_vpc_id
    query = account.settings, cluster, VpcAssociationPolicy, network
    # What a policy has applied stays in force while its Gateway is missing.
    ranked = in_order(policies_for(*query)) or in_order(naming_network(*query))
    if ranked and ranked[0].spec.associate_with_vpc is False:
        return Diff(kept=[f"{vpc} stays out of network {name}, as {label(ranked[0])} says."])
    if not (joined := vpc_associations(account)):
        return Diff([joining(account, network, [], {})])
    if any(item["serviceNetworkId"] == network.id for item in joined):
        return Diff()
    other = joined[0]["serviceNetworkName"] or "one that AWS does not name"
    return Diff(kept=[f"{vpc} cannot join network {name}, because it has joined {other}."])
