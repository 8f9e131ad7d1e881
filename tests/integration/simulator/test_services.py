import pytest

POLICY = '{"Version": "2012-10-17", "Statement": []}'
BUCKET = "arn:aws:s3:::access-logs"


@pytest.mark.parametrize(
    ("kind", "quota"),
    [("service", "services"), ("group", "target_groups"), ("network", "service_networks")],
)
def test_names_are_unique_and_numbers_limited(make, refused, simulator, kind, quota):
    create = getattr(make, kind)
    simulator.configure(quotas={quota: 1})
    create("first")
    with refused("Conflict", "already has the name"):
        create("first")
    with refused("ServiceQuotaExceeded", quota):
        create("second")


def test_a_service_being_created_takes_no_association_or_listener(make, refused, simulator):
    simulator.configure(create_seconds=3600)
    network, service = make.network(), make.service()
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        make.association(network, service)
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        make.listener(service)


def test_creation_and_deletion_finish_in_time(lattice, make, simulator, eventually):
    simulator.configure(create_seconds=0.05, delete_seconds=0.05)
    made = lattice.create_service(name="cart")
    service = {"serviceIdentifier": made["id"]}
    assert made["status"] == "CREATE_IN_PROGRESS"
    eventually(lambda: lattice.get_service(**service)["status"] == "ACTIVE")
    assert lattice.delete_service(**service)["status"] == "DELETE_IN_PROGRESS"
    eventually(lambda: not lattice.list_services()["items"])
    assert make.service("cart") != service


def test_a_service_being_deleted_keeps_its_name(lattice, make, refused, simulator):
    simulator.configure(delete_seconds=3600)
    service = make.service()
    lattice.delete_service(**service)
    with refused("Conflict", "already has the name"):
        make.service()
    with refused("Conflict", "DELETE_IN_PROGRESS"):
        lattice.delete_service(**service)


def test_an_association_holds_both_of_its_ends(lattice, make, refused, simulator):
    network, service = make.network(), make.service()
    association = make.association(network, service)
    assert lattice.get_service_network(**network)["numberOfAssociatedServices"] == 1
    with refused("Conflict", "already associated"):
        make.association(network, service)
    with refused("Conflict"):
        lattice.delete_service(**service)
    with refused("Conflict"):
        lattice.delete_service_network(**network)
    lattice.delete_service_network_service_association(**association)
    lattice.delete_service(**service)
    lattice.delete_service_network(**network)
    assert not any(simulator.state().values())


def test_an_association_in_progress_cannot_be_deleted(lattice, make, refused, simulator):
    network, service = make.network(), make.service()
    simulator.configure(create_seconds=3600)
    association = make.association(network, service)
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        lattice.delete_service_network_service_association(**association)


def test_associations_are_listed_by_either_end(lattice, make, refused, simulator):
    mesh, edge, cart = make.network("mesh"), make.network("edge"), make.service()
    make.association(mesh, cart)
    make.association(edge, cart)
    make.association(mesh, make.service("shop"))

    def pairs(**ends):
        items = lattice.list_service_network_service_associations(**ends)["items"]
        return [(item["serviceNetworkName"], item["serviceName"]) for item in items]

    assert pairs(**mesh) == [("mesh", "cart"), ("mesh", "shop")]
    assert pairs(**cart) == [("mesh", "cart"), ("edge", "cart")]
    assert pairs(**edge, **cart) == [("edge", "cart")]
    with refused("Validation"):
        pairs()
    simulator.configure(quotas={"services_per_network": 2})
    with refused("ServiceQuotaExceeded"):
        make.association(mesh, make.service("third"))


def test_a_vpc_joins_one_network(lattice, make, refused):
    mesh, edge = make.network("mesh"), make.network("edge")
    made = lattice.create_service_network_vpc_association(**mesh, vpcIdentifier=make.vpc)
    association = {"serviceNetworkVpcAssociationIdentifier": made["arn"]}
    with refused("Conflict", "already associates"):
        lattice.create_service_network_vpc_association(**edge, vpcIdentifier=make.vpc)
    lattice.update_service_network_vpc_association(**association, securityGroupIds=["sg-12345678"])
    found = lattice.get_service_network_vpc_association(**association)
    assert found["securityGroupIds"] == ["sg-12345678"]
    listed = lattice.list_service_network_vpc_associations(vpcIdentifier=make.vpc)["items"]
    assert [item["serviceNetworkName"] for item in listed] == ["mesh"]
    lattice.delete_service_network_vpc_association(**association)
    assert lattice.list_service_network_vpc_associations(**mesh)["items"] == []


def test_a_policy_is_active_only_under_iam_auth(lattice, make, refused):
    service = make.service()
    resource = {"resourceIdentifier": service["serviceIdentifier"]}
    assert lattice.put_auth_policy(**resource, policy=POLICY)["state"] == "Inactive"
    lattice.update_service(**service, authType="AWS_IAM")
    with refused("Validation", "not JSON"):
        lattice.put_auth_policy(**resource, policy="allow everyone")
    with refused("ServiceQuotaExceeded"):
        lattice.put_auth_policy(**resource, policy=POLICY + " " * 10240)
    found = lattice.get_auth_policy(**resource)
    assert (found["policy"], found["state"]) == (POLICY, "Active")
    lattice.delete_auth_policy(**resource)
    with refused("ResourceNotFound"):
        lattice.get_auth_policy(**resource)


def test_a_resource_logs_once_to_each_type_of_destination(lattice, make, refused):
    resource = {"resourceIdentifier": make.network()["serviceNetworkIdentifier"]}
    made = lattice.create_access_log_subscription(**resource, destinationArn=BUCKET)
    subscription = {"accessLogSubscriptionIdentifier": made["arn"]}
    stream = "arn:aws:firehose:us-west-2:123456789012:deliverystream/logs"
    with refused("Conflict"):
        lattice.create_access_log_subscription(**resource, destinationArn=BUCKET + "2")
    with refused("Conflict"):
        lattice.update_access_log_subscription(**subscription, destinationArn=stream + "2")
    lattice.update_access_log_subscription(**subscription, destinationArn=BUCKET + "-of-mesh")
    found = lattice.get_access_log_subscription(**subscription)
    assert found["destinationArn"] == BUCKET + "-of-mesh"
    lattice.create_access_log_subscription(**resource, destinationArn=stream)
    lattice.delete_access_log_subscription(**subscription)
    left = lattice.list_access_log_subscriptions(**resource)["items"]
    assert [item["destinationArn"] for item in left] == [stream]


def test_deleting_a_service_takes_its_children(lattice, tagging, make, simulator):
    service = make.service(tags={"team": "a"})
    make.rule(make.listener(service, tags={"team": "a"}), 1)
    lattice.create_access_log_subscription(
        resourceIdentifier=service["serviceIdentifier"], destinationArn=BUCKET
    )
    lattice.delete_service(**service)
    assert not any(simulator.state().values())
    assert tagging.get_resources()["ResourceTagMappingList"] == []


def test_a_certificate_must_cover_the_domain(client, lattice, make, refused):
    acm = client("acm")
    arn = acm.request_certificate(DomainName="*.example.org")["CertificateArn"]
    with refused("Validation", "does not cover"):
        make.service(customDomainName="a.b.example.org", certificateArn=arn)
    service = make.service(customDomainName="cart.example.org", certificateArn=arn)
    described = acm.describe_certificate(CertificateArn=arn)["Certificate"]
    assert described["InUseBy"] == [service["serviceIdentifier"]]
    with refused("ResourceInUse"):
        acm.delete_certificate(CertificateArn=arn)
    lattice.update_service(**service, certificateArn="")
    acm.delete_certificate(CertificateArn=arn)
    assert acm.list_certificates()["CertificateSummaryList"] == []


def test_acm_lists_other_key_types_only_on_request(client):
    acm = client("acm")
    acm.request_certificate(DomainName="rsa.example.org")
    acm.request_certificate(DomainName="ec.example.org", KeyAlgorithm="EC_prime256v1")

    def domains(**params):
        return [c["DomainName"] for c in acm.list_certificates(**params)["CertificateSummaryList"]]

    assert domains() == ["rsa.example.org"]
    assert domains(Includes={"keyTypes": ["EC_prime256v1"]}) == ["ec.example.org"]
    assert domains(CertificateStatuses=["EXPIRED"]) == []


@pytest.mark.parametrize("key", ["RSA_4096", "EC_prime256v1"])
def test_a_certificate_must_have_an_rsa_2048_key(client, lattice, make, refused, key):
    issued = client("acm").request_certificate(DomainName="a.example.org", KeyAlgorithm=key)
    arn = issued["CertificateArn"]
    with refused("Validation", "RSA_2048"):
        make.service(customDomainName="a.example.org", certificateArn=arn)
    service = make.service(customDomainName="a.example.org")
    with refused("Validation", "RSA_2048"):
        lattice.update_service(**service, certificateArn=arn)


def test_a_network_takes_a_custom_domain_once(lattice, make, refused):
    mesh, inner = make.network(), make.network("inner")
    first = make.association(mesh, make.service(customDomainName="a.example.org"))
    second = make.service("second", customDomainName="A.example.org")
    with refused("Conflict", "custom domain"):
        make.association(mesh, second)
    make.association(inner, second)
    lattice.delete_service_network_service_association(**first)
    make.association(mesh, second)
