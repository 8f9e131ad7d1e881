import pytest

POD = {"id": "10.0.0.1", "port": 8080}
OTHER_POD = {"id": "10.0.0.2", "port": 8080}


@pytest.fixture
def health(lattice):
    return lambda group: [target["status"] for target in lattice.list_targets(**group)["items"]]


def test_a_group_being_created_can_be_neither_used_nor_deleted(lattice, make, refused, simulator):
    service = make.service()
    simulator.configure(create_seconds=3600)
    group = make.group()
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        lattice.register_targets(**group, targets=[POD])
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        make.listener(service, make.forward(group))
    with refused("Conflict", "CREATE_IN_PROGRESS"):
        lattice.delete_target_group(**group)


def test_a_group_serves_one_service_until_its_last_rule_goes(lattice, make, refused):
    group, listener = make.group(), make.listener(make.service())
    first, second = (make.rule(listener, n, make.forward(group)) for n in (1, 2))
    lattice.delete_rule(**listener, **first)
    with refused("Conflict", "another service"):
        make.listener(make.service("shop"), make.forward(group))
    with refused("Conflict", "in use"):
        lattice.delete_target_group(**group)
    lattice.delete_rule(**listener, **second)
    lattice.delete_target_group(**group)
    assert lattice.list_target_groups()["items"] == []


def test_a_deleted_service_frees_its_groups_late(lattice, make, refused, simulator, eventually):
    slow, quick = make.group("slow"), make.group("quick")
    for name, group, seconds in (("slow", slow, 3600), ("quick", quick, 0.05)):
        service = make.service(name)
        make.listener(service, make.forward(group))
        simulator.configure(release_seconds=seconds)
        lattice.delete_service(**service)
    eventually(lambda: lattice.get_target_group(**quick)["serviceArns"] == [])
    with refused("Conflict", "in use"):
        lattice.delete_target_group(**slow)


def test_health_follows_use_checks_and_configuration(lattice, make, simulator, health):
    group = make.group()
    lattice.register_targets(**group, targets=[POD])
    assert health(group) == ["UNUSED"]
    make.listener(make.service(), make.forward(group))
    simulator.configure(healthy_seconds=3600)
    lattice.register_targets(**group, targets=[POD, OTHER_POD])
    assert health(group) == ["HEALTHY", "INITIAL"]
    simulator.configure(unhealthy_targets=[POD["id"]])
    assert health(group) == ["UNHEALTHY", "INITIAL"]
    lattice.update_target_group(**group, healthCheck={"enabled": False})
    assert health(group) == ["UNAVAILABLE", "UNAVAILABLE"]


def test_a_target_becomes_healthy_and_drains_in_time(lattice, make, simulator, health, eventually):
    simulator.configure(healthy_seconds=0.05, drain_seconds=0.05)
    group = make.group()
    make.listener(make.service(), make.forward(group))
    lattice.register_targets(**group, targets=[POD])
    eventually(lambda: health(group) == ["HEALTHY"])
    lattice.deregister_targets(**group, targets=[POD])
    eventually(lambda: health(group) == [])


def test_registered_and_draining_targets_hold_their_group(
    lattice, make, refused, simulator, health
):
    simulator.configure(drain_seconds=3600)
    group = make.group()
    lattice.register_targets(**group, targets=[POD])
    with refused("Conflict", "has targets"):
        lattice.delete_target_group(**group)
    lattice.deregister_targets(**group, targets=[POD])
    assert health(group) == ["DRAINING"]
    with refused("Conflict", "has targets"):
        lattice.delete_target_group(**group)


def test_a_target_registered_again_outlives_its_drain(lattice, make, simulator, health, eventually):
    simulator.configure(drain_seconds=0.2)
    group = make.group()
    lattice.register_targets(**group, targets=[POD, OTHER_POD])
    lattice.deregister_targets(**group, targets=[POD, OTHER_POD])
    lattice.register_targets(**group, targets=[POD])
    eventually(lambda: "DRAINING" not in health(group))
    assert [target["id"] for target in lattice.list_targets(**group)["items"]] == [POD["id"]]


def test_an_address_of_the_wrong_family_fails_alone(lattice, make):
    group = make.group(ipAddressType="IPV6")
    reply = lattice.register_targets(**group, targets=[POD, {"id": "fd00::1"}, {"id": "pod"}])
    assert reply["successful"] == [{"id": "fd00::1", "port": 80}]
    assert [target["id"] for target in reply["unsuccessful"]] == [POD["id"], "pod"]


@pytest.mark.parametrize(
    ("family", "inside", "outside"),
    [
        ("IPV4", "10.255.0.1", "192.168.0.1"),
        ("IPV4", "10.0.0.1", "203.0.113.9"),
        ("IPV6", "fd00::1", "3fff::1"),
    ],
)
def test_an_address_outside_the_vpc_fails_alone(lattice, make, family, inside, outside):
    group = make.group(ipAddressType=family)
    reply = lattice.register_targets(**group, targets=[{"id": outside}, {"id": inside}])
    (failed,) = reply["unsuccessful"]
    assert (failed["id"], "outside the VPC" in failed["failureMessage"]) == (outside, True)
    assert [target["id"] for target in lattice.list_targets(**group)["items"]] == [inside]


def test_targets_are_bounded_per_call_and_per_group(lattice, make, refused, simulator, health):
    group = make.group()
    with refused("Validation", "at most 100"):
        lattice.register_targets(**group, targets=[{"id": f"10.0.1.{n}"} for n in range(101)])
    simulator.configure(quotas={"targets_per_target_group": 1})
    with refused("ServiceQuotaExceeded"):
        lattice.register_targets(**group, targets=[POD, OTHER_POD])
    assert health(group) == []


def test_listings_honour_their_filters(lattice, make):
    group = make.group()
    make.group("elsewhere", vpcIdentifier="vpc-12345678")
    lattice.register_targets(**group, targets=[POD, OTHER_POD])
    (target,) = lattice.list_targets(**group, targets=[OTHER_POD])["items"]
    (listed,) = lattice.list_target_groups(vpcIdentifier=make.vpc)["items"]
    assert (target["id"], listed["name"]) == (OTHER_POD["id"], "pods")
    assert lattice.list_target_groups(targetGroupType="ALB")["items"] == []


@pytest.mark.parametrize(
    ("config", "enabled"),
    [({}, True), ({"protocolVersion": "GRPC"}, False), ({"protocol": "TCP"}, False)],
)
def test_health_checks_default_to_on_only_for_http1(lattice, make, config, enabled):
    group = make.group(**config, healthCheck={"healthCheckIntervalSeconds": 0})
    check = lattice.get_target_group(**group)["config"]["healthCheck"]
    assert (check["enabled"], check["healthCheckIntervalSeconds"]) == (enabled, 30)


@pytest.mark.parametrize(
    "config",
    [
        {"protocol": "TCP", "protocolVersion": "HTTP1"},
        {"healthCheck": {"healthCheckIntervalSeconds": 4}},
        {"vpcIdentifier": "vpc-1"},
    ],
)
def test_an_impossible_group_is_refused(make, refused, config):
    with refused("Validation"):
        make.group(**config)
