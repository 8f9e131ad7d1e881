"""Each mode of matching gives the rules that it needs, and warns of those that do nothing."""

import pytest

from tasks.lattice.model.desired import Refusal
from tests.integration.lattice import manifests as m
from tests.unit.lattice.test_desired import desired

LISTED = {"route_matching": "list-order"}
SPEC = {"route_matching": "gateway-api"}
BETA = {"headers": [{"name": "x-beta", "value": "on"}]}
LOUD_BETA = {"headers": [{"name": "X-Beta", "value": "ON"}]}
EXACT = {"path": {"type": "Exact", "value": "/api"}}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([m.rule("a", path="/api/")], ["=/api", "/api/"]),
        ([m.rule("a"), m.rule("a", path="/api")], ["/"]),
        ([m.rule("a"), m.rule(m.backend("a", weight=7), matches=[BETA])], ["/"]),
        ([m.rule("a", "b"), m.rule("b", "a", path="/api")], ["/"]),
        ([m.rule("a", path="/api"), m.rule("b", matches=[EXACT])], ["=/api", "/api/"]),
        ([m.rule("a", path="/api"), m.rule("b", path="/api/")], ["=/api", "/api/"]),
        ([m.rule("a", path="/api"), m.rule("a", path="/api/v1")], ["=/api", "/api/"]),
        (
            [m.rule("a"), m.rule("b", matches=[BETA]), m.rule("a", matches=[EXACT])],
            ["=/api", "/", "/"],
        ),
        ([m.rule("gone", matches=[EXACT])], ["=/api"]),
    ],
)
def test_only_rules_that_change_an_outcome_are_made(rules, expected):
    made = desired(m.route("r", *rules)).rules
    assert [("=" if rule.match.exact else "") + rule.match.path for rule in made] == expected


def test_list_order_keeps_an_unreachable_rule_and_says_what_hides_it():
    service = desired(m.route("r", m.rule("a"), m.rule("b", path="/api")), **LISTED)
    [warning] = service.warnings
    assert [rule.match.path for rule in service.rules] == ["/", "/api"]
    assert (warning.status, warning.reason) == (False, "UnreachableRule")
    for part in ("rules[1] (prefix /api)", "rules[0] (prefix /)", "Move"):
        assert part in warning.message


@pytest.mark.parametrize(
    ("first", "second", "in_list_order", "by_specification"),
    [
        (m.prefix("/api"), m.prefix("/"), 0, 0),
        (m.prefix("/api"), m.prefix("/apiary"), 1, 0),
        (m.prefix("/api"), m.prefix("/api"), 1, 1),
        (m.prefix("/api/"), m.prefix("/api"), 0, 1),
        (EXACT, m.prefix("/api"), 0, 0),
        (BETA, m.prefix("/api"), 0, 0),
        (BETA, LOUD_BETA, 1, 0),
        ({"method": "GET"}, {"method": "PUT"}, 0, 0),
    ],
)
def test_a_warning_comes_only_when_no_request_is_left(
    first, second, in_list_order, by_specification
):
    route = m.route("r", m.rule("a", matches=[first]), m.rule("b", matches=[second]))
    counts = len(desired(route, **LISTED).warnings), len(desired(route).warnings)
    assert counts == (in_list_order, by_specification)


def test_priority_annotations_choose_list_order_unless_the_setting_forbids_it():
    rules = m.rule("a", matches=[EXACT]), m.rule("b")
    route = m.route("r", *rules, annotations={"rule-1-priority": "1"})
    assert "annotation" in desired(route).warnings[0].message
    service = desired(route, **SPEC)
    [warning] = service.warnings
    assert [rule.match.path for rule in service.rules] == ["/api", "/"]
    assert (warning.reason, "rule-1-priority" in warning.message) == ("PriorityIgnored", True)


def test_a_prefix_needs_room_for_its_slash():
    route = m.route("r", m.rule("a", path="/" + "x" * 199))
    assert len(desired(route, **LISTED).rules) == 1
    with pytest.raises(Refusal, match="200 characters"):
        desired(route, **SPEC)
