"""Cut one safeguard at a time out of real workers, to see that the checker notices.

The fleet's CONTROLLERS names `lattice`, which makes the cut that SABOTAGE names.
"""

import os
import time
from collections.abc import Callable
from importlib import resources
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from app.fleet.store import RedisStore
from tasks.lattice.plugin import plugin
from tests.chaos.faults import PlannedFault, inject
from tests.chaos.history import Fault
from tests.chaos.invariants import violations
from tests.chaos.routes import BACKENDS
from tests.chaos.scene import name_of
from tests.chaos.waits import LONGEST_SECONDS
from tests.support.waiting import until

_PATIENCE_SECONDS = 90


def _in_lua(file, old, new):
    assert old in (resources.files("app.fleet") / f"lua/{file}.lua").read_text()
    load = RedisStore._script

    def patched(store, *parts):
        return store.redis.register_script(load(store, *parts).script.replace(old, new))

    patch.object(RedisStore, "_script", patched).start()


def _cut_the_lease():
    """A key that is added while it runs is offered as if nobody held it."""
    _in_lua("records", "if record.token then\n    record.dirty", "if false then\n    record.dirty")


def _cut_the_dirty_mark():
    _in_lua("records", "record.dirty = math.min(record.dirty or priority, priority)", "")


def _cut_the_lock():
    """Whoever asks gets it."""
    held = "if is_ours() then"
    _in_lua("lock", held, f"if args.op == 'acquire' then return grant('lock') end\n{held}")


def _cut_the_group_locks():
    """A route holds its own lock, and none of its groups'."""
    patch("tasks.lattice.act.locks.GroupLocks.take").start()


def _cut_the_check_for_a_deleted_crd():
    patch("app.kube.client.Kube.is_uninstalled", return_value=False).start()


def _cut_the_wait_for_probes():
    interim = "tasks.lattice.decide.traffic.interim_listener"
    patch(interim, lambda old, new, *_: (new, set())).start()


def _cut_the_auth_guard():
    patch("tasks.lattice.reconcile.converge.missing_auth", return_value=None).start()
    patch("tasks.lattice.reconcile.proposals.unguarded_networks", return_value=[]).start()


def _cut_the_timers_wake_up():
    _in_lua("tick", "wake_next(lane, shards_of(args.replica, lane))", "")


def _move_a_route(scene, random):
    scene.routes.edit(random.choice(sorted(scene.routes.wanted)), [random.choice(BACKENDS)])


def _keep_moving_a_route(scene, random):
    """Some of these edits come while the route runs."""
    name = random.choice(sorted(scene.routes.wanted))
    for _ in range(20):
        scene.routes.edit(name, [random.choice(BACKENDS)])
        time.sleep(0.1)


def _add_a_guarded_route(scene, random):
    """One route in three is guarded. No policy is made while the edits are held."""
    with scene.routes.editing:
        for _ in range(3):
            scene.routes.add([random.choice(BACKENDS)])
        time.sleep(10)


def _rest(scene, random):
    scene.rest()


def _delete_the_workspace_crd(scene, random):
    scene.rest()
    inject(scene, PlannedFault("workspace CRD deleted", "workspaces", 0, 1, random.random()))


def _lose_wake_ups(scene, random):
    """One edit's wake-up is taken. A later edit's is not, so the first is claimed, and judged."""
    first, second = random.sample(sorted(scene.routes.wanted), 2)
    with scene.redis.stealing("httproute"):
        time.sleep(0.25)  # Redis serves the oldest BRPOP, and the worker renews its own this often.
        scene.routes.edit(first)
        time.sleep(1)
    time.sleep(LONGEST_SECONDS)
    scene.routes.edit(second)
    time.sleep(2)  # Until the drainer has ended, since it would take the next edit with no task.


class Sabotage(NamedTuple):
    invariant: int
    provoke: Callable
    cut: Callable = lambda: None
    env: dict | None = None


SABOTAGES = {
    "confinement": Sabotage(17, _rest, env={"WORKSPACE_TRUSTED_NAMESPACES": "*"}),
    "the check for a deleted CRD": Sabotage(
        13, _delete_the_workspace_crd, _cut_the_check_for_a_deleted_crd
    ),
    "the wait for probes": Sabotage(15, _move_a_route, _cut_the_wait_for_probes),
    "the auth guard": Sabotage(16, _add_a_guarded_route, _cut_the_auth_guard),
    "the timer's wake-up": Sabotage(18, _lose_wake_ups, _cut_the_timers_wake_up),
    "the dirty mark": Sabotage(3, _move_a_route, _cut_the_dirty_mark),
    "a route's locks of its groups": Sabotage(8, _move_a_route, _cut_the_group_locks),
    # This one can break invariant 8 too, so it comes after that has been tried.
    "the lock": Sabotage(7, _move_a_route, _cut_the_lock),
    "the lease": Sabotage(1, _keep_moving_a_route, _cut_the_lease),
}


def lattice():
    SABOTAGES[os.environ["SABOTAGE"]].cut()
    return plugin


def violation_without(safeguard, scene):
    """Run a watcher and a worker that lack the safeguard, until its invariant breaks."""
    sabotage, random, usual = SABOTAGES[safeguard], Random(0), scene.fleet.env

    def broken():
        return [found for found in violations(scene.history()) if found[0] == sabotage.invariant]

    def the_invariant_to_break():
        sabotage.provoke(scene, random)
        return broken()

    assert not (early := broken()), f"It was broken before the sabotage: {early[0]}"
    controllers = {"CONTROLLERS": "tests.chaos.sabotage:lattice,terraform", "SABOTAGE": safeguard}
    scene.fleet.env = usual | controllers | (sabotage.env or {})
    processes = [scene.start_watcher(0), scene.start_worker(0)]
    try:
        scene.fleet.wait_ready()
        return until(the_invariant_to_break, _PATIENCE_SECONDS)[0]
    finally:
        scene.fleet.env = usual
        now = time.time()
        scene.faults.append(Fault("scale down", now, now, (name_of(scene.workers[0]),)))
        for process in processes:
            process.stop()
