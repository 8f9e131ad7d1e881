"""Draw faults from a seed, and inject them into a fleet under churn.

The seed fixes the faults, their order and length, and the edits. It cannot fix how they
interleave with the fleet. Faults overlap unless they strike the same part. The worker and the
watcher in slot 0 are frozen but never ended, so that a leak has time to show in them.
"""

import base64
import contextlib
import json
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

from app.core.keys import SHARDS
from app.kube.errors import Expired, KubeError
from app.sandbox.fleet import replica_name
from tests.chaos.churn import NAMESPACE, ROUTE, patiently
from tests.chaos.history import Fault
from tests.chaos.scene import repeating
from tests.support.waiting import until

_SPARE_SLOT = 3
_LONG_SHARE = 0.25
_ROUTES_CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")


class Blow(NamedTuple):
    name: str
    part: str
    slot: int
    seconds: float
    dice: float


def plan(seed, deck, *, long_seconds=17):
    """Shuffle the deck. Some of the faults last long enough for a lease to lapse."""
    random = Random(seed)
    for name in random.sample(deck, len(deck)):
        part, slot = FAULTS[name][1], random.randrange(0 if name == "freeze worker" else 1, 3)
        seconds = long_seconds if random.random() < _LONG_SHARE else random.uniform(1, 6)
        yield Blow(name, part.format(slot), slot, seconds, random.random())


def play(scene, seed, blows, *, gap_seconds, edit_seconds=0.6):
    """Inject the faults under churn, then let the fleet come to rest."""
    random, parts = Random(seed), defaultdict(lambda: ThreadPoolExecutor(1))
    with repeating(lambda: scene.churn.step(random), edit_seconds):
        try:
            struck = []
            for blow in blows:
                struck.append(parts[blow.part].submit(_strike, scene, blow))
                time.sleep(gap_seconds)
            for future in struck:
                future.result()
        finally:
            for part in parts.values():
                part.shutdown(cancel_futures=True)
    scene.rest()


def _strike(scene, blow):
    start = time.time()
    details = FAULTS[blow.name][0](scene, blow) or {}
    scene.faults.append(Fault(blow.name, start, time.time())._replace(**details))


def _await_a_run(scene, replica=None):
    """A fault does most harm in the middle of a run, so wait a little for one."""
    with contextlib.suppress(AssertionError):
        until(lambda: any(replica in (None, holder) for holder in scene.holders().values()), 2)


def _freeze(process, seconds):
    process.signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.signal(signal.SIGCONT)


def _end(process, *, gently):
    assert process.running, process.exit_report()
    if gently:
        assert process.stop(120) == 0, process.exit_report()
    process.kill()


def _worker(scene, blow):
    worker = scene.workers[blow.slot]
    _await_a_run(scene, name := replica_name(worker))
    if blow.name == "freeze worker":
        _freeze(worker, blow.seconds)
    else:
        _end(worker, gently=blow.name == "terminate worker")
        scene.start_worker(blow.slot).wait_ready()
    return {"replica": name}


def _scale(scene, blow):
    if spare := scene.workers.pop(_SPARE_SLOT, None):
        _end(spare, gently=True)
        return {"name": "scale down"}
    scene.start_worker(_SPARE_SLOT).wait_ready()
    return {"name": "scale up"}


def _watcher(scene, blow):
    if blow.name == "freeze watcher":
        _freeze(scene.watchers[scene.leader()], blow.seconds)
        return
    if scene.leader() == 0:
        scene.watchers[0].signal(signal.SIGSTOP)
        try:
            until(lambda: scene.leader() != 0, 120)
        finally:
            scene.watchers[0].signal(signal.SIGCONT)
        time.sleep(blow.dice * 3)
    _end(scene.watchers[1], gently=blow.name == "terminate watcher")
    scene.start_watcher(1).wait_ready()


def _flush(scene, blow):
    _await_a_run(scene)
    scene.redis.flush()


def _restart_empty(scene, blow):
    _await_a_run(scene)
    scene.redis.restart(blow.dice * 3, empty=True)


def _rewind(scene, blow):
    _await_a_run(scene)
    scene.redis.snapshot()
    time.sleep(blow.seconds)
    _await_a_run(scene)
    scene.redis.restart(blow.dice * 3, empty=False)


def _fail_over(scene, blow):
    scene.redis.fail_over(lost_seconds=blow.dice * 2)


def _break_links(links, blow):
    with contextlib.ExitStack() as broken:
        for link in links:
            broken.enter_context(link.cut() if blow.name.startswith("cut") else link.hung())
        time.sleep(blow.seconds)


def _redis_link(scene, blow):
    _await_a_run(scene)
    links = scene.redis.links
    _break_links(links if blow.dice < 0.25 else [links[int(blow.dice * 100) % len(links)]], blow)


def _api_link(scene, blow):
    _break_links([scene.api_link], blow)


def _restart_api(scene, blow):
    scene.sandbox.processes["apiserver"].kill()
    scene.sandbox.processes["apiserver"].start()


def _expire_watch(scene, blow):
    """Editing a CRD empties the server's cache of events, so an older watch cannot resume."""

    def version():
        return patiently(lambda: next(scene.kube.pages(*ROUTE)))["metadata"]["resourceVersion"]

    def the_watch_has_expired():
        try:
            list(scene.kube.watch(*ROUTE, NAMESPACE, "", since=since, seconds=1))
        except KubeError as error:
            return isinstance(error, Expired)

    with scene.api_link.cut():
        since = version()
        until(lambda: version() != since)
        names = {"spec": {"names": {"categories": [f"c{time.time_ns()}"]}}}
        patiently(scene.kube.patch, *_ROUTES_CRD, "httproutes.gateway.networking.k8s.io", names)
        until(the_watch_has_expired)


def _aws(*faults):
    def inject(scene, blow):
        seed = int(blow.dice * 1e6)
        scene.simulator.configure(faults=[fault | {"seed": seed} for fault in faults])
        time.sleep(min(blow.seconds + 2, 8))
        scene.simulator.configure(faults=[])

    return inject


def _on_writes(**fault):
    writes = ("CreateService", "CreateTargetGroup", "CreateListener", "CreateRule", "UpdateRule")
    writes += ("RegisterTargets", "DeleteRule", "DeleteTargetGroup", "DeleteService")
    return [fault | {"operation": operation} for operation in writes]


def _message(body, **headers):
    delivery = {"exchange": "", "routing_key": "httproute.0"}
    properties = {"body_encoding": "base64", "delivery_tag": "bad", "delivery_info": delivery}
    message = {"content-type": "application/json", "content-encoding": "utf-8"}
    message |= {"body": base64.b64encode(body.encode()).decode(), "properties": properties}
    return json.dumps(message | {"headers": {"id": "bad", "task": "reconcile"} | headers})


_MALFORMED = (
    b"\xff\x00 not JSON",
    "[]",
    '{"body": "no properties"}',
    _message("not JSON"),
    _message("[]"),
    _message('[["not a key"], {}, {}]'),
    _message("[[7, 8], {}, {}]"),
    _message('[["/Unknown/shop/x"], {}, {}]'),
    _message("[[], {}, {}]", task="unknown"),
    _message("[[], {}, {}]", eta="not a time"),
)


def _malformed(scene, blow):
    """One of each, in the lane with one slot too, where a message that kept it would stop all."""
    with scene.redis.client() as client:
        for lane in ("httproute", "workspace"):
            client.lpush(f"{lane}.{int(blow.dice * SHARDS)}", *_MALFORMED)


def _delete_class(scene, blow):
    patiently(scene.kube.delete, ROUTE[0], "GatewayClass", "", "lattice")
    time.sleep(blow.seconds)
    scene.churn.make_class()


def _refuse_routes(scene, blow):
    """Undone only once the breaker has tripped, so that the mistake has had its full effect."""
    edit = scene.churn.admit if blow.name == "listener typo" else scene.churn.label_namespace
    with scene.churn.keeping_routes():
        _await_serving(scene)
        edit({"mseh": "yes"} if blow.name == "listener typo" else {})
        _await_approval(scene, "Disconnect")
    edit()


def _empty_cluster(scene, blow):
    """The fleet finds every route gone at once, as on a cluster that is not restored yet."""
    with scene.churn.keeping_routes():
        _await_serving(scene)
    with scene.churn.paused():
        with scene.api_link.cut():
            backup = scene.churn.lose_routes()
        _await_approval(scene, "Delete service")
        scene.churn.restore_routes(backup)


def _await_serving(scene):
    """A mistake can only trip the breaker if there are services for it to hit."""

    def nearly_every_route_to_serve():
        associations = scene.simulator.state()["serviceAssociations"]
        return len(associations) >= len(scene.churn.routes) - 1 and not scene.churn.approvals()

    until(nearly_every_route_to_serve, 180)


def _await_approval(scene, verb):
    def a_removal_to_wait_for_approval():
        return any(request.summary.startswith(verb) for request in scene.churn.approvals())

    until(a_removal_to_wait_for_approval, 180)


FAULTS = {
    "kill worker": (_worker, "worker {}"),
    "freeze worker": (_worker, "worker {}"),
    "terminate worker": (_worker, "worker {}"),
    "scale": (_scale, "spare worker"),
    "kill watcher": (_watcher, "watchers"),
    "freeze watcher": (_watcher, "watchers"),
    "terminate watcher": (_watcher, "watchers"),
    "flush redis": (_flush, "redis"),
    "restart redis empty": (_restart_empty, "redis"),
    "rewind redis": (_rewind, "redis"),
    "fail redis over": (_fail_over, "redis"),
    "cut redis": (_redis_link, "redis links"),
    "hang redis": (_redis_link, "redis links"),
    "cut api": (_api_link, "api"),
    "hang api": (_api_link, "api"),
    "restart api": (_restart_api, "api"),
    "expire watch": (_expire_watch, "api"),
    "throttle aws": (_aws({"error": "ThrottlingException", "probability": 0.4}), "aws"),
    "fail aws": (_aws({"probability": 0.6}), "aws"),
    "time aws out": (_aws(*_on_writes(effect="hang", hang_seconds=12, count=1)), "aws"),
    "drop aws answers": (_aws(*_on_writes(effect="drop", probability=0.6)), "aws"),
    "malformed message": (_malformed, "queues"),
    # These take turns with the API's faults, since one of them cuts that link.
    "class deleted": (_delete_class, "api"),
    "listener typo": (_refuse_routes, "api"),
    "label removed": (_refuse_routes, "api"),
    "empty cluster": (_empty_cluster, "api"),
}
DATA_LOSSES = ("flush redis", "restart redis empty", "rewind redis")
ON_ONE_REDIS = [name for name in FAULTS if name != "fail redis over"]
