"""Routes reach Lattice as their specs say, and follow each change."""

import functools
import itertools

import pytest

from tasks.lattice.aws.errors import AwsError
from tests.integration.lattice import manifests as m
from tests.support.waiting import until

A, B = {"10.0.0.1:8080"}, {"10.0.0.2:8080"}
FINALIZER = "httproute.k8s.aws/resources"


def test_an_http_route_is_served_and_says_where(shop):
    canary = {"method": "GET", "headers": [{"name": "X-Canary", "value": "1"}]}
    exact = {"path": {"type": "Exact", "value": "/b"}}
    shop.deploy(m.route("r", m.rule("b", matches=[canary, exact]), m.rule("a", path="/a")))
    assert shop.reaches("r", path="/a/x") == A
    assert shop.reaches("r", path="/x", headers={"x-canary": "1"}) == B
    assert shop.reaches("r", path="/b") == B
    assert shop.reaches("r", path="/b/x") == 404

    [service], meta = shop.state("services"), shop.get("HTTPRoute", "r")["metadata"]
    assert meta["finalizers"] == [FINALIZER]
    assert meta["annotations"] == {
        m.P + "lattice-service-arn": service["arn"],
        m.P + "lattice-assigned-domain-name": service["dnsEntry"]["domainName"],
    }
    for kind in ("Accepted", "ResolvedRefs", "Programmed"):
        assert shop.condition("r", kind)["status"] == "True"


def test_grpc_and_tls_routes_are_served(shop):
    shop.apply(m.gateway(listeners=[m.HTTP, m.HTTPS, m.TLS]))
    call = {"method": {"service": "cart.Cart", "method": "Add"}}
    shop.deploy(m.route("g", m.rule("a", matches=[call]), kind="GRPCRoute"))
    shop.deploy(m.route("t", m.rule("a"), kind="TLSRoute", hostnames=["t.example.com"]))
    assert shop.reaches("g", method="POST", path="/cart.Cart/Add") == A
    assert shop.reaches("g", method="POST", path="/cart.Cart/Drop") == 404
    assert shop.reaches("t", port=8443) == A
    shop.deploy(m.route("t", m.rule("b"), kind="TLSRoute", hostnames=["t.example.com"]))
    assert shop.reaches("t", port=8443) == B


def test_a_missing_backend_gives_500_until_it_appears(shop):
    shop.deploy(m.route("r", m.rule("late")))
    assert shop.reaches("r") == 500
    assert shop.condition("r", "ResolvedRefs")["reason"] == "BackendNotFound"
    shop.apply(m.service("late"), m.endpoints("late", ["10.0.0.7"]))
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.7:8080"}


def test_another_namespace_is_reached_only_while_a_grant_allows_it(shop):
    far = shop.new_namespace()
    shop.apply(m.service("c", namespace=far), m.endpoints("c", ["10.0.0.3"], namespace=far))
    shop.deploy(m.route("r", m.rule(m.backend("c", namespace=far))))
    assert shop.condition("r", "ResolvedRefs")["reason"] == "RefNotPermitted"
    shop.apply(m.grant(shop.namespace, far))
    shop.reconcile("r")
    assert shop.reaches("r") == {"10.0.0.3:8080"}
    shop.delete("ReferenceGrant", "grant", far)
    shop.reconcile("r")
    assert shop.reaches("r") == 500


def test_a_full_listener_can_have_its_rules_reversed_and_replaced(shop):
    shop.configure(ROUTE_MATCHING="list-order")
    paths = ["/" + "x" * length for length in range(10, 0, -1)]
    shop.deploy(m.route("r", *(m.rule("a", path=path) for path in paths)))
    paths = ["/new", *reversed(paths[1:])]
    shop.deploy(m.route("r", *(m.rule("a", path=path) for path in paths)))
    rules = shop.state("services")[0]["listeners"][0]["rules"]
    assert [rule["match"]["httpMatch"]["pathMatch"]["match"]["prefix"] for rule in rules] == paths
    assert [rule["priority"] for rule in rules] == list(range(1, 11))


@pytest.mark.parametrize("operation", ["BatchUpdateRule", "RegisterTargets"])
def test_failures_inside_a_successful_batch_are_reported(shop, operation):
    shop.configure(ROUTE_MATCHING="list-order")
    shop.deploy(m.route("r", m.rule("a", path="/a"), m.rule("a")))
    shop.sim.configure(faults=[{"operation": operation, "effect": "unsuccessful", "count": 1}])
    with pytest.raises(AwsError, match=operation):
        shop.deploy(m.route("r", m.rule("b"), m.rule("a", path="/a")))
    shop.reconcile("r")
    assert shop.reaches("r", path="/a") == B


def test_a_port_can_change_its_protocol(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.gateway(listeners=[m.HTTPS | {"port": 80}]))
    shop.reconcile("r")
    assert [found["protocol"] for found in shop.state("services")[0]["listeners"]] == ["HTTPS"]
    assert shop.reaches("r") == A


def test_more_targets_than_fit_one_call_are_all_registered(shop):
    shop.apply(m.endpoints("a", [f"10.1.0.{i}" for i in range(1, 251)]))
    shop.deploy(m.route("r", m.rule("a")))
    assert len(shop.reaches("r")) == 250


def test_an_ipv6_service_gets_an_ipv6_group(shop):
    shop.apply(m.service("six", families=["IPv6"]), m.endpoints("six", ["2001:db8::1"]))
    shop.deploy(m.route("r", m.rule("six")))
    assert shop.state("targetGroups")[0]["config"]["ipAddressType"] == "IPV6"
    assert shop.reaches("r") == {"2001:db8::1:8080"}


def test_a_route_over_quota_changes_nothing_and_keeps_following_its_endpoints(shop):
    shop.deploy(m.route("r", m.rule("a")))
    with shop.calls() as calls:
        shop.deploy(m.route("r", m.rule("b", matches=[m.prefix(f"/{i}") for i in range(11)])))
    assert calls.writes == []
    assert shop.condition("r", "Accepted")["reason"] == "QuotaExceeded"
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    # The spec no longer names Service a, so only a requeue can notice its changes.
    assert shop.reconcile("r") is not None
    shop.collect()
    assert shop.reaches("r") == {"10.0.0.9:8080"}


def test_a_group_that_still_serves_follows_its_endpoints_while_aws_refuses_the_edit(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(quotas={"target_groups": 1})
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    with pytest.raises(AwsError, match="ServiceQuotaExceeded"):
        shop.deploy(m.route("r", m.rule("b")))
    assert shop.reaches("r") == {"10.0.0.9:8080"}


def test_a_route_that_drops_its_last_parent_of_ours_loses_its_service_and_finalizer(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.apply(m.route("r", m.rule("a"), parents=[]))
    shop.reconcile("r")
    found = shop.get("HTTPRoute", "r")
    assert not found["metadata"].get("finalizers")
    assert not found["metadata"].get("annotations")
    assert found["status"]["parents"] == []
    shop.collect_until_empty()


def test_another_controllers_route_and_status_are_left_alone(shop):
    shop.apply(m.gateway_class("other", "example.org/x"), m.gateway("theirs", class_name="other"))
    shop.apply(m.route("r", m.rule("a"), parents=["theirs"]))
    theirs = {"controllerName": "example.org/x", "parentRef": {"name": "theirs"}, "conditions": []}
    before = shop.set_status("HTTPRoute", "r", {"parents": [theirs]})
    with shop.calls() as calls:
        shop.reconcile("r")
    assert (calls.names, shop.get("HTTPRoute", "r")) == ([], before)
    shop.deploy(m.route("r", m.rule("a"), parents=["theirs", "mesh"]))
    parents = shop.get("HTTPRoute", "r")["status"]["parents"]
    assert (parents[0], len(parents)) == (theirs, 2)


def test_associations_follow_the_parents_but_a_strangers_stays(shop):
    shop.aws.create_service_network(name="second")
    third = shop.aws.create_service_network(name="third")["id"]
    shop.apply(m.gateway("second"))
    shop.deploy(m.route("r", m.rule("a"), parents=["mesh", "second"]))
    shop.aws.create_service_network_service_association(
        serviceIdentifier=shop.state("services")[0]["id"], serviceNetworkIdentifier=third
    )
    shop.apply(m.route("r", m.rule("a"), parents=["second"]))
    shop.reconcile("r", verify=True)
    assert sorted(shop.resolve("r")["networks"]) == ["second", "third"]
    shop.deploy(m.route("r", m.rule("a"), annotations={"standalone": "true"}))
    assert shop.resolve("r")["networks"] == ["third"]


def test_a_route_waits_for_its_network(shop):
    shop.apply(m.gateway("later"))
    shop.deploy(m.route("r", m.rule("a"), parents=["later"]))
    assert "no service network named later" in shop.condition("r", "Programmed")["message"]
    shop.aws.create_service_network(name="later")
    shop.reconcile("later", "Gateway", verify=True)
    shop.reconcile("r")
    assert shop.resolve("r")["networks"] == ["later"]


def test_the_name_override_counts_at_creation_only(shop):
    shop.deploy(m.route("r", m.rule("a"), annotations={"service-name-override": "first"}))
    shop.lose_redis()
    shop.deploy(m.route("r", m.rule("a"), annotations={"service-name-override": "second"}))
    assert [service["name"] for service in shop.state("services")] == ["first"]
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    shop.collect_until_empty()


def test_the_tags_annotation_reaches_every_resource_and_leaves_it_again(shop):
    def user_tags():
        [service] = shop.state("services")
        parts = [service, *service["listeners"], *service["listeners"][0]["rules"]]
        parts += shop.state("targetGroups") + shop.state("serviceAssociations")
        return [{k: v for k, v in part["tags"].items() if "/" not in k} for part in parts]

    for text, expected in [("a=1,b=2", {"a": "1", "b": "2"}), ("a=3", {"a": "3"}), ("", {})]:
        shop.deploy(m.route("r", m.rule("a"), annotations={"tags": text}))
        assert user_tags() == [expected] * 5


def test_a_changed_hostname_is_reported_and_the_rest_applied(shop):
    shop.deploy(m.route("r", m.rule("a"), hostnames=["one.example.com", "ignored.example.com"]))
    shop.deploy(m.route("r", m.rule("b"), hostnames=["two.example.com"]))
    assert shop.state("services")[0]["customDomainName"] == "one.example.com"
    assert shop.condition("r", "Programmed")["reason"] == "HostnameImmutable"
    assert shop.reaches("r") == B


def test_certificates_are_discovered_exact_first_and_a_named_one_wins(shop):
    def issue(domain):
        arn = shop.client("acm").request_certificate(DomainName=domain)["CertificateArn"]
        shop.lose_redis()  # The list of certificates is kept for a minute.
        return arn

    def in_use():
        shop.reconcile("r")
        return shop.state("services")[0]["certificateArn"]

    shop.apply(m.gateway(listeners=[m.HTTPS]))
    issue("*.example.com")
    assert shop.deploy(m.route("r", m.rule("a"), hostnames=["r.shop.example.com"])).after == 60
    assert shop.condition("r", "Accepted")["reason"] == "CertificateNotFound"
    assert shop.state("services") == []
    wildcard = issue("*.shop.example.com")
    assert in_use() == wildcard
    issue("r.shop.example.com")
    newest = issue("r.shop.example.com")
    issue("*.shop.example.com")
    assert in_use() == newest
    named = m.HTTPS["tls"] | {"options": {m.P + "certificate-arn": wildcard}}
    shop.apply(m.gateway(listeners=[m.HTTPS | {"tls": named}]))
    assert in_use() == wildcard


def test_the_network_override_sends_every_gateway_to_the_default_network(shop):
    shop.configure(DEFAULT_SERVICE_NETWORK="main", ENABLE_SERVICE_NETWORK_OVERRIDE="true")
    [plan] = shop.plan()
    with shop.calls() as calls:
        shop.run_jobs()
    assert [change.operation for change in plan.changes] == calls.writes
    [joined] = shop.state("vpcAssociations")
    shop.deploy(m.route("r", m.rule("a")))
    assert shop.resolve("r")["networks"] == [joined["serviceNetworkName"]] == ["main"]
    with shop.calls() as calls:
        shop.run_jobs()
    assert calls.writes == []


def test_the_account_is_asked_of_sts_when_it_is_not_set(shop):
    shop.configure(AWS_ACCOUNT_ID="")
    shop.deploy(m.route("r", m.rule("a")))
    assert shop.state("services")[0]["tags"][m.P + "ManagedBy"] == shop.managed_by


def test_a_failed_tag_read_does_not_pass_for_someone_elses_service(shop):
    shop.deploy(m.route("r", m.rule("a")))
    denied = {"operation": "ListTagsForResource", "error": "AccessDeniedException"}
    shop.sim.configure(faults=[denied])
    shop.delete("HTTPRoute", "r")
    with pytest.raises(AwsError):
        shop.reconcile("r")
    assert shop.get("HTTPRoute", "r")["metadata"]["finalizers"] == [FINALIZER]


def test_a_malformed_route_says_which_field_is_wrong(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.deploy(m.route("r", m.rule("b", matches=[{"headers": [{"name": "no-value"}]}])))
    assert "headers.0.value" in shop.condition("r", "Accepted")["message"]
    assert shop.reaches("r") == A
    shop.delete("HTTPRoute", "r")
    shop.reconcile("r")
    assert (shop.get("HTTPRoute", "r"), shop.state("services")) == (None, [])


def test_after_each_write_of_an_edit_a_request_goes_where_the_old_or_the_new_rules_say(shop):
    shop.configure(ROUTE_MATCHING="list-order")
    shop.apply(m.service("c"), m.endpoints("c", ["10.0.0.3"]))
    targets = {"a": A, "b": B, "c": {"10.0.0.3:8080"}}
    specs = [
        {"/": "a"},
        {"/api": "a", "/": "b"},
        {"/api/v1": "c", "/": "b"},
        {"/": "a", "/api/v1": "c"},
        {"/api/v1": "b", "/api": "c", "/x": "a"},
        {"/x": "b", "/api": "a"},
    ]

    def route(spec):
        return m.route("r", *(m.rule(backend, path=path) for path, backend in spec.items()))

    def answer(spec, path):
        return next((targets[to] for prefix, to in spec.items() if path.startswith(prefix)), 404)

    def check(old, new):
        for path in ("/", "/api", "/api/v1", "/x"):
            assert shop.reaches("r", path=path) in (answer(old, path), answer(new, path)), new

    shop.deploy(route(specs[0]))
    for old, new in itertools.pairwise(specs):
        with shop.after_each_write(functools.partial(check, old, new)):
            shop.deploy(route(new))
        check(new, new)


def test_a_slow_deletion_is_awaited_quietly_and_without_a_listing(shop):
    shop.deploy(m.route("r", m.rule("a")))
    shop.sim.configure(delete_seconds=0.3)
    shop.delete("HTTPRoute", "r")
    with shop.calls() as calls:
        until(lambda: shop.reconcile("r") is None)
    assert "ListServices" not in calls.names
    assert (shop.get("HTTPRoute", "r"), shop.state("services"), shop.warnings()) == (None, [], [])
