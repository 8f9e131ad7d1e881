"""GatewayClasses and Gateways report their state, and a Gateway outlasts its routes."""

from tests.integration.lattice import manifests as m


def conditions(status):
    return {found["type"]: (found["status"], found["reason"]) for found in status["conditions"]}


def test_a_gateway_reports_its_network_listeners_and_routes(shop):
    odd = {"name": "odd", "port": 81, "protocol": "HTTP"}
    odd["allowedRoutes"] = {"kinds": [{"kind": "HTTPRoute"}, {"kind": "TLSRoute"}]}
    tcp = {"name": "tcp", "port": 82, "protocol": "TCP"}
    shop.apply(m.gateway(listeners=[m.HTTP, odd, tcp]))
    shop.apply(m.route("r", m.rule("a"), parents=[{"name": "mesh", "sectionName": "http"}]))
    shop.apply(m.route("s", m.rule("a")))
    shop.settle()

    assert conditions(shop.get("GatewayClass", "lattice")["status"])["Accepted"][0] == "True"
    status = shop.get("Gateway", "mesh")["status"]
    [programmed] = [found for found in status["conditions"] if found["type"] == "Programmed"]
    assert programmed["message"] == f"aws-service-network-arn: {shop.network}"
    domain = shop.state("services")[0]["dnsEntry"]["domainName"]
    assert status["addresses"] == [{"type": "Hostname", "value": domain}]
    listeners = {found["name"]: found for found in status["listeners"]}
    assert [found["attachedRoutes"] for found in listeners.values()] == [2, 1, 0]
    assert [kind["kind"] for kind in listeners["odd"]["supportedKinds"]] == ["HTTPRoute"]
    assert conditions(listeners["odd"])["ResolvedRefs"] == ("False", "InvalidRouteKinds")
    assert conditions(listeners["tcp"])["Accepted"] == ("False", "UnsupportedProtocol")


def test_a_gateway_is_pending_until_its_network_exists_and_creates_none(shop):
    shop.apply(m.gateway("later"))
    with shop.calls() as calls:
        assert shop.reconcile("later", "Gateway") is not None
    assert calls.writes == []
    assert conditions(shop.get("Gateway", "later")["status"])["Programmed"] == ("False", "Pending")


def test_a_gateway_may_name_its_network_by_id(shop):
    name = shop.network.rpartition("/")[2]
    shop.apply(m.gateway(name))
    shop.deploy(m.route("r", m.rule("a"), parents=[name]))
    assert shop.resolve("r")["networks"] == ["mesh"]


def test_a_deleted_gateway_stays_and_serves_while_a_route_names_it(shop):
    shop.apply(m.route("r", m.rule("a")))
    shop.settle()
    shop.delete("Gateway", "mesh")
    shop.settle()
    assert shop.get("Gateway", "mesh")
    assert shop.reaches("r") == {"10.0.0.1:8080"}
    shop.delete("HTTPRoute", "r")
    shop.settle()
    assert shop.get("Gateway", "mesh") is None


def test_another_controllers_class_and_gateway_are_left_alone(shop):
    shop.apply(m.gateway_class("other", "example.org/x"), m.gateway("theirs", class_name="other"))
    with shop.kubernetes_writes() as writes:
        shop.reconcile("other", "GatewayClass")
        shop.reconcile("theirs", "Gateway")
    assert writes == []


def test_a_gateway_with_many_routes_rests_between_listings(shop, monkeypatch):
    monkeypatch.setattr("tasks.lattice.reconcile.gateways._DEBOUNCE_SECONDS_PER_ROUTE", 3)
    shop.apply(*(m.route(f"r{index}", m.rule("a")) for index in range(10)))
    assert shop.reconcile("mesh", "Gateway") is None
    [rest] = shop.redis.keys(f"rf3:debounce:*/Gateway/{shop.namespace}/mesh")
    assert 0 < shop.redis.ttl(rest) <= 30


def test_a_resync_notices_that_the_network_has_gone(shop):
    shop.reconcile("mesh", "Gateway")
    shop.aws.delete_service_network(serviceNetworkIdentifier=shop.network)
    shop.reconcile("mesh", "Gateway", verify=True)
    assert conditions(shop.get("Gateway", "mesh")["status"])["Programmed"] == ("False", "Pending")
