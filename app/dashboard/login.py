"""Put every address of Flower behind its login, but for the health check."""

import logging
import os
import secrets
from typing import Any

from flower import urls
from flower.views import BaseHandler
from flower.views.auth import LoginHandler
from flower.views.monitor import Healthcheck
from tornado.routing import URLSpec
from tornado.web import HTTPError, StaticFileHandler, authenticated

from app.core.errors import FleetError

log = logging.getLogger(__name__)

_SETTING = "FLOWER_BASIC_AUTH"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")


def choose_login() -> None:
    """Check the login in the environment, where Flower reads it, or make one."""
    given = os.environ.pop(_SETTING, "").strip()
    if given.lower() == "none" or (not given and os.environ.get("FLOWER_AUTH")):
        return
    if not given:
        given = f"admin:{secrets.token_urlsafe(18)}"
        log.warning("%s is not set. Until Flower restarts, log in as %s", _SETTING, given)
    if not all(all(login.partition(":")) for login in given.split(",")):
        raise FleetError(
            f"{_SETTING} is not allowed. Set it to user:password, with no comma in either: "
            "Flower takes a comma as the start of another login."
        )
    os.environ[_SETTING] = given


def guard_addresses() -> None:
    """Flower itself leaves its metrics, its files and its error page open."""
    for place, address in enumerate(urls.handlers):
        spec = address if isinstance(address, URLSpec) else URLSpec(*address)
        # The page that starts an OAuth login cannot itself need a login.
        if spec.handler_class not in (Healthcheck, LoginHandler):
            guarded = _guarded(spec.handler_class)
            urls.handlers[place] = URLSpec(spec.regex.pattern, guarded, spec.kwargs, spec.name)
    urls.settings["static_handler_class"] = _guarded(StaticFileHandler)


class _Guard(BaseHandler):  # type: ignore[misc]
    @authenticated
    def prepare(self) -> Any:
        options = self.application.options
        # A web page could otherwise point its own name at 127.0.0.1, and read this one.
        if not (options.basic_auth or options.auth or self.request.host_name in _LOOPBACK_NAMES):
            raise HTTPError(403, f"With {_SETTING}=none, Flower answers only as localhost.")
        return super().prepare()


def _guarded(handler: type) -> type:
    return type(handler.__name__, (_Guard, handler), {})
