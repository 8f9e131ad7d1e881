"""Turn a route's rules into Lattice rules.

Rules keep their list order. The Gateway API would sort them by specificity, but the old
controller does not, and sorting them now would move live traffic.
"""

import math
from collections.abc import Mapping, Sequence

from tasks.lattice.desired.shapes import Backend, Match, Rule, Shares, unsupported
from tasks.lattice.models.gateway import GrpcMethod, HeaderMatch, Route, RouteMatch, RouteRule
from tasks.lattice.names import PREFIX

MAX_PRIORITY = 2000
_MAX_WEIGHT = 999
_MAX_HEADERS = 5
_MAX_PATH = 200


def lattice_rules(route: Route, backends: Sequence[Shares]) -> tuple[Rule, ...]:
    """Give one rule per match. `backends` holds the shares of each of the route's rules."""
    starts = first_priorities(len(route.spec.rules), route.metadata.annotations)
    rules: dict[object, Rule] = {}
    priority = 0
    for index in sorted(range(len(starts)), key=starts.__getitem__):
        for match in _matches(route.kind, route.spec.rules[index], f"rules[{index}]"):
            priority = max(priority + 1, starts[index])
            # A repeated match could never be reached, so it gets no rule.
            rules.setdefault(match.key, Rule(priority, match, backends[index]))
    if priority > MAX_PRIORITY:
        raise unsupported(
            f"The rules need priority {priority}, and Lattice stops at {MAX_PRIORITY}. "
            "Lower the rule priority annotations."
        )
    return tuple(rules.values())


def first_priorities(count: int, annotations: Mapping[str, str]) -> list[int]:
    """Rules without a priority annotation count up from the last rule that has one."""
    chosen = {}
    for index in range(count):
        key = f"{PREFIX}rule-{index}-priority"
        if (text := annotations.get(key)) is not None:
            chosen[index] = _priority(key, text.strip())
    following = next(reversed(chosen.values()), 0)
    for index in range(count):
        if index not in chosen:
            following += 1
            chosen[index] = following
    return [chosen[index] for index in range(count)]


def _priority(key: str, text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) < 10 and 1 <= int(text) <= MAX_PRIORITY:
        return int(text)
    raise unsupported(
        f"Annotation {key} is {text[:50]!r}. Use a whole number from 1 to {MAX_PRIORITY}."
    )


def shares(weighted: Sequence[tuple[Backend, int]]) -> Shares:
    """Add up the weights of repeated backends, and scale them into Lattice's range."""
    totals: dict[Backend, int] = {}
    for backend, weight in weighted:
        totals[backend] = totals.get(backend, 0) + weight
    largest = max(totals.values(), default=0)
    if largest <= _MAX_WEIGHT:
        return tuple(totals.items())
    divisor = max(math.gcd(*totals.values()), 1)
    scale = 1 / divisor if largest // divisor <= _MAX_WEIGHT else _MAX_WEIGHT / largest
    return tuple((backend, w and max(1, round(w * scale))) for backend, w in totals.items())


def refuse_extras(rule: RouteRule, where: str) -> None:
    """Ignoring a filter would serve something other than what the route says."""
    extras = {
        "filters": rule.filters or any(ref.filters for ref in rule.backend_refs),
        "timeouts": rule.timeouts,
        "retry": rule.retry is not None,
        "sessionPersistence": rule.session_persistence is not None,
    }
    for name, used in extras.items():
        if used:
            raise unsupported(f"{where} sets {name}, which Lattice does not have. Remove it.")


def _matches(kind: str, rule: RouteRule, where: str) -> list[Match]:
    refuse_extras(rule, where)
    convert = _grpc_match if kind == "GRPCRoute" else _http_match
    matches = [convert(match, where) for match in rule.matches or [RouteMatch()]]
    for match in matches:
        if len(match.path) > _MAX_PATH:
            raise unsupported(f"{where} has a path over {_MAX_PATH} characters. Shorten it.")
    return matches


def _http_match(match: RouteMatch, where: str) -> Match:
    if match.query_params:
        raise unsupported(
            f"{where} matches on queryParams, which Lattice cannot do. "
            "Match on the path, method or headers."
        )
    if match.path.type not in ("Exact", "PathPrefix"):
        raise unsupported(f"{where} has a {match.path.type} path. Use Exact or PathPrefix.")
    if isinstance(match.method, GrpcMethod):
        raise unsupported(f"{where} has a gRPC method. Use a GRPCRoute.")
    headers = _headers(match.headers, where)
    return Match(match.path.value, match.path.type == "Exact", match.method, headers)


def _grpc_match(match: RouteMatch, where: str) -> Match:
    call = match.method or GrpcMethod()
    if isinstance(call, str) or call.type != "Exact":
        raise unsupported(f"{where} matches the gRPC method by pattern. Use type Exact.")
    if call.method and not call.service:
        raise unsupported(f"{where} names a gRPC method but no service. Name the service too.")
    path = f"/{call.service}/{call.method or ''}" if call.service else "/"
    return Match(path, bool(call.method), "POST", _headers(match.headers, where))


def _headers(headers: Sequence[HeaderMatch], where: str) -> tuple[tuple[str, str], ...]:
    found: dict[str, tuple[str, str]] = {}
    for header in headers:
        if header.type != "Exact":
            raise unsupported(f"{where} has a {header.type} header match. Use type Exact.")
        found.setdefault(header.name.lower(), (header.name, header.value))
    if len(found) > _MAX_HEADERS:
        raise unsupported(
            f"{where} matches {len(found)} headers, and Lattice allows {_MAX_HEADERS}. Use fewer."
        )
    return tuple(found.values())
