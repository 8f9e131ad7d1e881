"""Service networks, and their associations with services and VPCs."""

from app.sandbox.simulator.account import Account, pick
from app.sandbox.simulator.control import ACCOUNT_ID
from app.sandbox.simulator.errors import invalid
from app.sandbox.simulator.resources import (
    Json,
    Network,
    ServiceAssociation,
    StoredResource,
    StoredService,
    StoredVpcAssociation,
)

_VPC_OPTIONS = ("securityGroupIds", "privateDnsEnabled", "dnsOptions")


def describe(network: Network) -> Json:
    return network.fields | {
        "numberOfAssociatedServices": len(network.associations),
        "numberOfAssociatedVPCs": len(network.vpcs),
    }


def create_service_network(account: Account, params: Json) -> Json:
    network = Network({"authType": "NONE"} | pick(params, "name", "authType", "sharingConfig"))
    account.add_named(network, params, "service_networks")
    return network.fields


def get_service_network(account: Account, params: Json) -> Json:
    return describe(_network(account, params))


def list_service_networks(account: Account, params: Json) -> Json:
    return account.page(params, account.all(Network).after, describe)


def update_service_network(account: Account, params: Json) -> Json:
    network = _network(account, params)
    network.update(pick(params, "authType"))
    return network.fields


def delete_service_network(account: Account, params: Json) -> Json:
    network = _network(account, params)
    if network.associations or network.vpcs:
        raise network.conflict("is associated with a service or a VPC")
    for subscription in network.subscriptions:
        account.remove(subscription)
    account.remove(network)
    return {}


def create_service_network_service_association(account: Account, params: Json) -> Json:
    network = _network(account, params)
    service = account.find(StoredService, params["serviceIdentifier"])
    service.require_active()
    if any(other.network is network for other in service.associations):
        raise service.conflict(f"is already associated with {network.id}")
    _check_domain(account, network, service)
    account.check_quota(ServiceAssociation, "services_per_network", len(network.associations) + 1)
    fields = pick(service.fields, "dnsEntry", "customDomainName") | {"createdBy": ACCOUNT_ID}
    fields |= _reference("service", service) | _reference("serviceNetwork", network)
    association = ServiceAssociation(fields, network, service)
    account.add(association, params)
    network.associations.add(association)
    service.associations.add(association)
    account.begin_creation(association)
    return association.fields


def _check_domain(account: Account, network: Network, service: StoredService) -> None:
    domain = service.fields.get("customDomainName", "").lower()
    for holder in account.by_domain.get(domain, []):
        if any(other.network is network for other in holder.associations):
            raise network.conflict(f"already has a service with the custom domain {domain}")


def get_service_network_service_association(account: Account, params: Json) -> Json:
    return _service_association(account, params).fields


def list_service_network_service_associations(account: Account, params: Json) -> Json:
    network = _network(account, params) if "serviceNetworkIdentifier" in params else None
    if "serviceIdentifier" not in params:
        if network is None:
            raise invalid("Give serviceNetworkIdentifier or serviceIdentifier")
        return account.listing(params, network.associations)
    associations = account.find(StoredService, params["serviceIdentifier"]).associations
    return account.page(
        params,
        lambda serial: (a for a in associations.after(serial) if network in (None, a.network)),
        lambda association: association.fields,
    )


def delete_service_network_service_association(account: Account, params: Json) -> Json:
    association = _service_association(account, params)
    association.refuse_while("CREATE_IN_PROGRESS")

    def detach() -> None:
        association.network.associations.discard(association)
        association.service.associations.discard(association)

    return account.begin_deletion(association, detach)


def create_service_network_vpc_association(account: Account, params: Json) -> Json:
    network = _network(account, params)
    vpc = params["vpcIdentifier"]
    for other in account.all(StoredVpcAssociation):
        if other.fields["vpcId"] == vpc:
            raise other.conflict(f"already associates {vpc} with {other.network.id}")
    fields = {"vpcId": vpc, "createdBy": ACCOUNT_ID, "securityGroupIds": []}
    fields |= pick(params, *_VPC_OPTIONS) | _reference("serviceNetwork", network)
    association = StoredVpcAssociation(fields, network)
    account.add(association, params)
    network.vpcs.add(association)
    account.begin_creation(association)
    return association.fields


def get_service_network_vpc_association(account: Account, params: Json) -> Json:
    return _vpc_association(account, params).fields


def list_service_network_vpc_associations(account: Account, params: Json) -> Json:
    vpc = params.get("vpcIdentifier")
    if "serviceNetworkIdentifier" in params:
        associations = _network(account, params).vpcs
    elif vpc:
        associations = account.all(StoredVpcAssociation)
    else:
        raise invalid("Give serviceNetworkIdentifier or vpcIdentifier")
    return account.page(
        params,
        lambda serial: (a for a in associations.after(serial) if vpc in (None, a.fields["vpcId"])),
        lambda association: association.fields,
    )


def update_service_network_vpc_association(account: Account, params: Json) -> Json:
    association = _vpc_association(account, params)
    association.require_active()
    association.update(pick(params, *_VPC_OPTIONS))
    return association.fields


def delete_service_network_vpc_association(account: Account, params: Json) -> Json:
    association = _vpc_association(account, params)
    association.refuse_while("CREATE_IN_PROGRESS")
    return account.begin_deletion(
        association, lambda: association.network.vpcs.discard(association)
    )


def _network(account: Account, params: Json) -> Network:
    return account.find(Network, params["serviceNetworkIdentifier"])


def _service_association(account: Account, params: Json) -> ServiceAssociation:
    return account.find(ServiceAssociation, params["serviceNetworkServiceAssociationIdentifier"])


def _vpc_association(account: Account, params: Json) -> StoredVpcAssociation:
    return account.find(StoredVpcAssociation, params["serviceNetworkVpcAssociationIdentifier"])


def _reference(role: str, resource: StoredResource) -> Json:
    return {f"{role}Id": resource.id, f"{role}Name": resource.name, f"{role}Arn": resource.arn}
