"""What a Gateway or a route asks for is done, or a condition says why it is not."""

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.policies.builders import on_both_crds

ROUTE = m.route("r", m.rule("a"))
CA = {"validation": {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "ca"}]}}
PARAMETERS = {"parametersRef": {"group": "", "kind": "ConfigMap", "name": "tuning"}}


def gateway_with(listeners=(m.HTTP,), **spec):
    found = m.gateway(listeners=listeners)
    return found | {"spec": found["spec"] | spec}


def verdicts(status):
    return {found["type"]: (found["status"], found["reason"]) for found in status["conditions"]}


def gateway_status(shop):
    shop.reconcile("mesh", "Gateway")
    status = shop.get("Gateway", "mesh")["status"]
    return verdicts(status), {one["name"]: verdicts(one) for one in status.get("listeners", [])}


def ports(shop):
    [service] = shop.state("services")
    return sorted((found["port"], found["protocol"]) for found in service["listeners"])


@on_both_crds
def test_a_listener_that_demands_client_certificates_is_not_served(shop):
    spare = m.HTTPS | {"name": "spare", "port": 8443}
    frontend = {"default": CA, "perPort": [{"port": 8443, "tls": {}}]}
    shop.apply(gateway_with([m.HTTPS, spare], tls={"frontend": frontend}))
    shop.deploy(ROUTE)
    assert ports(shop) == [(8443, "HTTPS")]
    gateway, listeners = gateway_status(shop)
    assert gateway["Accepted"] == ("True", "ListenersNotValid")
    assert listeners["https"]["Accepted"] == ("False", "UnsupportedValue")

    shop.apply(gateway_with([m.HTTPS, spare], tls={"frontend": {"default": CA}}))
    shop.reconcile("r")
    assert "client certificates" in shop.condition("r", "Accepted")["message"]
    assert not shop.resolve("r", port=8443)["reachable"]
    assert gateway_status(shop)[0]["Accepted"] == ("False", "ListenersNotValid")


@on_both_crds
def test_a_gateway_that_asks_for_what_lattice_lacks_serves_no_new_route(shop):
    class_ = m.gateway_class()
    class_["spec"] |= PARAMETERS
    refused = [
        (gateway_with(addresses=[{"value": "10.1.1.1"}]), "UnsupportedAddress"),
        (gateway_with(infrastructure=PARAMETERS), "InvalidParameters"),
        (
            gateway_with(tls={"backend": {"clientCertificateRef": {"name": "c"}}}),
            "UnsupportedValue",
        ),
        (m.gateway(annotations={"standalone": "yes"}), "UnsupportedValue"),
        (class_, "InvalidParameters"),
    ]
    for found, reason in refused:
        shop.apply(m.gateway(), found)
        shop.deploy(ROUTE)
        assert shop.state("services") == [], found
        assert "Gateway mesh is refused" in shop.condition("r", "Programmed")["message"]
        verdict = {"Accepted": ("False", reason), "Programmed": ("False", "Invalid")}
        assert gateway_status(shop)[0] == verdict
    shop.reconcile("lattice", "GatewayClass")
    status = shop.get("GatewayClass", "lattice")["status"]
    assert verdicts(status)["Accepted"] == ("False", "InvalidParameters")


@on_both_crds
def test_the_class_lists_its_features_in_order(shop):
    shop.reconcile("lattice", "GatewayClass")
    listed = [
        one["name"] for one in shop.get("GatewayClass", "lattice")["status"]["supportedFeatures"]
    ]
    assert listed == sorted(listed)
    assert {"Gateway", "HTTPRoute", "GRPCRoute", "TLSRoute", "ReferenceGrant"} <= set(listed)


def test_a_service_with_a_backend_tls_policy_gets_no_request(shop):
    def policy(**section):
        target = {"group": "", "kind": "Service", "name": "a", **section}
        return m.manifest(m.GATEWAY_API, "BackendTLSPolicy", "p", spec={"targetRefs": [target]})

    shop.apply(policy(sectionName="metrics"))
    shop.deploy(ROUTE)
    assert shop.reaches("r") == {"10.0.0.1:8080"}
    for found in (policy(sectionName="web"), policy()):
        shop.apply(found)
        shop.reconcile("r")
        assert shop.reaches("r") == 500
        assert "BackendTLSPolicy" in shop.condition("r", "ResolvedRefs")["message"]


def test_a_second_parent_that_does_not_allow_the_services_ports_is_refused(shop):
    shop.aws.create_service_network(name="inner")
    shop.apply(m.gateway("inner", [m.HTTPS]))
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh", "inner"]))
    assert shop.resolve("r")["networks"] == ["mesh"]
    first, second = shop.get("HTTPRoute", "r")["status"]["parents"]
    assert verdicts(first)["Programmed"][0] == "True"
    assert verdicts(second)["Accepted"] == ("False", "UnsupportedValue")
    assert "HTTP on port 80" in second["conditions"][0]["message"]

    shop.apply(m.gateway("inner", [m.HTTP, m.HTTPS]))
    shop.reconcile("r")
    assert sorted(shop.resolve("r")["networks"]) == ["inner", "mesh"]
    assert "Not served: HTTPS on port 443" in shop.condition("r", "Accepted")["message"]


@on_both_crds
def test_neither_of_two_conflicting_listeners_wins(shop):
    shop.apply(m.gateway(listeners=[m.HTTP | {"name": "plain", "port": 443}, m.HTTPS, m.HTTP]))
    shop.deploy(ROUTE)
    assert ports(shop) == [(80, "HTTP")]
    gateway, listeners = gateway_status(shop)
    assert gateway["Accepted"] == ("True", "ListenersNotValid")
    assert [found["Conflicted"] for found in listeners.values()] == [
        *[("True", "ProtocolConflict")] * 2,
        ("False", "NoConflicts"),
    ]


@on_both_crds
def test_tls_listeners_say_so_only_while_their_hostnames_overlap(shop):
    def overlapping(*hostnames):
        listeners = [m.HTTPS | {"name": f"l{n}", "hostname": h} for n, h in enumerate(hostnames)]
        shop.apply(m.gateway(listeners=listeners))
        return [found.get("OverlappingTLSConfig") for found in gateway_status(shop)[1].values()]

    said = "True", "OverlappingHostnames"
    assert overlapping("a.test", "a.example", "*.test") == [said, None, said]
    assert overlapping("a.test", "a.example", "b.test") == [None] * 3


@pytest.mark.parametrize("annotations", [{"standalone": "yes"}, {"tags": "team:cart"}])
def test_an_annotation_that_cannot_be_read_refuses_the_route(shop, annotations):
    shop.deploy(m.route("r", m.rule("a"), annotations=annotations))
    accepted = shop.condition("r", "Accepted")
    assert (accepted["reason"], shop.state("services")) == ("UnsupportedValue", [])
    assert all(word in accepted["message"] for pair in annotations.items() for word in pair)


def test_only_a_hostname_that_a_listener_admits_is_served_and_published(shop):
    shop.apply(m.gateway(listeners=[m.HTTP | {"hostname": "*.corp.example.org"}]))
    shop.deploy(m.route("r", m.rule("a"), hostnames=["www.example.com", "shop.corp.example.org"]))
    assert shop.state("services")[0]["customDomainName"] == "shop.corp.example.org"
    record = shop.kube.get("externaldns.k8s.io/v1alpha1", "DNSEndpoint", shop.namespace, "r-dns")
    assert record["spec"]["endpoints"][0]["dnsName"] == "shop.corp.example.org"
    assert "Not served: www.example.com" in shop.condition("r", "Accepted")["message"]


def test_a_missing_backends_share_fails_and_a_weight_of_zero_gets_nothing(shop):
    shop.deploy(m.route("r", m.rule(m.backend("gone", weight=99), m.backend("b", weight=1))))
    groups = shop.resolve("r")["targetGroups"]
    assert {group["weight"]: len(group["targets"]) for group in groups} == {99: 0, 1: 1}
    shop.deploy(m.route("r", m.rule(m.backend("gone", weight=100), m.backend("b", weight=0))))
    assert shop.reaches("r") == 500


def test_a_gateway_whose_class_is_deleted_stops_saying_that_it_is_programmed(shop):
    assert gateway_status(shop)[0]["Programmed"][0] == "True"
    shop.delete("GatewayClass", "lattice")
    pending = dict.fromkeys(("Accepted", "Programmed"), ("Unknown", "Pending"))
    assert gateway_status(shop) == (pending, {})


def test_a_group_of_another_namespace_needs_a_grant_even_by_its_arn(shop):
    far = shop.new_namespace()
    export = m.export("vault")
    export["metadata"]["namespace"] = far
    shop.apply(m.service("vault", namespace=far), m.endpoints("vault", ["10.0.0.9"], namespace=far))
    shop.apply(export)
    shop.reconcile("vault", "ServiceExport", namespace=far)
    [group] = shop.state("targetGroups")
    shop.apply(m.service_import("x", annotations={"target-group-arn": group["arn"]}))
    shop.deploy(m.route("r", m.rule(m.imported("x"))))
    assert shop.reaches("r") == 500
    assert shop.condition("r", "ResolvedRefs")["reason"] == "RefNotPermitted"

    shop.apply(m.grant(shop.namespace, far))
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.9:8080"}
    shop.delete("ReferenceGrant", "grant", far)
    shop.reconcile("r")
    assert shop.reaches("r") == 500


def test_timeouts_are_set_and_go_back_to_lattices_own(shop):
    def timeouts(**asked):
        shop.deploy(m.route("r", m.rule("a", timeouts=asked)))
        [service] = shop.state("services")
        return service["maxRequestDurationSeconds"], service["idleTimeoutSeconds"]

    assert timeouts(request="2m") == (120, 120)
    assert timeouts(request="0s") == (1800, 600)
    assert timeouts(request="5s") == (1800, 600)
    assert "from 60s to 1800s" in shop.condition("r", "Accepted")["message"]
    assert timeouts() == (900, 60)


def test_a_tcp_probe_is_set_once(shop):
    shop.deploy(ROUTE)
    shop.apply(m.group_policy("p", "a", healthCheck={"protocol": "TCP"}))
    with shop.calls() as calls:
        shop.reconcile("r")
        shop.reconcile("r", verify=True)
    assert calls.writes == ["UpdateTargetGroup"]
    assert shop.state("targetGroups")[0]["config"]["healthCheck"]["protocol"] == "TCP"


def test_a_route_keeps_its_import_when_that_goes_with_its_crd(shop):
    shop.deploy(m.export("b"))
    shop.apply(m.service_import("b"))
    shop.deploy(m.route("r", m.rule(m.imported("b"))))
    with shop.without_crd("ServiceImport"):
        shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.2:8080"}
    assert "CRD is not installed" in shop.condition("r", "Programmed")["message"]
