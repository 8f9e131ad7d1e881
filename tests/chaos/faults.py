"""Draw faults from a seed, and inject them into a fleet under churn.

The seed fixes the faults, their order and length, and the edits. It cannot fix how they
interleave with the fleet. Faults overlap unless they strike the same part. The worker and the
watcher in slot 0 are frozen but never ended, so that a leak has time to show in them.
"""

import base64
import contextlib
import itertools
import json
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

import psutil

from app.core.keys import SHARDS
from app.kube.errors import Expired, KubeError
from tests.chaos import mistakes
from tests.chaos.history import Fault
from tests.chaos.population import CRD, eventually, patiently
from tests.chaos.routes import NAMESPACE, Routes
from tests.chaos.scene import name_of, repeating
from tests.chaos.waits import LONGEST_SECONDS
from tests.support.waiting import until

_SPARE_SLOT = 3
_LONG_SHARE = 0.15
_SLOW_API_SECONDS = 3.5


class PlannedFault(NamedTuple):
    name: str
    part: str
    slot: int
    seconds: float
    random_fraction: float


def plan(seed, deck, *, long_seconds=16):
    """Shuffle the deck. Some of the faults last long enough for a lease to lapse."""
    random = Random(seed)
    for name in random.sample(deck, len(deck)):
        part, slot = FAULTS[name][1], random.randrange(0 if name == "freeze worker" else 1, 3)
        seconds = long_seconds if random.random() < _LONG_SHARE else random.uniform(0.5, 4)
        yield PlannedFault(name, part.format(slot), slot, seconds, random.random())


def play(scene, seed, faults, *, gap_seconds, edit_seconds=0.6):
    """Inject the faults under churn, then let the fleet come to rest."""
    random, parts = Random(seed), defaultdict(lambda: ThreadPoolExecutor(1))
    with repeating(lambda: scene.edit(random), edit_seconds):
        try:
            injected = []
            for fault in faults:
                injected.append(parts[fault.part].submit(inject, scene, fault))
                time.sleep(gap_seconds)
            for future in injected:
                future.result()
        finally:
            for part in parts.values():
                part.shutdown(cancel_futures=True)
    scene.rest()


def inject(scene, fault):
    start = time.time()
    details = FAULTS[fault.name][0](scene, fault) or {}
    scene.faults.append(Fault(fault.name, start, time.time())._replace(**details))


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


def _worker(scene, fault):
    worker = scene.workers[fault.slot]
    _await_a_run(scene, name := name_of(worker))
    if fault.name == "freeze worker":
        _freeze(worker, fault.seconds)
    else:
        # In a pod its commands die with it. Elsewhere they go on.
        is_in_pod = fault.name == "kill worker" and fault.random_fraction < 0.5
        commands = psutil.Process(worker.pid).children(recursive=True) if is_in_pod else []
        _end(worker, gently=fault.name == "terminate worker")
        for command in commands:
            with contextlib.suppress(psutil.NoSuchProcess):
                command.kill()
        scene.start_worker(fault.slot).wait_ready()
    return {"replicas": (name,)}


def _scale(scene, fault):
    if spare := scene.workers.pop(_SPARE_SLOT, None):
        _end(spare, gently=True)
        return {"name": "scale down", "replicas": (name_of(spare),)}
    scene.start_worker(_SPARE_SLOT).wait_ready()
    return {"name": "scale up"}


def _watcher(scene, fault):
    if fault.name == "freeze watcher":
        _freeze(scene.watchers[scene.leader()], fault.seconds)
        return
    if scene.leader() == 0:
        scene.watchers[0].signal(signal.SIGSTOP)
        try:
            eventually(lambda: scene.leader() != 0)
        finally:
            scene.watchers[0].signal(signal.SIGCONT)
        time.sleep(fault.random_fraction * 3)
    _end(scene.watchers[1], gently=fault.name == "terminate watcher")
    scene.start_watcher(1).wait_ready()


def _flush(scene, fault):
    _await_a_run(scene)
    scene.redis.flush()


def _restart_empty(scene, fault):
    _await_a_run(scene)
    scene.redis.restart(fault.random_fraction * 3, empty=True)


def _rewind(scene, fault):
    _await_a_run(scene)
    scene.redis.snapshot()
    time.sleep(fault.seconds)
    _await_a_run(scene)
    scene.redis.restart(fault.random_fraction * 3, empty=False)


def _stall_redis(scene, fault):
    _await_a_run(scene)
    _freeze(scene.redis.primary.process, fault.seconds)


def _fail_over(scene, fault):
    scene.redis.fail_over(lost_seconds=fault.random_fraction * 2)


def _break_links(links, fault):
    with contextlib.ExitStack() as broken:
        for link in links:
            broken.enter_context(link.cut() if fault.name.startswith("cut") else link.hung())
        time.sleep(fault.seconds)


def _redis_link(scene, fault):
    _await_a_run(scene)
    links = scene.redis.links
    if fault.random_fraction < 0.25:
        return _break_links(links, fault)
    number = int(fault.random_fraction * 100) % len(links)
    _break_links([links[number]], fault)
    url = scene.redis.url(number)
    return {"replicas": tuple(name_of(w) for w in scene.fleet.workers if w.env["REDIS_URL"] == url)}


def _api_link(scene, fault):
    _break_links([scene.api_link], fault)


def _slow_api(scene, fault):
    with scene.api_link.slowed(_SLOW_API_SECONDS):
        time.sleep(fault.seconds + _SLOW_API_SECONDS)


def _stall_api(scene, fault):
    _freeze(scene.sandbox.processes["apiserver"], fault.seconds)


def _restart_api(scene, fault):
    scene.sandbox.processes["apiserver"].kill()
    scene.sandbox.processes["apiserver"].start()


def _expire_watch(scene, fault):
    """Editing a CRD empties the server's cache of events, so an older watch cannot resume."""

    def version():
        return patiently(lambda: next(scene.kube.pages(*Routes.kind)))["metadata"][
            "resourceVersion"
        ]

    def the_watch_has_expired():
        try:
            list(scene.kube.watch(*Routes.kind, NAMESPACE, "", since=since, seconds=1))
        except KubeError as error:
            return isinstance(error, Expired)

    with scene.api_link.cut():
        since = version()
        eventually(lambda: version() != since)
        names = {"spec": {"names": {"categories": [f"c{time.time_ns()}"]}}}
        patiently(scene.kube.patch, *CRD, Routes.crd_name, names)
        until(the_watch_has_expired)


def _aws(*rules):
    def misbehave(scene, fault):
        seed = int(fault.random_fraction * 1e6)
        scene.simulator.configure(faults=[rule | {"seed": seed} for rule in rules])
        time.sleep(min(fault.seconds + 2, 8))
        scene.simulator.configure(faults=[])

    return misbehave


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
    _message('[["no such lane"], {}, {}]'),
    _message("[[7, 8], {}, {}]"),
    _message("[[[]], {}, {}]"),
    _message("[[], {}, {}]", task="unknown"),
    _message("[[], {}, {}]", eta="not a time"),
)


def _malformed(scene, fault):
    """One of each, in the lane with one slot too, where a message that kept it would stop all."""
    with scene.redis.client() as client:
        for lane in ("httproute", "workspace"):
            client.lpush(f"{lane}.{int(fault.random_fraction * SHARDS)}", *_MALFORMED)


def _lose_wake_ups(scene, fault):
    """Take the wake-ups that an edit causes. No edit follows at once, since it would bring more."""

    def a_wake_up_to_be_taken():
        scene.routes.edit(next(names))
        return until(lambda: stolen, 1)

    with scene.routes.editing:
        names = itertools.cycle(sorted(scene.routes.wanted))
        with scene.redis.stealing("httproute") as stolen:
            eventually(a_wake_up_to_be_taken)
        ended = time.time()
        time.sleep(LONGEST_SECONDS + 1)
    return {"end": ended}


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
    "stall redis": (_stall_redis, "redis"),
    "fail redis over": (_fail_over, "redis"),
    "cut redis": (_redis_link, "redis links"),
    "hang redis": (_redis_link, "redis links"),
    "cut api": (_api_link, "api"),
    "hang api": (_api_link, "api"),
    "slow api": (_slow_api, "api"),
    "stall api": (_stall_api, "api"),
    "restart api": (_restart_api, "api"),
    "throttle aws": (_aws({"error": "ThrottlingException", "probability": 0.4}), "aws"),
    "fail aws": (_aws({"probability": 0.6}), "aws"),
    "time aws out": (_aws(*_on_writes(effect="hang", hang_seconds=12, count=1)), "aws"),
    "drop aws answers": (_aws(*_on_writes(effect="drop", probability=0.6)), "aws"),
    "malformed message": (_malformed, "queues"),
    "lose wake-ups": (_lose_wake_ups, "queues"),
    # These take turns, since each needs the routes or their CRD to be as they should.
    "expire watch": (_expire_watch, "routes"),
    "class deleted": (mistakes.delete_class, "routes"),
    "listener typo": (mistakes.refuse_routes, "routes"),
    "label removed": (mistakes.refuse_routes, "routes"),
    "empty cluster": (mistakes.empty_cluster, "routes"),
    "route CRD deleted": (mistakes.delete_route_crd, "routes"),
    "workspace CRD deleted": (mistakes.delete_workspace_crd, "workspaces"),
}
DATA_LOSSES = ("flush redis", "restart redis empty", "rewind redis")
ON_ONE_REDIS = [name for name in FAULTS if name != "fail redis over"]
