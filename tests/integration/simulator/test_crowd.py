"""A crowded account shows foreign resources and sparse replies, and notes who touches them."""

import pytest


@pytest.fixture(autouse=True)
def crowded(simulator):
    simulator.configure(crowded=True)


def listed(lattice, operation, **params):
    return lattice.get_paginator(operation).paginate(**params).build_full_result()["items"]


@pytest.mark.parametrize("size", [1, 2, 7, 100])
def test_pages_of_any_size_give_the_crowd_and_then_our_own_once_each(
    lattice, make, simulator, size
):
    crowd = listed(lattice, "list_services")
    ours = [make.service(f"cart{number}")["serviceIdentifier"] for number in range(3)]
    simulator.configure(max_page_size=size)
    found = listed(lattice, "list_services")
    assert (found[:-3], [item["arn"] for item in found[-3:]]) == (crowd, ours)
    assert [service["arn"] for service in simulator.state()["services"]] == ours


def test_the_crowd_has_every_type_of_group_other_accounts_and_missing_members(client, lattice):
    groups = listed(lattice, "list_target_groups")
    assert {group.get("type") for group in groups} == {"IP", "LAMBDA", "ALB", "INSTANCE", None}
    for operation in ("list_services", "list_service_networks"):
        items = listed(lattice, operation)
        assert {} in items
        assert len({item["arn"].split(":")[4] for item in items if "arn" in item}) == 2
    certificates = client("acm").list_certificates(MaxItems=100)["CertificateSummaryList"]
    assert any("Status" in found and "DomainName" not in found for found in certificates)


def test_empty_lists_and_maps_are_left_out_unless_the_model_requires_them(lattice, make):
    group = make.group()
    assert "serviceArns" not in lattice.get_target_group(**group)
    assert "tags" not in lattice.list_tags_for_resource(resourceArn=group["targetGroupIdentifier"])
    assert lattice.list_targets(**group)["items"] == []


def test_a_write_to_a_foreign_resource_is_refused_and_noted(lattice, refused, simulator):
    foreign = listed(lattice, "list_services")[0]
    assert lattice.get_service(serviceIdentifier=foreign["id"])["name"] == foreign["name"]
    assert simulator.trespasses() == []
    with refused("AccessDenied"):
        lattice.tag_resource(resourceArn=foreign["arn"], tags={"owner": "me"})
    assert simulator.trespasses() == [f"TagResource {foreign['id']}"]
