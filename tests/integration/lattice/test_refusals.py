"""What AWS would refuse half way is refused before the first write, with a remedy."""

import pytest

from tests.integration.lattice import legacy
from tests.integration.lattice import manifests as m

A = {"10.0.0.1:8080"}
HOST = ["cart.example.com"]


def tags(count):
    return {"tags": ",".join(f"k{n}=v" for n in range(count))}


def refusal(shop, route):
    """Deploy a route that must cause no write, and return why it was not accepted."""
    with shop.calls() as calls:
        shop.deploy(route)
    assert calls.writes == []
    accepted = shop.condition(route["metadata"]["name"], "Accepted", route["kind"])
    return f"{accepted['reason']}: {accepted['message']}"


def test_a_path_that_lattice_refuses_changes_none_of_the_routes_rules(shop):
    shop.deploy(m.route("r", m.rule("a")))
    said = refusal(shop, m.route("r", m.rule("b", path="/b"), m.rule("b", path="/a,b")))
    assert "UnsupportedValue: The path of rules[1] is '/a,b'" in said
    assert shop.reaches("r", path="/b") == A


def test_an_http2_backend_needs_a_route_with_only_https_listeners(shop):
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS]))
    shop.apply(m.group_policy("p", "a", protocolVersion="HTTP2"))
    said = refusal(shop, m.route("r", m.rule("a")))
    assert all(part in said for part in ("UnsupportedValue", "HTTP2", "port 80", "sectionName"))
    shop.deploy(m.route("r", m.rule("a"), parents=[{"name": "mesh", "sectionName": "https"}]))
    assert shop.reaches("r", port=443) == A


@pytest.mark.parametrize("by_arn", [False, True])
@pytest.mark.parametrize(("kind", "said"), [("GRPC", "sectionName"), ("TLS", "TLSRoute")])
def test_an_imported_group_must_suit_the_listeners_too(shop, by_arn, kind, said):
    shop.deploy(m.export("a", {80: kind}))
    named = {"target-group-arn": shop.state("targetGroups")[0]["arn"]} if by_arn else {}
    shop.apply(m.service_import("a", annotations=named))
    assert said in refusal(shop, m.route("r", m.rule(m.imported("a"))))


@pytest.mark.parametrize(("backend", "room"), [("a", 41), ("missing", 46)])
def test_a_route_takes_as_many_tags_as_fit_on_its_fullest_resource(shop, backend, room):
    said = refusal(shop, m.route("r", m.rule(backend), annotations=tags(room + 1)))
    assert f"has {room + 1} tags, and {room} fit" in said
    shop.deploy(m.route("r", m.rule(backend), annotations=tags(room)))
    resources = shop.state("services") + shop.state("targetGroups")
    assert max(len(found["tags"]) for found in resources) == 50


@pytest.mark.parametrize(("ports", "room"), [(None, 43), ({80: "HTTP"}, 42)])
def test_an_export_leaves_room_for_the_tag_that_retires_its_group(shop, ports, room):
    shop.deploy(m.export("a", ports, tags(60)))
    assert shop.state("targetGroups") == []
    assert f"has 60 tags, and {room} fit" in shop.warnings()[0]
    shop.deploy(m.export("a", ports, tags(room)))
    shop.deploy(m.export("a", {80: "TLS"}))
    assert len(shop.state("targetGroups")[0]["tags"]) == 50


def test_the_second_route_with_a_hostname_is_conflicted_until_the_first_has_gone(shop):
    shop.apply(m.route("older", m.rule("b"), hostnames=HOST))
    shop.deploy(m.route("serving", m.rule("a"), hostnames=HOST))
    shop.lose_redis()
    said = refusal(shop, m.route("older", m.rule("b"), hostnames=HOST))
    assert said.startswith("Conflicted")
    assert f"HTTPRoute {shop.namespace}/serving" in said
    shop.reconcile("serving", verify=True)
    assert shop.condition("serving", "Programmed")["status"] == "True"

    shop.delete("HTTPRoute", "serving")
    shop.reconcile("serving")
    assert ("HTTPRoute", "older") in shop.enqueued
    shop.reconcile("older")
    assert shop.reaches("older") == {"10.0.0.2:8080"}


def test_a_route_stays_in_its_network_when_its_hostname_is_taken_in_a_second(shop):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner"))
    shop.deploy(m.route("first", m.rule("b"), hostnames=HOST))
    shop.deploy(m.route("r", m.rule("a"), hostnames=HOST, parents=["inner"]))
    both = m.route("r", m.rule("a"), hostnames=HOST, parents=["inner", "mesh"])
    assert "/first" in refusal(shop, both)
    assert shop.resolve("r")["networks"] == ["inner"]


def test_a_hostname_taken_since_the_last_listing_names_its_cluster(shop):
    shop.collect()
    legacy.lay_out(shop, "theirs", {"/": ["10.9.9.9"]}, cluster="east", domain=HOST[0])
    shop.deploy(m.route("r", m.rule("a"), hostnames=HOST))
    accepted = shop.condition("r", "Accepted")
    assert accepted["reason"] == "Conflicted"
    assert "/theirs" in accepted["message"]
    assert "east" in accepted["message"]


def test_a_hostname_that_is_being_given_up_is_awaited(shop):
    shop.deploy(m.route("first", m.rule("b"), hostnames=HOST))
    shop.sim.configure(delete_seconds=3600)
    shop.delete("HTTPRoute", "first")
    shop.reconcile("first")
    shop.deploy(m.route("r", m.rule("a"), hostnames=HOST))
    assert shop.condition("r", "Programmed")["reason"] == "Pending"


def test_a_mistyped_backend_shows_in_status_until_it_is_corrected(shop):
    shop.deploy(m.route("r", m.rule("shopp")))
    assert "shopp" in shop.command("status").stdout
    shop.deploy(m.route("r", m.rule("a")))
    assert "shopp" not in shop.command("status").stdout
