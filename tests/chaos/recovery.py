"""Time how soon work resumes after each loss, on a fleet with default settings.

Each time runs from the fault to a claim in the history. Slow AWS keeps a run in progress, and a
holder is killed just after its claim, when its lease has longest to go.
"""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from app.core.keys import SHARDS, Key
from tests.chaos.history import Fault
from tests.chaos.scene import LATENCY_MS, name_of
from tests.support.waiting import until

TARGET_SECONDS = {
    "a killed worker's shards": 8,
    "a killed worker's running key": 8,
    "a stopped worker's shards": 2,
    "a killed watcher": 6,
    "an emptied Redis": 30,
}


def recovery_times(scene, outage_seconds):
    """Cause each loss once, and return the seconds in the order of TARGET_SECONDS."""
    times = []
    for trial in (_kill_worker, _stop_worker, _kill_watcher, partial(_empty_redis, outage_seconds)):
        scene.rest()
        times += trial(scene)
    return times


def _kill_worker(scene):
    running, *waiting = _routes_of(scene, slot := _busiest(scene))
    scene.simulator.configure(latency_ms=2000)
    scene.routes.edit(running)
    until(lambda: scene.routes.key(running) in scene.holders())
    since = time.time()
    scene.workers[slot].kill()
    _record(scene, "kill worker", since, scene.workers[slot])
    scene.simulator.configure(latency_ms=LATENCY_MS)
    times = [_until_taken_over(scene, slot, waiting, since)]
    times.append(_until_claimed(scene, [running], since))
    scene.start_worker(slot)
    return times


def _stop_worker(scene):
    routes = _routes_of(scene, slot := _busiest(scene))
    worker, since = scene.workers[slot], time.time()
    worker.signal(signal.SIGTERM)
    _record(scene, "terminate worker", since, worker)
    seconds = _until_taken_over(scene, slot, routes, since)
    worker.wait(60)
    worker.kill()
    scene.start_worker(slot)
    return [seconds]


def _kill_watcher(scene):
    slot, since = scene.leader(), time.time()
    scene.watchers[slot].kill()
    seconds = _until_edits_run(scene, sorted(scene.routes.wanted), since)
    scene.start_watcher(slot)
    return [seconds]


def _empty_redis(outage_seconds, scene):
    began = time.time()
    scene.redis.restart(outage_seconds, empty=True)
    _record(scene, "restart redis empty", began)
    since = time.time()
    return [_until_edits_run(scene, sorted(scene.routes.wanted), since)]


def _record(scene, name, since, worker=None):
    """Or the invariants would count the slots of a worker that has gone as free."""
    scene.faults.append(Fault(name, since, time.time(), worker and (name_of(worker),)))


def _busiest(scene):
    return max(scene.workers, key=lambda slot: len(_routes_of(scene, slot)))


def _routes_of(scene, slot):
    shards = scene.rests[-1].shards[name_of(scene.workers[slot])]["httproute"]
    return [
        r for r in sorted(scene.routes.wanted) if Key.parse(scene.routes.key(r)).shard in shards
    ]


def _until_taken_over(scene, slot, routes, since):
    """Edits may be borrowed sooner than their shards move, so this waits for both."""
    gone = name_of(scene.workers[slot])

    def the_others_to_consume_every_shard():
        others = [replica.shards["httproute"] for replica in scene.roster() if replica.name != gone]
        return len({shard for shards in others for shard in shards}) == SHARDS and time.time()

    with ThreadPoolExecutor(1) as pool:
        moved_at = pool.submit(until, the_others_to_consume_every_shard)
        return max(_until_edits_run(scene, routes, since, but=gone), moved_at.result() - since)


def _until_edits_run(scene, routes, since, but=None):
    for route in routes:
        scene.routes.edit(route)
    return _until_claimed(scene, routes, since, but)


def _until_claimed(scene, routes, since, but=None):
    """Seconds until every survivor that has one of the routes has claimed its first."""
    keys = {scene.routes.key(route) for route in routes}

    def first_claims():
        claims = [e for e in scene.redis.events if e["op"] == "claim" and e["at"] > since]
        claims = [claim for claim in claims if claim["key"] in keys]
        assert {claim["key"] for claim in claims} == keys
        return {c["replica"]: c["at"] for c in reversed(claims) if c["replica"] != but}

    return max(until(first_claims, 120).values()) - since
