import pytest


@pytest.fixture
def listener(make):
    return make.listener(make.service())


def priorities(simulator):
    (service,) = simulator.state()["services"]
    return {rule["name"]: rule["priority"] for rule in service["listeners"][0]["rules"]}


def test_listeners_differ_in_name_and_port_and_number_two(make, refused):
    service = make.service()
    make.listener(service)
    with refused("Conflict", "port 80"):
        make.listener(service, name="other")
    with refused("Conflict", "name web"):
        make.listener(service, port=81)
    make.listener(service, name="secure", protocol="HTTPS")
    with refused("ServiceQuotaExceeded"):
        make.listener(service, name="third", port=81)


def test_rules_differ_in_name_and_priority_and_number_ten(lattice, make, refused, listener):
    rules = [make.rule(listener, priority) for priority in range(1, 11)]
    with refused("Conflict", "priority 1"):
        make.rule(listener, 1, name="other")
    with refused("Conflict", "name at-1"):
        make.rule(listener, 11, name="at-1")
    with refused("Conflict", "priority 2"):
        lattice.update_rule(**listener, **rules[0], priority=2)
    with refused("ServiceQuotaExceeded"):
        make.rule(listener, 11)


def test_the_default_rule_is_listed_and_belongs_to_the_listener(lattice, make, refused, listener):
    (listed,) = lattice.list_rules(**listener)["items"]
    default = {"ruleIdentifier": listed["id"]}
    assert listed["isDefault"]
    with refused("Validation"):
        lattice.delete_rule(**listener, **default)
    with refused("Validation"):
        lattice.update_rule(**listener, **default, priority=1)
    lattice.update_listener(**listener, defaultAction=make.fixed(500))
    assert lattice.get_rule(**listener, **default)["action"] == make.fixed(500)
    assert lattice.get_listener(**listener)["defaultAction"] == make.fixed(500)


def test_a_rule_reads_back_with_defaults_and_group_ids(lattice, make, listener):
    group = make.group()
    rule = lattice.get_rule(**listener, **make.rule(listener, 1, make.forward(group)))
    path = {"match": {"prefix": "/"}, "caseSensitive": True}
    group_id = lattice.get_target_group(**group)["id"]
    assert rule["match"] == {"httpMatch": {"pathMatch": path, "headerMatches": []}}
    assert rule["action"] == make.forward({"targetGroupIdentifier": group_id, "weight": 100})


def test_a_rule_is_found_only_under_its_own_listener(lattice, make, refused, listener):
    rule = make.rule(listener, 1)
    other = make.listener(make.service("shop"))
    with refused("ResourceNotFound"):
        lattice.delete_rule(**other, **rule)
    with refused("ResourceNotFound"):
        lattice.get_listener(**other | {"listenerIdentifier": listener["listenerIdentifier"]})


def test_a_fixed_response_is_404_or_500(make, refused, listener):
    with refused("Validation", "404 or 500"):
        make.rule(listener, 1, make.fixed(503))


def test_a_batch_can_swap_priorities(lattice, make, simulator, listener):
    first, second = make.rule(listener, 1), make.rule(listener, 2)
    swap = [first | {"priority": 2}, second | {"priority": 1}]
    assert lattice.batch_update_rule(**listener, rules=swap)["unsuccessful"] == []
    assert priorities(simulator) == {"at-1": 2, "at-2": 1}


def test_a_batch_reports_failures_and_never_shares_a_priority(lattice, make, simulator, listener):
    rules = [make.rule(listener, priority) for priority in (1, 2, 3, 4)]
    updates = [
        rules[0] | {"priority": 2},
        rules[1] | {"priority": 3},
        rules[2] | {"priority": 8, "action": make.fixed(200)},
        rules[3] | {"priority": 9},
    ]
    reply = lattice.batch_update_rule(**listener, rules=updates)
    assert [rule["name"] for rule in reply["successful"]] == ["at-4"]
    assert len(reply["unsuccessful"]) == 3
    assert priorities(simulator) == {"at-1": 1, "at-2": 2, "at-3": 3, "at-4": 9}


def test_tls_passthrough_needs_a_domain_and_a_tcp_group_and_has_no_rules(make, refused):
    tcp, tls = make.forward(make.group("tcp", protocol="TCP")), {"protocol": "TLS_PASSTHROUGH"}
    service = make.service(customDomainName="db.example.org")
    with refused("Validation", "custom domain"):
        make.listener(make.service("plain"), tcp, **tls)
    with refused("Validation", "TCP target groups"):
        make.listener(service, make.forward(make.group()), **tls)
    with refused("Validation", "TCP target groups"):
        make.listener(service, tcp)
    listener = make.listener(service, tcp, **tls)
    with refused("Validation", "only its default rule"):
        make.rule(listener, 1, tcp)


@pytest.mark.parametrize("version", ["HTTP2", "GRPC"])
def test_http2_and_grpc_need_https(make, refused, listener, version):
    with refused("Validation", "HTTPS listener"):
        make.rule(listener, 1, make.forward(make.group(protocolVersion=version)))


def test_the_group_quota_counts_what_a_change_would_leave(
    lattice, make, refused, simulator, listener
):
    simulator.configure(quotas={"target_groups_per_service": 1})
    old, new = make.forward(make.group("old")), make.forward(make.group("new"))
    rule = make.rule(listener, 1, old)
    with refused("ServiceQuotaExceeded"):
        make.rule(listener, 2, new)
    lattice.update_rule(**listener, **rule, action=new)
    assert [bool(g["serviceArns"]) for g in lattice.list_target_groups()["items"]] == [False, True]


def test_a_request_resolves_to_the_lowest_matching_priority(make, simulator, listener):
    header = {"name": "X-Canary", "match": {"exact": "Yes"}}
    make.rule(listener, 3, name="prefix", pathMatch={"match": {"prefix": "/items"}})
    make.rule(listener, 2, name="post", method="POST", pathMatch={"match": {"exact": "/items"}})
    make.rule(listener, 1, name="canary", headerMatches=[header])

    def reached(**request):
        return simulator.resolve("cart", **request)["rule"]["name"]

    assert reached(path="/items", method="POST", headers={"x-canary": "yes"}) == "canary"
    assert reached(path="/items?page=2", method="POST", headers={"x-canary": "no"}) == "post"
    assert reached(path="/items/1", method="POST") == "prefix"
    assert reached(path="/items") == "prefix"
    assert reached(path="/Items") == "default"
    assert simulator.resolve("cart")["status"] == 404
    assert simulator.resolve("cart", port=443)["rule"] is None
    assert simulator.resolve("absent")["service"] is None


def test_a_resolution_gives_weights_and_targets_by_any_domain(lattice, make, simulator):
    service = make.service(customDomainName="cart.example.org")
    blue, green = make.group("blue"), make.group("green")
    make.listener(service, make.forward(blue | {"weight": 9}, green | {"weight": 1}))
    lattice.register_targets(**blue, targets=[{"id": "10.0.0.1", "port": 8080}])
    found = simulator.resolve("Cart.example.org")
    assert [(g["name"], g["weight"], g["targets"]) for g in found["targetGroups"]] == [
        ("blue", 9, [{"id": "10.0.0.1", "port": 8080, "status": "HEALTHY"}]),
        ("green", 1, []),
    ]
    assert simulator.resolve(lattice.get_service(**service)["dnsEntry"]["domainName"]) == found


def test_a_service_is_guarded_only_if_every_way_in_is(lattice, make, simulator):
    service = make.service()
    make.listener(service)

    def exposure():
        found = simulator.resolve("cart")
        return found["reachable"], found["guarded"]

    assert exposure() == (False, False)
    make.association(make.network("closed", authType="AWS_IAM"), service)
    assert exposure() == (True, True)
    make.association(make.network("open"), service)
    lattice.put_auth_policy(resourceIdentifier=service["serviceIdentifier"], policy="{}")
    assert exposure() == (True, False)
    lattice.update_service(**service, authType="AWS_IAM")
    assert exposure() == (True, True)
    assert simulator.resolve("cart")["authPolicy"] == "{}"
