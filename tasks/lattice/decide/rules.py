"""Turn a route's rules into Lattice rules, in one of two orders.

The Gateway API's order puts the most specific match first. List order is what AWS's controller
uses, and what priority annotations ask for.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from app.api import Condition
from tasks.lattice.decide.bounds import check_count
from tasks.lattice.decide.matches import (
    by_path_element,
    covers,
    describe,
    intersection,
    rule_matches,
)
from tasks.lattice.model.annotations import PRIORITY, whole_number
from tasks.lattice.model.conditions import WARNING
from tasks.lattice.model.desired import Backend, DesiredRule, Match, Shares, unsupported
from tasks.lattice.model.gateway import Route, RouteRule
from tasks.lattice.model.names import PREFIX

MAX_PRIORITY = 2000
MAX_WEIGHT = 999


@dataclass(frozen=True)
class _Written:
    """One match of the route's rule `index`, and the Lattice matches that stand for it."""

    index: int
    match: Match
    parts: Sequence[Match]

    def __str__(self) -> str:
        return f"rules[{self.index}] ({describe(self.match)})"


def in_list_order(
    route: Route, backends: Sequence[Shares]
) -> tuple[list[DesiredRule], list[Condition]]:
    """Give one rule per match, and warnings. `backends` holds the shares of each route rule."""
    starts = first_priorities(len(route.spec.rules), route.metadata.annotations)
    written = sorted(_written(route, backends), key=lambda each: starts[each.index])
    rules: dict[object, DesiredRule] = {}
    priority = 0
    for each in written:
        priority = max(priority + 1, starts[each.index])
        # A repeated match could never be reached, so it gets no rule.
        rules.setdefault(each.match.key, DesiredRule(priority, each.match, backends[each.index]))
    if priority > MAX_PRIORITY:
        raise unsupported(
            f"The rules need priority {priority}, and Lattice stops at {MAX_PRIORITY}. "
            "Lower the rule priority annotations."
        )
    keys = priority_keys(route)
    move = "Give it a lower priority annotation" if keys else "Move it up"
    warnings = list(_unreachable(written, f"{move}: this route's rules are tried in order."))
    if stray := sorted(set(keys) - set(map(_priority_key, range(len(starts))))):
        message = f"These annotations name no rule: {', '.join(stray)}. Rules count from 0."
        warnings.append(Condition(WARNING, False, "PriorityIgnored", message))
    return list(rules.values()), warnings


def by_specificity(
    route: Route, backends: Sequence[Shares]
) -> tuple[list[DesiredRule], list[Condition]]:
    """Give the rules that route as the Gateway API specifies, and warnings."""
    written = []
    for each in _written(route, backends):
        match = replace(each.match, case_sensitive_headers=True)
        is_http = route.kind == "HTTPRoute"
        parts = by_path_element(match, f"rules[{each.index}]") if is_http else [match]
        written.append(replace(each, parts=parts))
    # The sort is stable, so list order breaks ties.
    written.sort(key=lambda each: _precedence(each.match), reverse=True)
    needed = _needed([DesiredRule(0, part, backends[w.index]) for w in written for part in w.parts])
    warnings = list(_unreachable(written, "Remove one of the two."))
    if keys := priority_keys(route):
        message = (
            "With ROUTE_MATCHING=gateway-api the most specific match wins, and these annotations "
            f"are ignored: {', '.join(keys)}. Remove them."
        )
        warnings.append(Condition(WARNING, False, "PriorityIgnored", message))
    return [replace(rule, priority=position) for position, rule in enumerate(needed, 1)], warnings


def _written(route: Route, backends: Sequence[Shares]) -> Iterator[_Written]:
    for index, rule in enumerate(route.spec.rules):
        where = f"rules[{index}]"
        refuse_extras(rule, where)
        check_count("WeightedTargetGroupList", backends[index], where, "backends")
        for match in rule_matches(route.kind, rule, where):
            yield _Written(index, match, [match])


def priority_keys(route: Route) -> list[str]:
    return sorted(filter(PRIORITY.fullmatch, route.metadata.annotations))


def _priority_key(index: int) -> str:
    return f"{PREFIX}rule-{index}-priority"


def _precedence(match: Match) -> tuple[bool, int, bool, int]:
    """The greatest wins. As paths, gRPC matches rank by service, then method, then headers."""
    return match.exact, len(match.path.rstrip("/")), bool(match.method), len(match.headers)


def _unreachable(written: Sequence[_Written], remedy: str) -> Iterator[Condition]:
    """Warn of each match whose requests all go to an earlier match of another rule."""
    for position, each in enumerate(written):
        for earlier in written[:position]:
            if all(any(covers(wide, part) for wide in earlier.parts) for part in each.parts):
                if earlier.index != each.index:
                    problem = f"{each} is never reached, because {earlier} takes its requests."
                    yield Condition(WARNING, False, "UnreachableRule", f"{problem} {remedy}")
                break


def _needed(rules: Sequence[DesiredRule]) -> list[DesiredRule]:
    """Drop each rule without which every request would still get the same answer."""
    kept: list[DesiredRule] = []
    for position in reversed(range(len(rules))):
        if _changes_an_outcome(rules[position], rules[:position], kept):
            kept.insert(0, rules[position])
    return kept


def _changes_an_outcome(
    rule: DesiredRule, before: Sequence[DesiredRule], after: Sequence[DesiredRule]
) -> bool:
    # Paths, methods and header values are endless, so several matches take all the requests of
    # another only if one of them does so alone.
    ahead, split = [each.match for each in before], _split(rule.backends)
    for later in after:
        if (shared := intersection(rule.match, later.match)) is None:
            continue
        if _split(later.backends) != split and not any(covers(match, shared) for match in ahead):
            return True
        ahead.append(later.match)
    # What no other rule takes would get the listener's 404.
    return not any(covers(match, rule.match) for match in ahead)


def _split(backends: Shares) -> dict[Backend, Fraction]:
    """Equal for shares that divide traffic alike."""
    total = sum(weight for _, weight in backends) or 1
    return {backend: Fraction(weight, total) for backend, weight in backends}


def first_priorities(count: int, annotations: Mapping[str, str]) -> list[int]:
    """Rules without a priority annotation count up from the last rule that has one."""
    chosen = {}
    for index in range(count):
        if priority := whole_number(annotations, _priority_key(index), 1, MAX_PRIORITY):
            chosen[index] = priority
    following = next(reversed(chosen.values()), 0)
    for index in range(count):
        if index not in chosen:
            following += 1
            chosen[index] = following
    return [chosen[index] for index in range(count)]


def shares(weighted: Sequence[tuple[Backend, int]]) -> Shares:
    """Add up the weights of repeated backends, and scale them into Lattice's range."""
    totals: dict[Backend, int] = {}
    for backend, weight in weighted:
        totals[backend] = totals.get(backend, 0) + weight
    largest = max(totals.values(), default=0)
    if largest <= MAX_WEIGHT:
        return tuple(totals.items())
    divisor = max(math.gcd(*totals.values()), 1)
    scale = 1 / divisor if largest // divisor <= MAX_WEIGHT else MAX_WEIGHT / largest
    return tuple((backend, w and max(1, round(w * scale))) for backend, w in totals.items())


def refuse_extras(rule: RouteRule, where: str) -> None:
    """Ignoring a filter would serve something other than what the route says."""
    extras = {
        "filters": rule.filters or any(ref.filters for ref in rule.backend_refs),
        "retry": rule.retry is not None,
        "sessionPersistence": rule.session_persistence is not None,
    }
    for name, used in extras.items():
        if used:
            raise unsupported(f"{where} sets {name}, which Lattice does not have. Remove it.")
