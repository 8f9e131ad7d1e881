"""The checker notices when real workers run without one of the engine's safeguards."""

from random import Random

import pytest

from tests.chaos.churn import BACKENDS
from tests.chaos.invariants import violations
from tests.chaos.scene import BUSY, staged
from tests.support.waiting import until


@pytest.mark.parametrize(
    ("safeguard", "invariant"), [("the_lease", 1), ("the_dirty_mark", 3), ("the_lock", 7)]
)
def test_the_checker_fails_without(safeguard, invariant, tmp_path):
    env = BUSY | {"CONTROLLERS": f"tests.chaos.sabotage:without_{safeguard}"}
    env |= {"TARGET_GROUP_GC_INTERVAL_SECONDS": "1"}
    random = Random(0)
    with staged(tmp_path, workers=1, watchers=1, routes=3, workspaces=0, **env) as scene:

        def the_invariant_to_break():
            route = random.choice(sorted(scene.churn.routes))
            scene.churn.edit_route(route, random.choice(BACKENDS))
            return invariant in {found.invariant for found in violations(scene.history())}

        until(the_invariant_to_break, 150)
