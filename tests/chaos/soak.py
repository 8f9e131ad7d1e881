"""The long run: `make soak`, or `python -m tests.chaos.soak --help`. Exits 1 if a check fails."""

import argparse
import math
import multiprocessing
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from app.core.errors import FleetError
from tests.chaos.faults import DATA_LOSSES, ON_ONE_REDIS, plan, play
from tests.chaos.history import HEALTHY
from tests.chaos.invariants import violations
from tests.chaos.recovery import TARGET_SECONDS, recovery_times
from tests.chaos.redises import SentinelRedis
from tests.chaos.sabotage import SABOTAGES, violation_without
from tests.chaos.scene import BUSY, repeating, staged
from tests.chaos.vitals import Vitals
from tests.chaos.waits import waits_beside_a_free_slot

_TIMES_A_ROUND = {
    **dict.fromkeys(ON_ONE_REDIS, 4),
    # Starting a process takes seconds of CPU.
    **dict.fromkeys(["kill worker", "terminate worker", "kill watcher", "terminate watcher"], 3),
    **dict.fromkeys(
        ["scale", "expire watch", "class deleted", "listener typo", "label removed"], 2
    ),
    # Each of these stops all work on a kind for long. More would leave little to disturb.
    **dict.fromkeys([*DATA_LOSSES, "restart api", "empty cluster"], 1),
    **dict.fromkeys(["route CRD deleted", "workspace CRD deleted"], 1),
}
_DECK = list(Counter(_TIMES_A_ROUND).elements())
_FAILOVER_DECK = ["fail redis over"] * 3 + ["flush redis", "malformed message", "time aws out"]
_FAILOVER_DECK += ["kill worker", "freeze worker", "terminate worker", "kill watcher", "scale"]
_OUTAGE_SECONDS = (1, 10, 75)
_GAP_SECONDS = 1.6
_SEEDS_PER_FLEET = 1000
# A route's backoff, the wait before a policy is undone and a new epoch's pause, end to end.
_REST_SECONDS = 60 + 60 + 15


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    faults: Counter = field(default_factory=Counter)
    checked: Counter = field(default_factory=Counter)

    def note(self, where, problems):
        for problem in problems:
            self.problems.append(f"{where}: {problem}")
            print(self.problems[-1])

    def __add__(self, other):
        return Findings(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    def __str__(self):
        faults = ", ".join(f"{n} {name}" for name, n in sorted(self.faults.items()))
        checked = ", ".join(f"{n} {what}" for what, n in self.checked.items())
        return f"{self.faults.total()} faults: {faults}\nChecked: {checked}"


def endurance(folder, options):
    """Fleets side by side, each in a process and a sandbox of its own, which share the faults."""
    with ProcessPoolExecutor(options.fleets, multiprocessing.get_context("spawn")) as pool:
        fleets = [
            pool.submit(_endure, folder / f"fleet-{n}", options, n) for n in range(options.fleets)
        ]
        return sum((fleet.result() for fleet in fleets), Findings())


def _endure(folder, options, number):
    """Rounds of faults on one fleet, each from the next seed and ending at rest."""
    sys.stdout.reconfigure(line_buffering=True)
    # A loss of data would hide leaked Redis keys, so the third fleet has none.
    deck = [name for name in _DECK if number != 2 or name not in DATA_LOSSES]
    share = math.ceil(options.faults / options.fleets)
    with staged(folder, XP_TF_DIR=f"{folder}/work-{{slot}}", **BUSY) as scene:
        scene.rest()
        found, vitals, ends = Findings(), Vitals(scene), time.monotonic() + options.minutes * 60
        with repeating(vitals.sample, 3):
            for seed in count(options.seed + number * _SEEDS_PER_FLEET):
                faults = list(plan(seed, deck))
                if time.monotonic() > ends:
                    del faults[max(1, share - len(scene.faults)) :]
                is_at_rest = _round(scene, folder, seed, faults, _GAP_SECONDS, found)
                if not is_at_rest or (time.monotonic() > ends and len(scene.faults) >= share):
                    break
        _judge(scene, folder, found)
        print(f"{folder.name}: {vitals.table()}")
    found.note(folder.name, [f"{name} kept growing." for name in vitals.growing()])
    return found


def failover(folder, options):
    with staged(folder, redis=SentinelRedis, **BUSY) as scene:
        scene.rest()
        found, faults = Findings(), list(plan(options.seed, _FAILOVER_DECK))
        _round(scene, folder, options.seed, faults, 10, found)
        _judge(scene, folder, found)
    return found


def recovery(folder, options):
    with staged(folder, routes=24, workspaces=0) as scene:
        trials = []
        for seconds in _OUTAGE_SECONDS:
            trials.append(recovery_times(scene, seconds))
            print(f"At load {os.getloadavg()[0]:.1f}:", *(f"{t:.1f}" for t in trials[-1]))
        scene.rest()
        problems = list(map(str, violations(scene.history())))
    for (loss, target), *times in zip(TARGET_SECONDS.items(), *trials, strict=True):
        print(f"  {loss:32}{''.join(f'{t:6.1f}' for t in times)} s, of {target} s allowed")
        if max(times) > target:
            problems.append(f"Recovery from {loss} took {max(times):.1f} s.")
    return Findings(problems)


def sabotage(folder, options):
    size, problems = {"workers": 0, "watchers": 0, "routes": 3, "workspaces": 1}, []
    with staged(folder, **size, **BUSY | {"TARGET_GROUP_GC_INTERVAL_SECONDS": "1"}) as scene:
        for safeguard in SABOTAGES:
            try:
                print(f"Without {safeguard}: {violation_without(safeguard, scene)}")
            except AssertionError as error:
                problems.append(f"The checker did not miss {safeguard}: {error}")
                print(problems[-1])
    return Findings(problems)


def _round(scene, folder, seed, faults, gap_seconds, found):
    """Play the faults, note any problem in `found`, and return whether the fleet came to rest."""
    began, where, is_at_rest = time.time(), f"{folder.name}, seed {seed}", False
    try:
        play(scene, seed, faults, gap_seconds=gap_seconds)
    except (AssertionError, FleetError) as error:
        scene.say_what_is_left()
        found.note(where, [f"The round could not go on: {error} {error.__cause__ or ''}"])
    else:
        is_at_rest = not scene.rests[-1].differences
        calm = scene.rests[-1].start - max(fault.end for fault in scene.faults)
        print(
            f"{where}: {len(faults)} faults in {time.time() - began:.0f} s, "
            f"at rest {calm:.0f} s after the last, at load {os.getloadavg()[0]:.1f}"
        )
        if calm > _REST_SECONDS:
            found.note(where, [f"The round took {calm:.0f} s to come to rest."])
    return is_at_rest


def _judge(scene, folder, found):
    """Check the whole history. Call this last: it stalls the proxies, which share this process."""
    history = scene.history()
    (folder / "history.pickle").write_bytes(pickle.dumps(history))
    found.note(folder.name, violations(history))
    found.faults = Counter(fault.name for fault in history.faults)
    found.checked = Counter(_checked(history) | dict(scene.workspaces.asked))


def _checked(history):
    """How much there was for the invariants to judge."""
    leases, renewals = history.leases, history.of("renew")
    carried = {e["token"] for e in renewals if e["epoch"] != leases[e["token"]].grant["epoch"]}
    return {
        "runs": len(leases),
        "runs due beside a free slot, faults aside": len([*waits_beside_a_free_slot(history)]),
        "unplanned stalls of a link to Redis": len(history.stalls),
        "expired leases": len(history.of("expire")),
        "stale finishes": len(history.of("stale")),
        "epochs": len(history.of("epoch")),
        "leases carried into a new epoch": len(carried),
        "write holds": sum(hold.grant["side"] == "write" for hold in history.locks.values()),
        "AWS calls": len(history.calls),
        "AWS writes": len(history.writes),
        "services that served": len({a.service for a in history.answers if a.state == HEALTHY}),
        "resources made": sum(apply.verb == "made" for apply in history.applies),
    }


def main():
    stages = {stage.__name__: stage for stage in (sabotage, recovery, failover, endurance)}
    parser = argparse.ArgumentParser(description="Inject faults, and check the guarantees.")
    parser.add_argument("--stage", choices=stages, action="append", help="default: all")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--fleets", type=int, default=3, help="side by side in endurance")
    parser.add_argument("--faults", type=int, default=2000, help="least in endurance, in all")
    parser.add_argument("--minutes", type=float, default=0, help="least length of endurance")
    parser.add_argument("--keep-logs", action="store_true", help="even if every check passes")
    options = parser.parse_args()
    if options.fleets < 1:
        parser.error("--fleets must be 1 or more.")
    sys.stdout.reconfigure(line_buffering=True)
    folder, problems = Path(tempfile.mkdtemp(prefix="reconfleet-soak-")), []
    for name in options.stage or stages:
        print(f"\n== {name}, in {folder / name}")
        found = stages[name](folder / name, options)
        problems += found.problems
        if found.faults:
            print(found)
    if problems:
        sys.exit("\n".join(["", *problems, f"The logs and the history are in {folder}."]))
    if not options.keep_logs:
        shutil.rmtree(folder)
    print("\nNo violation.")


if __name__ == "__main__":
    main()
