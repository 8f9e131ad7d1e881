"""Choose a request's rule as the Gateway API's text says. It uses none of the controller's code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Request:
    path: str
    method: str
    headers: dict


def chosen_rule(route, request):
    """The rule that takes the request, or None. Of equal ranks, `max` keeps the first."""
    rank = _grpc_rank if route["kind"] == "GRPCRoute" else _http_rank
    candidates = [
        (found, rule)
        for rule in route["spec"]["rules"]
        for match in rule.get("matches") or [{}]
        if _has_headers(match, request) and (found := rank(match, request))
    ]
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _has_headers(match, request):
    sent = {name.lower(): value for name, value in request.headers.items()}
    return all(sent.get(h["name"].lower()) == h["value"] for h in match.get("headers", []))


def _http_rank(match, request):
    path = match.get("path", {"type": "PathPrefix", "value": "/"})
    is_exact = path["type"] == "Exact"
    elements = path["value"].removesuffix("/").split("/")
    if is_exact:
        fits = request.path == path["value"]
    else:
        fits = request.path.split("/")[: len(elements)] == elements
    if not fits or match.get("method", request.method) != request.method:
        return None
    return is_exact, len("/".join(elements)), "method" in match, len(match.get("headers", []))


def _grpc_rank(match, request):
    _, service, method = request.path.split("/")
    call = match.get("method", {})
    if (call.get("service", service), call.get("method", method)) != (service, method):
        return None
    return len(call.get("service", "")), len(call.get("method", "")), len(match.get("headers", []))
