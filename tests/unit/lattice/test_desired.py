"""What a route should become in Lattice, worked out from plain objects."""

from dataclasses import replace

import pytest

from tasks.lattice.decide.backends import resolve_backends
from tasks.lattice.decide.parents import our_parents
from tasks.lattice.decide.service import desired_service
from tasks.lattice.model.desired import Match, Port, Refusal
from tasks.lattice.model.gateway import Route
from tasks.lattice.read.cluster import ClusterReader
from tasks.lattice.read.routes import read_backends, read_parents
from tasks.lattice.settings import LatticeSettings
from tests.integration.lattice import manifests as m

SETTINGS = LatticeSettings(region="us-west-2", cluster_name="a", cluster_vpc_id="vpc-01234567")


class Objects:
    """Later objects replace earlier ones of the same name."""

    def __init__(self, objects):
        self.found = {}
        for item in objects:
            namespace = "" if item["kind"] in ("GatewayClass", "Namespace") else "shop"
            meta = {"namespace": namespace} | item["metadata"]
            self.found[item["kind"], meta["namespace"], meta["name"]] = item | {"metadata": meta}

    def get(self, api_version, kind, namespace, name):
        return self.found.get((kind, namespace, name))

    def is_uninstalled(self, api_version, kind):
        return False

    def list(self, api_version, kind, namespace, labels):
        return [
            item
            for key, item in self.found.items()
            if key[:2] == (kind, namespace) and labels.partition("=")[2] in ("", key[2])
        ]


def world(route, *objects):
    usual = [m.gateway_class(), m.gateway(listeners=[m.HTTP, m.HTTPS, m.TLS])]
    usual += [m.service("a"), m.service("b"), m.endpoints("a", ["10.0.0.1"])]
    route["metadata"].setdefault("namespace", "shop")
    return Route.model_validate(route), ClusterReader(Objects([*usual, *objects]))


def parents_of(route, cluster):
    return our_parents(route, read_parents(route, cluster))


def backends_of(route, cluster):
    return resolve_backends(route, read_backends(route, cluster))


def desired(route, *objects, **settings):
    route, cluster = world(route, *objects)
    parents = [parent for parent in parents_of(route, cluster) if parent.accepted.status]
    chosen = SETTINGS.model_copy(update=settings)
    return desired_service(route, parents, backends_of(route, cluster), chosen)


def weights(rule):
    return {group.service: weight for group, weight in rule.backends}


def test_each_match_becomes_a_rule_in_list_order():
    rules = m.rule("a", matches=[m.prefix("/"), m.prefix("/x")]), m.rule("b", path="/x/y")
    found = desired(m.route("r", *rules), route_matching="list-order").rules
    assert [(rule.priority, rule.match.path, *weights(rule)) for rule in found] == [
        (1, "/", "a"),
        (2, "/x", "a"),
        (3, "/x/y", "b"),
    ]


def header(name, value="1"):
    return {"headers": [{"name": name, "value": value}]}


def test_the_first_of_two_equal_matches_wins():
    rules = m.rule("a", matches=[header("X-A")]), m.rule("b", matches=[header("x-a")])
    assert [weights(rule) for rule in desired(m.route("r", *rules)).rules] == [{"a": 1}]


@pytest.mark.parametrize(
    ("annotated", "expected"),
    [
        ({0: 50, 1: 10}, {"/0": 50, "/1": 10, "/2": 11}),
        ({2: 1}, {"/0": 2, "/1": 3, "/2": 1}),
        ({0: 5, 1: 5}, {"/0": 5, "/1": 6, "/2": 7}),
    ],
)
def test_unannotated_rules_count_up_from_the_last_annotated_one(annotated, expected):
    annotations = {f"rule-{index}-priority": str(value) for index, value in annotated.items()}
    route = m.route("r", *(m.rule("a", path=f"/{i}") for i in range(3)), annotations=annotations)
    assert {rule.match.path: rule.priority for rule in desired(route).rules} == expected


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ({"method": {"service": "s", "method": "M"}}, Match("/s/M", True, "POST")),
        ({"method": {"service": "s"}}, Match("/s/", False, "POST")),
        ({}, Match("/", False, "POST")),
        ({"headers": [{"name": "h", "value": "v"}]}, Match("/", False, "POST", (("h", "v"),))),
    ],
)
def test_grpc_calls_match_as_posts(match, expected):
    service = desired(m.route("r", m.rule("a", matches=[match]), kind="GRPCRoute"))
    assert service.rules[0].match == replace(expected, case_sensitive_headers=True)
    assert service.ports == (Port(443, "HTTPS"),)
    assert service.backends[0].protocol_version == "GRPC"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((90, 10), (90, 10)),
        ((0, 5), (0, 5)),
        ((3000, 1000), (3, 1)),
        ((1_000_000, 1), (999, 1)),
        ((1_000_000, 0), (1, 0)),
    ],
)
def test_weights_fit_lattices_range_and_keep_their_ratio(given, expected):
    refs = [m.backend(name, weight=weight) for name, weight in zip("ab", given, strict=True)]
    assert tuple(weights(desired(m.route("r", m.rule(*refs))).rules[0]).values()) == expected


def test_a_backend_named_twice_gets_both_weights():
    assert weights(desired(m.route("r", m.rule("a", "b", "a"))).rules[0]) == {"a": 2, "b": 1}


SIX_HEADERS = [{"name": f"h{i}", "value": "v"} for i in range(6)]


@pytest.mark.parametrize(
    ("route", "said"),
    [
        (m.route("r", m.rule("a", filters=[{"type": "URLRewrite"}])), "filters"),
        (m.route("r", m.rule(m.backend("a", filters=[{"type": "URLRewrite"}]))), "filters"),
        (m.route("r", m.rule("a", timeouts={"request": "1s"})), "timeouts"),
        (m.route("r", m.rule("a", matches=[{"queryParams": [{"name": "q"}]}])), "queryParams"),
        (m.route("r", m.rule("a", matches=[{"path": {"type": "RegularExpression"}}])), "Exact"),
        (m.route("r", m.rule("a", matches=[{"headers": SIX_HEADERS}])), "6 headers"),
        (m.route("r", m.rule("a", path="/" + "x" * 200)), "200 characters"),
        (
            m.route("r", m.rule("a", matches=[{"method": {"method": "M"}}]), kind="GRPCRoute"),
            "no s",
        ),
        (m.route("r", m.rule("a"), kind="TLSRoute"), "hostname"),
        (m.route("r", m.rule("gone"), kind="TLSRoute", hostnames=["a.test"]), "valid backend"),
        (m.route("r", m.rule("a"), annotations={"rule-0-priority": "²"}), "rule-0-priority"),
        (m.route("r", m.rule("a"), annotations={"rule-0-priority": "0"}), "from 1 to 2000"),
        (m.route("r.x", m.rule("a")), "service-name-override"),
        (m.route("svc-r", m.rule("a")), "service-name-override"),
        (m.route("r", m.rule("a", path="/a;b")), "path of rules"),
        (m.route("r", m.rule("a", matches=[{"method": "M" * 17}])), "16 characters"),
        (m.route("r", m.rule("a", matches=[header("h" * 101, "v")])), "100 characters"),
        (m.route("r", m.rule("a", matches=[header("h", "v" * 201)])), "200 characters"),
        (m.route("r", m.rule("a", matches=[header("h", "")])), "at least 1"),
        (m.route("r", m.rule("a"), hostnames=["db"]), "hostname is 'db'"),
        (m.route("r", *(m.rule("a", path=f"/{i}") for i in range(6))), "RULES_PER_LISTENER"),
    ],
)
def test_what_lattice_cannot_express_is_refused_with_a_remedy(route, said):
    with pytest.raises(Refusal, match=said):
        desired(route)


@pytest.mark.parametrize(
    ("found", "said"),
    [
        (m.group_policy("p", "a", healthCheck={"path": "healthz"}), "healthCheck.path"),
        (m.group_policy("p", "a", healthCheck={"statusMatch": "2xx"}), "healthCheck.statusMatch"),
        (m.gateway(listeners=[m.HTTP | {"port": 70000}]), "1 to 65535"),
        (
            m.gateway(listeners=[m.HTTPS | {"tls": {"options": {m.P + "certificate-arn": "c"}}}]),
            "certificate-arn",
        ),
    ],
)
def test_what_lattice_would_refuse_of_a_policy_or_gateway_refuses_the_route(found, said):
    with pytest.raises(Refusal, match=said):
        desired(m.route("r", m.rule("a")), found)


def test_a_health_check_that_is_off_is_not_judged():
    policy = m.group_policy("p", "a", healthCheck={"enabled": False, "path": "healthz"})
    assert not desired(m.route("r", m.rule("a")), policy).backends[0].health_check["enabled"]


def test_a_rule_takes_ten_backends_whatever_the_services_quota():
    services = [m.service(f"s{n}") for n in range(11)]
    route = m.route("r", m.rule(*(f"s{n}" for n in range(11))))
    with pytest.raises(Refusal, match="11 backends"):
        desired(route, *services, lattice_target_groups_per_service=20)


@pytest.mark.parametrize(
    ("ref", "reason"),
    [
        (m.backend("gone"), "BackendNotFound"),
        (m.backend("b", port=81), "BackendNotFound"),
        (m.backend("b", kind="Bucket"), "InvalidKind"),
        (m.backend("c", namespace="other"), "RefNotPermitted"),
        (m.imported("gone"), "BackendNotFound"),
        (m.imported("bad"), "InvalidExternalTargetGroup"),
        (m.imported("both"), "ConflictingServiceImportAnnotations"),
    ],
)
def test_a_backend_that_does_not_resolve_says_why_and_gives_its_share_to_no_other(ref, reason):
    backends = backends_of(
        *world(
            m.route("r", m.rule("a", ref)),
            m.service("c", namespace="other"),
            m.grant("shop", "other", name="not-c"),
            m.service_import("bad", annotations={"target-group-arn": "tg"}),
            m.service_import("both", annotations={"target-group-arn": "tg", "aws-vpc": "vpc"}),
        )
    )
    assert [group.service for group in backends.groups] == ["a", "no.backend"]
    assert [problem.reason for problem in backends.problems] == [reason]


def test_a_single_unnamed_port_answers_to_any_number():
    objects = m.service("a", {"": 80}), m.endpoints("a", ["10.0.0.1"], {"": 8080})
    [group] = desired(m.route("r", m.rule("a", m.backend("a", 8080))), *objects).backends
    assert group.targets == {("10.0.0.1", 8080)}


def allowing(**namespaces):
    return m.HTTP | {"allowedRoutes": {"namespaces": namespaces}}


@pytest.mark.parametrize(
    ("listener", "ref", "reason"),
    [
        (m.HTTP, {}, "NotAllowedByListeners"),
        (allowing(**{"from": "All"}), {}, "Accepted"),
        (allowing(**{"from": "All"}), {"sectionName": "other"}, "NoMatchingParent"),
        (allowing(**{"from": "All"}), {"port": 81}, "NoMatchingParent"),
        (allowing(**{"from": "All"}) | {"hostname": "*.test"}, {}, "Accepted"),
        (allowing(**{"from": "All"}) | {"hostname": "b.test"}, {}, "NoMatchingListenerHostname"),
        (allowing(**{"from": "Selector"}, selector={"matchLabels": {"t": "1"}}), {}, "Accepted"),
        (
            allowing(
                **{"from": "Selector"},
                selector={"matchExpressions": [{"key": "t", "operator": "DoesNotExist"}]},
            ),
            {},
            "NotAllowedByListeners",
        ),
    ],
)
def test_each_parent_is_judged_by_its_own_listeners(listener, ref, reason):
    parents = ["mesh", {"name": "far", "namespace": "infra", **ref}, "missing"]
    route, cluster = world(
        m.route("r", m.rule("a"), parents=parents, hostnames=["a.test"]),
        m.gateway(),
        m.gateway("far", [listener], namespace="infra"),
        {"kind": "Namespace", "metadata": {"name": "shop", "labels": {"t": "1"}}},
    )
    assert [parent.accepted.reason for parent in parents_of(route, cluster)] == [
        "Accepted",
        reason,
    ]


@pytest.mark.parametrize(
    ("on_gateway", "on_route", "networks"),
    [
        ({}, {}, 1),
        ({"standalone": "TRUE"}, {}, 0),
        ({"standalone": "true"}, {"standalone": "false"}, 1),
    ],
)
def test_the_routes_standalone_annotation_beats_the_gateways(on_gateway, on_route, networks):
    route = m.route("r", m.rule("a"), annotations=on_route)
    assert len(desired(route, m.gateway(annotations=on_gateway)).networks) == networks
