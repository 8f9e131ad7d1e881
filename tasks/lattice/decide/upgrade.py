"""Say how a route's answers would change if today's rules replaced those that it was built by.

A service that an earlier release or the AWS controller made is served by the legacy rules until
the two sets agree about its route, or a person approves the difference.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from app.api import Change, Condition, Key
from tasks.lattice.decide.removals import Attachment
from tasks.lattice.decide.traffic import Request, samples
from tasks.lattice.model.actual import Service
from tasks.lattice.model.conditions import WARNING
from tasks.lattice.model.desired import Backend, DesiredService, Group, Json, Port, Refusal, Shares

REVISION = "3"
"""The value of the tag that marks what was made by today's rules. Those before had no tag."""
_BATCH = "Routes that the Gateway API's rules would answer differently"


@dataclass
class Reading:
    """What one set of rules makes of a route.

    `wanted` is None if the route is refused, or no Gateway accepts it. Its service may stay in
    `networks`, and keep `ports`, or all its ports if that is None.
    """

    attachment: Attachment
    is_legacy: bool
    networks: Sequence[str]
    ports: Sequence[Port] | None
    wanted: DesiredService | None = None
    refusal: Refusal | None = None
    error: Exception | None = None
    """A read that failed. `wanted` is then None, and what is revoked still holds."""
    imports: Mapping[Backend, Json] = field(default_factory=dict)
    unresolved: list[Condition] = field(default_factory=list)
    warnings: list[Condition] = field(default_factory=list)
    revoked_services: frozenset[tuple[str, str]] = frozenset()


def without_gains(old: Reading, new: Reading, service: Service) -> Reading:
    """Let the legacy rules keep a network or a port, but gain none that today's rules refuse."""
    is_sound = not new.refusal or new.refusal.reason == "QuotaExceeded"
    asked = old.wanted.networks if old.wanted else ()
    barred = {n for n in service.unjoined(asked) if not (is_sound and n in new.networks)}
    allowed = {*(each.port for each in service.listeners), *((is_sound and new.ports) or ())}
    if not old.wanted or (not barred and allowed >= set(old.wanted.ports)):
        return old
    ports = tuple(port for port in old.wanted.ports if port in allowed)
    networks = tuple(name for name in old.wanted.networks if name not in barred)
    withheld = [f"network {name}" for name in old.wanted.networks if name in barred]
    withheld += [f"the {port}" for port in old.wanted.ports if port not in allowed]
    message = f"The service does not gain {' or '.join(withheld)}, as a new route would not."
    return replace(
        old,
        wanted=replace(old.wanted, networks=networks, ports=ports),
        networks=[name for name in old.networks if name not in barred],
        ports=ports,
        warnings=[*old.warnings, Condition(WARNING, False, "LegacyRules", message)],
    )


def differences(old: Reading, new: Reading, service: Json) -> list[str]:
    """List what clients would notice."""
    found = [f"It leaves network {name}" for name in old.networks if name not in new.networks]
    if old.ports is not None and new.ports is not None:
        found += [f"Its {port} closes" for port in old.ports if port not in new.ports]
    revoked = sorted(new.revoked_services - old.revoked_services)
    found += [f"Service {namespace}/{name} gets no requests" for namespace, name in revoked]
    if new.wanted and not old.wanted:
        found.append("Its spec, which is refused now, is applied")
    if old.wanted and new.wanted:
        found += _changes(old.wanted, new.wanted, service)
    return found


def _changes(old: DesiredService, new: DesiredService, service: Json) -> Iterator[str]:
    yield from (f"It joins network {name}" for name in new.networks if name not in old.networks)
    yield from (f"It gains the {port}" for port in new.ports if port not in old.ports)
    if service["customDomainName"] in new.refused_hostnames:
        yield f"Hostname {service['customDomainName']} loses its DNS record"
    elif old.custom_domain == new.custom_domain and old.certificate_arn != new.certificate_arn:
        yield f"Its certificate becomes {new.certificate_arn}"
    if (before := _answer(old.passthrough)) != (after := _answer(new.passthrough)):
        yield f"Connections get {after}, not {before}"
    if _layout(old) != _layout(new):
        for request in samples(*([rule.match for rule in each.rules] for each in (old, new))):
            if (before := _answer_to(request, old)) != (after := _answer_to(request, new)):
                yield f"{_describe(request)} gets {after}, not {before}"


def is_same(old: Reading, new: Reading) -> bool:
    """Whether two readings with no `differences` also ask for the same resources."""
    if not (old.wanted and new.wanted):
        return False
    same_domain = old.wanted.custom_domain == new.wanted.custom_domain
    return same_domain and _layout(old.wanted) == _layout(new.wanted)


def question(route: Key, found: Sequence[str]) -> Change:
    lines = list(dict.fromkeys(found))
    more = f" (and {len(lines) - 1} more)" if len(lines) > 1 else ""
    summary = f"Serve {route.label} as the Gateway API specifies: {lines[0]}{more}"
    return Change(summary, "\n".join(lines), _BATCH)


def _layout(service: DesiredService) -> object:
    rules = [(rule.priority, rule.match.key, dict(rule.backends)) for rule in service.rules]
    return rules, dict(service.passthrough)


def _describe(request: Request) -> str:
    """Header values are left out, because they may be keys."""
    headers = [f"with some {name} header" for name, _ in request.headers]
    return " ".join([request.method or "A request for", request.path, *headers])


def _answer_to(request: Request, service: DesiredService) -> str:
    index = request.first_of([rule.match for rule in service.rules])
    return "404" if index is None else _answer(service.rules[index].backends)


def _answer(shares: Shares) -> str:
    # Lattice divides requests evenly among groups that all have a weight of 0.
    live = [(b, weight) for b, weight in shares if weight] or [(b, 1) for b, _ in shares]
    if len(live) <= 1:
        return _backend(live[0][0]) if live else "500"
    total = sum(weight for _, weight in live)
    return " and ".join(sorted(f"{_backend(b)} ({Fraction(w, total)})" for b, w in live))


def _backend(backend: Backend) -> str:
    if not isinstance(backend, Group):
        name, port = f"ServiceImport {backend.namespace}/{backend.name}", backend.port
    elif backend.is_stand_in:
        return "an error"
    else:
        name, port = f"Service {backend.namespace}/{backend.service}", backend.service_port
    return f"{name}:{port}" if port else name
