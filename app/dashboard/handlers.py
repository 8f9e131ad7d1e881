"""Serve the Fleet page's addresses. Each answers only GET."""

import json
import mimetypes
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado.routing import URLSpec

from app.api.fleet import Fleet
from app.core.errors import FleetError
from app.core.keys import Key
from app.dashboard import charts, objects, overview, runs, shards
from app.dashboard.details import approval_details, object_details
from app.dashboard.history import Sample
from app.dashboard.observer import Observer
from app.reports import words

_STATIC = Path(__file__).with_name("static")
_SEARCH_LENGTH = 400
# Templates escape every value. Should one ever slip through, the browser still runs no script
# of a user's, and loads nothing from elsewhere.
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"


def addresses(observer: Observer) -> list[URLSpec]:
    handlers = [
        (r"/fleet", _Overview, "fleet"),
        (r"/fleet/", _Overview, None),
        (r"/fleet/status\.json", _StatusJson, "fleet-status"),
        (r"/fleet/object", _Object, "fleet-object"),
        (r"/fleet/approval", _Approval, "fleet-approval"),
        (r"/fleet/static/(fleet\.css|fleet\.js)", _Asset, "fleet-static"),
    ]
    return [URLSpec(path, view, {"observer": observer}, name) for path, view, name in handlers]


class _Handler(BaseHandler):  # type: ignore[misc]
    def initialize(self, observer: Observer) -> None:
        self.observer = observer

    def prepare(self) -> None:
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("Cache-Control", "private, no-cache")

    def parameter(self, name: str) -> str:
        """Return a part of the query as it was typed. The templates escape it."""
        return str(self.get_query_argument(name, ""))

    def get_template_namespace(self) -> dict[str, Any]:
        links = {"object_url": self._object_url, "approval_url": self._approval_url}
        ours = {"words": words, "page_url": self._page_url, **links}
        return {**super().get_template_namespace(), **ours}

    async def render_details(
        self, page: str, title: str, read: Callable[[Fleet], object], **more: object
    ) -> None:
        try:
            self.render(page, title=title, details=await self.observer.call(read), **more)
        except FleetError as error:
            self.render("fleet/unavailable.html", title=title, why=str(error))

    def _object_url(self, key: Key) -> str:
        query = {"kind": key.type.label, "namespace": key.namespace, "name": key.name}
        return f"{self.reverse_url('fleet-object')}?{urlencode(query)}"

    def _approval_url(self, id_: str) -> str:
        return f"{self.reverse_url('fleet-approval')}?{urlencode({'id': id_})}"

    def _page_url(self, listing: objects.Listing, page: int) -> str:
        query = {"q": listing.search, "namespace": listing.namespace, "page": page}
        return f"{self.reverse_url('fleet')}?{urlencode(query)}"


class _Overview(_Handler):
    async def get(self) -> None:
        search, namespace = self.parameter("q")[:_SEARCH_LENGTH], self.parameter("namespace")
        page, samples = self.get_argument("page", 1, type=int), self.observer.history.samples()
        try:
            reading = await self.observer.reading()
        except FleetError as error:
            causes = [str(error), "This page keeps trying, and recovers by itself."]
            samples.append(Sample(time.monotonic()))
            shown: dict[str, object] = {
                "health": overview.Health("bad", "Redis is away", causes),
                "reading": None,
            }
        else:
            if samples:  # So that the chart's figure is the sum of those on the map.
                samples[-1] = replace(samples[-1], depth=len(reading.waiting))
            shown = {
                "health": overview.health(reading.status),
                "reading": reading,
                "listing": objects.listing(reading.rows, search, namespace, page),
                "lanes": shards.lanes(reading.status, reading.placements, reading.waiting),
            }
        drawn = charts.charts(samples)
        self.render("fleet/overview.html", title="Fleet", charts=drawn, **shown)


class _StatusJson(_Handler):
    async def get(self) -> None:
        self.set_header("Content-Type", "application/json")
        try:
            self.finish(json.dumps((await self.observer.reading()).status))
        except FleetError as error:
            self.set_status(503)
            self.finish(json.dumps({"problems": [str(error)]}))


class _Object(_Handler):
    async def get(self) -> None:
        kind, _, group = self.parameter("kind").partition(".")
        key = Key(group, kind, self.parameter("namespace"), self.parameter("name"))
        if not (key.kind and key.name):
            self.set_status(400)
            why = "The address names no object. Give it a kind and a name."
            self.render("fleet/unavailable.html", title="Object", why=why)
            return
        tasks = runs.tasks_of(self.application.events.state, key)
        read = partial(object_details, key=key)
        await self.render_details("fleet/object.html", key.label, read, tasks=tasks)


class _Approval(_Handler):
    async def get(self) -> None:
        id_ = self.parameter("id")
        title = f"Approval {id_}"
        await self.render_details("fleet/approval.html", title, lambda f: approval_details(f, id_))


class _Asset(_Handler):
    def get(self, name: str) -> None:
        self.set_header("Content-Type", f"{mimetypes.guess_type(name)[0]}; charset=utf-8")
        self.finish((_STATIC / name).read_bytes())
