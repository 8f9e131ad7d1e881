"""By default, a request goes where the specification sends it."""

import itertools
import random

import pytest

from tests.integration.lattice import manifests as m
from tests.integration.lattice.specification import Request, chosen_rule

SERVICES = {"10.0.0.1:8080": "a", "10.0.0.2:8080": "b", "10.0.0.3:8080": "c"}


@pytest.fixture
def mesh(shop):
    shop.apply(m.gateway(listeners=[m.HTTPS]), m.service("c"), m.endpoints("c", ["10.0.0.3"]))
    return shop


def answer(shop, path, method="GET", headers=None):
    """The Service that route r sends the request to, or else the status."""
    found = shop.reaches("r", path=path, method=method, headers=headers or {})
    return found if isinstance(found, int) else SERVICES[found.pop()]


def exact(path):
    return {"path": {"type": "Exact", "value": path}}


def having(**headers):
    return {"headers": [{"name": name, "value": value} for name, value in headers.items()]}


def call(**names):
    return {"method": names}


def route(*rules, kind="HTTPRoute"):
    """Each rule is a Service and its matches."""
    return m.route("r", *(m.rule(to, matches=matches) for to, *matches in rules), kind=kind)


CASES = {
    "the longest prefix wins, and ends at a slash": (
        route(("a", m.prefix("/")), ("b", m.prefix("/api")), ("c", m.prefix("/api/v1/"))),
        [
            ("/", "a"),
            ("/api", "b"),
            ("/api/", "b"),
            ("/api?page=2", "b"),
            ("/apiary", "a"),
            ("/API", "a"),
            ("/shop/api", "a"),
            ("/api/v1", "c"),
            ("/api/v1/items", "c"),
            ("/api/v10", "b"),
        ],
    ),
    "an exact path beats any prefix": (
        route(("a", m.prefix("/cart") | having(tier="gold")), ("b", exact("/cart"))),
        [
            ("/cart", "GET", {"tier": "gold"}, "b"),
            ("/cart/", "GET", {"tier": "gold"}, "a"),
            ("/cart/", 404),
            ("/carts", "GET", {"tier": "gold"}, 404),
        ],
    ),
    "a path beats a method, and a method beats headers": (
        route(("a", having(tier="gold", zone="x")), ("b", {"method": "PUT"}), ("c", exact("/p"))),
        [
            ("/", "GET", {"tier": "gold", "zone": "x"}, "a"),
            ("/", "PUT", {"tier": "gold", "zone": "x"}, "b"),
            ("/p", "PUT", {"tier": "gold", "zone": "x"}, "c"),
            ("/", "HEAD", {"tier": "gold"}, 404),
        ],
    ),
    "more headers win, then list order, and only their names ignore case": (
        route(("a", having(tier="gold")), ("b", having(zone="x")), ("c", having(Zone="x", v="2"))),
        [
            ("/", "GET", {"TIER": "gold"}, "a"),
            ("/", "GET", {"tier": "Gold"}, 404),
            ("/", "GET", {"zone": "x", "tier": "gold"}, "a"),
            ("/", "GET", {"zone": "x", "tier": "gold", "v": "2"}, "c"),
        ],
    ),
    "each match of a rule is ranked by itself": (
        route(("a", m.prefix("/"), m.prefix("/x/y")), ("b", m.prefix("/x"))),
        [("/z", "a"), ("/x/z", "b"), ("/x/y", "a")],
    ),
    "a gRPC method beats its service, which beats headers": (
        route(
            ("a", having(tier="gold")),
            ("b", call(service="shop.Cart")),
            ("c", call(service="shop.Cart", method="Add")),
            kind="GRPCRoute",
        ),
        [
            ("/shop.Cart/Add", "POST", {"tier": "gold"}, "c"),
            ("/shop.Cart/AddAll", "POST", {"tier": "gold"}, "b"),
            ("/shop.Carts/Add", "POST", {"tier": "gold"}, "a"),
            ("/shop.Carts/Add", "POST", {}, 404),
        ],
    ),
}


def test_requests_go_where_the_specification_says(mesh):
    for claim, (found, requests) in CASES.items():
        mesh.deploy(found)
        assert [(*sent, answer(mesh, *sent)) for *sent, _ in requests] == requests, claim
        mesh.delete(found["kind"], "r")
        mesh.reconcile("r", found["kind"])


PATHS = {
    "HTTPRoute": ["/", "/a", "/a/", "/ab", "/a/b", "/a/b/c", "/a/bc", "/A"],
    "GRPCRoute": ["/s/M", "/s/MN", "/st/M", "/u/M"],
}
METHODS = {"HTTPRoute": ["GET", "POST"], "GRPCRoute": ["POST"]}
HEADERS = [{}, {"x": "v"}, {"x": "V"}, {"y": "v"}, {"x": "v", "y": "v"}]


def random_route(chance, kind):
    def match():
        pick = chance.choice
        headers = pick([{}, {}, having(X="v"), having(x="V"), having(y="v"), having(x="v", y="v")])
        if kind == "GRPCRoute":
            named = {"service": pick(["s", "st"])} | pick([{}, {"method": "M"}])
            return headers | pick([{}, call(**named), call(**named)])
        path = pick([exact, m.prefix, m.prefix])(pick(["/", "/a", "/a/", "/ab", "/a/b"]))
        return headers | path | pick([{}, {}, {"method": "GET"}])

    # Five matches always fit the quota of ten rules.
    sizes = chance.choice([[1, 1, 1, 1, 1], [2, 1, 2], [0, 1, 3], [1, 2]])
    rules = [(chance.choice("abc"), *(match() for _ in range(size))) for size in sizes]
    return route(*rules, kind=kind)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "routes"), [("HTTPRoute", 30), ("GRPCRoute", 12)])
def test_random_rules_answer_as_a_matcher_written_from_the_specification(mesh, kind, routes):
    for seed in range(routes):
        found = random_route(random.Random(seed), kind)
        mesh.deploy(found)
        for sent in itertools.product(PATHS[kind], METHODS[kind], HEADERS):
            rule = chosen_rule(found, Request(*sent))
            expected = rule["backendRefs"][0]["name"] if rule else 404
            assert answer(mesh, *sent) == expected, (f"seed {seed}", sent, found["spec"]["rules"])


@pytest.mark.parametrize(
    "rules",
    [
        [("a", m.prefix("/")), ("b", m.prefix("/p")), ("c", having(x="v") | m.prefix("/q"))],
        # The old and the new rules do not fit on the listener together.
        [(to, m.prefix(f"/{path}")) for to, path in zip("abcab", "pqrst", strict=True)],
    ],
)
def test_while_the_mode_changes_each_request_goes_where_one_of_the_modes_says(mesh, rules):
    paths = [f"/{path}{rest}" for path in "pqt" for rest in ("", "/1", "1")]
    requests = list(itertools.product(paths, ["GET"], [{"x": "v"}, {"x": "V"}]))

    def answers():
        return [answer(mesh, *sent) for sent in requests]

    mesh.deploy(route(*rules))
    for mode in ("list-order", "gateway-api"):
        mesh.configure(ROUTE_MATCHING=mode)
        seen = [answers()]
        with mesh.after_each_write(lambda seen=seen: seen.append(answers())):
            mesh.reconcile("r")
        assert seen[0] != seen[-1]
        for sent, (old, *between, new) in zip(requests, zip(*seen, strict=True), strict=True):
            assert set(between) <= {old, new}, (mode, sent)
        with mesh.calls() as calls:
            mesh.reconcile("r", verify=True)
        assert calls.writes == []


def test_an_edit_of_a_full_listener_sends_no_request_astray(shop):
    def rules(*last):
        return route(*(("a", exact(f"/{n}")) for n in range(8)), *(("b", one) for one in last))

    def check():
        assert [answer(shop, path) for path in ("/0", "/x/1", "/y/1")] == ["a", "b", "b"]

    shop.configure(ROUTE_MATCHING="list-order")
    shop.deploy(rules(m.prefix("/x"), m.prefix("/y")))
    with shop.after_each_write(check):
        shop.deploy(rules(m.prefix("/y/"), m.prefix("/x/")))
    assert answer(shop, "/x") == 404


def test_a_route_over_the_quota_in_the_new_mode_is_refused_and_keeps_serving(shop):
    shop.configure(ROUTE_MATCHING="list-order")
    shop.deploy(route(*(("a", m.prefix(f"/{n}")) for n in range(6))))
    shop.configure(ROUTE_MATCHING="gateway-api")
    shop.apply(m.endpoints("a", ["10.0.0.9"]))
    with shop.calls() as calls:
        shop.reconcile("r")
    accepted = shop.condition("r", "Accepted")
    assert accepted["reason"] == "QuotaExceeded"
    assert "12 rules" in accepted["message"]
    assert "ROUTE_MATCHING" in accepted["message"]
    assert sorted(calls.writes) == ["DeregisterTargets", "RegisterTargets"]
    assert shop.reaches("r", path="/5/x") == {"10.0.0.9:8080"}


def test_a_plan_shows_what_changing_the_mode_would_do(shop):
    shop.configure(ROUTE_MATCHING="list-order")
    shop.deploy(route(("a", m.prefix("/")), ("b", m.prefix("/api"))))
    shop.deploy(m.route("plain", m.rule("a")))
    shop.deploy(m.route("big", *(m.rule("a", path=f"/{n}") for n in range(6))))
    assert shop.command("plan").exit_code == 0
    shop.configure(ROUTE_MATCHING="gateway-api")
    with shop.calls() as calls:
        printed = shop.command("plan")
    assert (printed.exit_code, calls.writes) == (2, [])
    text = " ".join(printed.stdout.split())
    assert (
        "create rule exact /api on port 80 "
        "create rule prefix /api/ on port 80 "
        "change rules on port 80, to be tried in this order: exact /api, prefix /api/, prefix / "
        "delete rule prefix /api on port 80"
    ) in text
    assert "needs 12 rules" in text
    assert "plain" not in text
