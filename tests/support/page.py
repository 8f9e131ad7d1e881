"""A plug-in with all that the Fleet page can show, and a Flower that has only a Redis."""

import contextlib
import html
import re
from typing import NamedTuple
from urllib.error import HTTPError

import pytest

from app.api import Change, Controller, Plugin
from app.api.fleet import Fleet
from app.core.keys import SHARDS, Kind
from app.fleet.epoch import current_epoch, open_epoch
from app.fleet.ownership import take_database
from app.fleet.placement import Placement, publish_placements
from app.fleet.roster import Replica
from app.sandbox import servers
from app.sandbox.fleet import LocalFleet, fetch
from app.sandbox.ports import Ports
from app.sandbox.process import Process
from app.settings import Settings
from tests.support.probes import API

CONTROLLERS = "tests.support.page:plugin"
HTML = '<script>window.injected = 1</script><img src=x id="injected">'
THING = Kind("example.org", "Thing")

probes = Controller(API, "Probe")
plugin = Plugin("page", [probes])


@probes.reconcile
def _reconcile(probe, ctx):
    if "plan" in probe.spec:
        ctx.ask_approval([Change(f"Change {probe.name}", probe.spec["plan"])])
    if "fail" in probe.spec:
        raise RuntimeError(probe.spec["fail"])


@plugin.logs
def _logs(runtime, found):
    return found.spec["log"]


@plugin.explain
def _obstacles(runtime, found):
    return found.spec.get("obstacles", [])


def text(page):
    """What a reader sees. Markup that was not escaped is missing from it."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def refusal(request):
    with pytest.raises(HTTPError) as caught:
        fetch(request)
    return caught.value


class BareFlower(NamedTuple):
    url: str
    process: Process
    redis: Process
    fleet: Fleet

    def pose_as_a_fleet(self, *replicas):
        """Write what a watcher and these workers would. It holds for five seconds."""
        store = self.fleet.store
        publish_placements(
            store, {THING: Placement("thing", "thing", api_version="example.org/v1")}
        )
        open_epoch(store, current_epoch(store))
        take_database(store, ["uid"], "default", was_refused=False)
        for place, name in enumerate(replicas):
            shards = list(range(place, SHARDS, len(replicas)))
            self.fleet.roster.beat(Replica(name, {"thing": shards}, {"thing": 1}, "", [str(THING)]))


@contextlib.contextmanager
def bare_flower(folder, **env):
    """It has no login, no setting but REDIS_URL, and its home has no kubeconfig."""
    with contextlib.closing(Ports()) as ports:
        redis_port, port = ports.reserve(), ports.reserve()
        url = f"redis://127.0.0.1:{redis_port}/0"
        with (
            servers.redis(folder, redis_port) as redis,
            LocalFleet({"REDIS_URL": url, "HOME": str(folder)}, folder / "logs") as local,
        ):
            process = local.add_flower(port, **{"FLOWER_BASIC_AUTH": "none"} | env)
            local.wait_ready()
            fleet = Fleet(Settings(redis_url=url))
            yield BareFlower(f"http://127.0.0.1:{port}/fleet", process, redis, fleet)
