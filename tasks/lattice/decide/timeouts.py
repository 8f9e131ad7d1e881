"""Turn a route's `timeouts` into the two that Lattice has, which hold for a whole service."""

import re

from tasks.lattice.decide.bounds import bounds_of
from tasks.lattice.model import annotations
from tasks.lattice.model.desired import unsupported
from tasks.lattice.model.gateway import Route

_MILLISECONDS = {"h": 3_600_000, "ms": 1, "m": 60_000, "s": 1000}
_PART = re.compile(rf"([0-9]{{1,5}})({'|'.join(_MILLISECONDS)})")


def max_request_seconds(route: Route) -> int | None:
    """The timeout of the rules that set one. Lattice never retries, so the shorter field counts."""
    found = {
        min(_seconds(text, f"rules[{index}].timeouts.{key}") for key, text in rule.timeouts.items())
        for index, rule in enumerate(route.spec.rules)
        if rule.timeouts
    }
    if len(found) > 1:
        raise unsupported(
            "The rules set different timeouts, and Lattice has one for a whole service. "
            "Make them equal, or split the route."
        )
    return next(iter(found), None)


def idle_seconds(route: Route) -> int | None:
    """Unless it is annotated, this follows the request timeout, which a silent backend may use."""
    least, most = bounds_of("IdleTimeoutSeconds")
    asked = annotations.whole_number(
        route.metadata.annotations, annotations.IDLE_TIMEOUT, least, most
    )
    request = max_request_seconds(route)
    return asked or (request and min(request, most))


def _seconds(duration: object, where: str) -> int:
    text, (least, most) = str(duration), bounds_of("MaxRequestDurationSeconds")
    total = sum(int(count) * _MILLISECONDS[unit] for count, unit in _PART.findall(text))
    seconds, rest = divmod(total or most * 1000, 1000)  # Zero asks for the longest there is.
    if not text or _PART.sub("", text) or rest or not least <= seconds <= most:
        raise unsupported(
            f"{where} is {text[:50]!r}, and Lattice takes whole seconds from {least}s to {most}s. "
            "Use such a timeout, or remove it."
        )
    return seconds
