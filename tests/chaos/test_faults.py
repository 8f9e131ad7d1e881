"""The invariants hold through one of each fault. CHAOS_SEED chooses another run."""

import os

import pytest

from tests.chaos.faults import DATA_LOSSES, ON_ONE_REDIS, plan, play
from tests.chaos.invariants import TIMED, violations
from tests.chaos.redises import SentinelRedis
from tests.chaos.scene import BUSY, staged

SEED = int(os.environ.get("CHAOS_SEED", 1))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def survive(scene, deck):
    print(f"CHAOS_SEED={SEED}")
    # A loss of data stops all work for a lease time, so the other faults go first.
    faults = sorted(plan(SEED, deck, long_seconds=6), key=lambda fault: fault.name in DATA_LOSSES)
    play(scene, SEED, faults, gap_seconds=1)
    history = scene.history()
    print(*history.faults, sep="\n")
    assert len(history.faults) == len(deck)
    # Other tests share the machine, so how long a key waits is left to the soak.
    broken = [str(found) for found in violations(history) if found.invariant != TIMED]
    assert not broken, "\n".join(broken)
    return history


def test_the_invariants_hold_through_every_fault(tmp_path):
    # With work folders of their own, a killed worker's Workspace would wait for a minute.
    with staged(tmp_path, routes=6, workspaces=2, **BUSY) as scene:
        history = survive(scene, ON_ONE_REDIS)
    assert history.applies
    assert any(hold.grant["side"] == "write" for hold in history.locks.values())


def test_the_invariants_hold_through_a_failover(tmp_path):
    size = {"workers": 2, "watchers": 1, "routes": 4, "workspaces": 0}
    with staged(tmp_path, redis=SentinelRedis, **size, **BUSY) as scene:
        scene.rest()
        history = survive(scene, ["fail redis over"])
    assert len({lease.grant["epoch"] for lease in history.leases.values()}) == 2
