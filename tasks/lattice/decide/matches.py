"""Spell a route's matches as Lattice does, and work out which requests they share.

A Lattice prefix is taken to be plain text: `/api` also selects `/apiary`.
"""

from collections.abc import Sequence
from dataclasses import replace

from tasks.lattice.decide.bounds import check_count, check_text
from tasks.lattice.model.desired import Match, unsupported
from tasks.lattice.model.gateway import GrpcMethod, HeaderMatch, RouteMatch, RouteRule


def rule_matches(kind: str, rule: RouteRule, where: str) -> list[Match]:
    """One for each of the rule's matches, as written. Raises Refusal if Lattice has none such."""
    convert = _grpc_match if kind == "GRPCRoute" else _http_match
    matches = [convert(match, where) for match in rule.matches or [RouteMatch()]]
    for match in matches:
        shape = "PathMatchExact" if match.exact else "PathMatchPrefix"
        check_text(shape, match.path, f"The path of {where}")
        check_text("HttpMethod", match.method or "", f"The method of {where}")
    return matches


def by_path_element(match: Match, where: str) -> list[Match]:
    """Make a prefix end at a slash: `/api` and `/api/` both mean `/api` and all under `/api/`."""
    stem = match.path.rstrip("/")
    if match.exact or not stem:
        return [match]
    check_text("PathMatchPrefix", f"{stem}/", f"With its closing slash, the path of {where}")
    return [replace(match, path=stem, exact=True), replace(match, path=f"{stem}/")]


def covers(wide: Match, narrow: Match) -> bool:
    """Whether `wide` selects every request that `narrow` does."""
    return (
        _covers_path(wide, narrow)
        and wide.method in (None, narrow.method)
        and _required_headers(wide).items() <= _required_headers(narrow).items()
    )


def intersection(one: Match, other: Match) -> Match | None:
    """The match for the requests that both select, or None if there are none."""
    if not (_covers_path(one, other) or _covers_path(other, one)):
        return None
    narrower = other if _covers_path(one, other) else one
    headers = tuple((_required_headers(one) | _required_headers(other)).items())
    both = replace(narrower, method=one.method or other.method, headers=headers)
    return both if covers(one, both) and covers(other, both) else None


def describe(match: Match) -> str:
    """Header values are left out, because they may be keys."""
    headers = [f"with {name}" for name, _ in match.headers]
    how = "exact" if match.exact else "prefix"
    return " ".join(filter(None, [match.method, how, match.path, *headers]))


def _covers_path(wide: Match, narrow: Match) -> bool:
    if wide.exact:
        return narrow.exact and narrow.path == wide.path
    return narrow.path.startswith(wide.path)


def _required_headers(match: Match) -> dict[str, str]:
    return {
        name.lower(): value if match.case_sensitive_headers else value.lower()
        for name, value in match.headers
    }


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
    check_count("HeaderMatchList", found, f"A match of {where}", "headers")
    for name, value in found.values():
        check_text("HeaderMatchName", name, f"A header name in {where}")
        check_text("HeaderMatchExact", value, f"The value of header {name} in {where}")
    return tuple(found.values())
