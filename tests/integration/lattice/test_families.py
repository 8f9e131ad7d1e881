"""A Service with both address families is served by one, and stays with it while it can."""

from tests.integration.lattice import manifests as m

FOUR, SIX = "10.0.0.7", "fd00::7"


def place(shop, *addresses):
    """Give Service `dual` one EndpointSlice of each family, holding these addresses."""
    for family, address in (("IPv4", FOUR), ("IPv6", SIX)):
        piece = m.endpoints("dual", [address] if address in addresses else [])
        piece["metadata"]["name"] = f"dual-{family.lower()}"
        shop.apply(piece | {"addressType": family})


def test_a_route_changes_family_only_when_its_own_is_empty_and_the_other_is_not(shop):
    shop.apply(m.service("dual", families=["IPv4", "IPv6"]), m.route("r", m.rule("dual")))
    steps = [
        ([FOUR, SIX], [FOUR], 1),
        ([], [], 0),
        ([SIX], [SIX], 1),
        ([], [], 0),
        ([FOUR, SIX], [SIX], 0),
        ([FOUR], [FOUR], 1),
        ([FOUR, SIX], [FOUR], 0),
    ]
    for addresses, reached, moves in steps:
        place(shop, *addresses)
        with shop.calls() as calls:
            shop.reconcile("r")
            shop.collect()
            shop.lose_redis()
            shop.reconcile("r")
        assert shop.reaches("r") == {f"{address}:8080" for address in reached}
        assert calls.writes.count("CreateRule") + calls.writes.count("UpdateRule") == moves


def test_a_serving_group_is_kept_when_its_service_gains_a_family(shop):
    place(shop, FOUR, SIX)
    shop.apply(m.service("dual", families=["IPv6"]))
    shop.deploy(m.route("r", m.rule("dual")))
    shop.delete("Service", "dual")
    shop.apply(m.service("dual", families=["IPv4", "IPv6"]))
    with shop.calls() as calls:
        shop.reconcile("r")
    assert (calls.writes, shop.condition("r", "Programmed")["status"]) == ([], "True")


def test_an_export_offers_the_family_that_has_endpoints(shop):
    place(shop, SIX)
    shop.apply(m.service("dual", families=["IPv4", "IPv6"]), m.service_import("dual"))
    shop.deploy(m.export("dual"))
    shop.deploy(m.route("r", m.rule(m.imported("dual"))))
    assert shop.reaches("r") == {f"{SIX}:8080"}


def test_an_imported_export_keeps_its_family_while_it_has_no_endpoints(shop):
    place(shop, SIX)
    shop.apply(m.service("dual", families=["IPv4", "IPv6"]), m.service_import("dual"))
    shop.deploy(m.export("dual"))
    shop.deploy(m.route("r", m.rule(m.imported("dual"))))
    for addresses in ([], [FOUR, SIX]):
        place(shop, *addresses)
        shop.settle()
        assert [group["config"]["ipAddressType"] for group in shop.state("targetGroups")] == [
            "IPV6"
        ]
