"""The checker notices when real workers run without one of the engine's safeguards."""

from random import Random

import pytest

from tests.chaos.invariants import violations
from tests.chaos.routes import BACKENDS
from tests.chaos.scene import BUSY, staged
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    size = {"workers": 0, "watchers": 0, "routes": 3, "workspaces": 0}
    env = BUSY | {"TARGET_GROUP_GC_INTERVAL_SECONDS": "1"}
    with staged(tmp_path_factory.mktemp("sabotage"), **size, **env) as staging:
        yield staging


@pytest.mark.parametrize(
    ("safeguard", "invariant"),
    [("the_dirty_mark", 3), ("the_lock", 7), ("the_group_locks", 8), ("the_lease", 1)],
)
def test_the_checker_fails_without(safeguard, invariant, scene):
    random = Random(0)

    def the_invariant_to_break():
        scene.routes.edit(random.choice(sorted(scene.routes.wanted)), [random.choice(BACKENDS)])
        return invariant in {found.invariant for found in violations(scene.history())}

    scene.redis.take_history()
    scene.redis.events.clear()
    scene.fleet.env["CONTROLLERS"] = f"tests.chaos.sabotage:without_{safeguard}"
    processes = [scene.start_watcher(0), scene.start_worker(0)]
    try:
        scene.fleet.wait_ready()
        until(the_invariant_to_break, 240)
    finally:
        for process in processes:
            process.stop()
