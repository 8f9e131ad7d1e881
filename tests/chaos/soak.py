"""The long run: `make soak`, or `python -m tests.chaos.soak --help`. Exits 1 if a check fails."""

import argparse
import os
import pickle
import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

from tests.chaos.faults import DATA_LOSSES, ON_ONE_REDIS, plan, play
from tests.chaos.invariants import violations
from tests.chaos.recovery import TARGET_SECONDS, recovery_times
from tests.chaos.redises import SentinelRedis
from tests.chaos.scene import BUSY, repeating, staged
from tests.chaos.vitals import Vitals

# A loss of data stops all work for a lease time. More of them would leave little to disturb.
_RARE = (*DATA_LOSSES, "restart api")
_DECK = [*ON_ONE_REDIS, *[name for name in ON_ONE_REDIS if name not in _RARE] * 2]
_FAILOVER_DECK = ["fail redis over"] * 3 + ["flush redis", "malformed message", "time aws out"]
_FAILOVER_DECK += ["kill worker", "freeze worker", "terminate worker", "kill watcher", "scale"]
_OUTAGE_SECONDS = (1, 10, 75)


def endurance(folder, options):
    """Rounds of faults on one fleet, each from the next seed and ending at rest."""
    deck = [name for name in _DECK if not (options.keep_redis and name in DATA_LOSSES)]
    with staged(folder, XP_TF_DIR=f"{folder}/work-{{slot}}", **BUSY) as scene:
        scene.rest()
        vitals, ends = Vitals(scene), time.monotonic() + options.minutes * 60
        with repeating(vitals.sample, 3):
            for seed in count(options.seed):
                problems = _round(scene, folder, seed, deck, gap_seconds=4)
                if problems or (time.monotonic() > ends and len(scene.faults) >= options.faults):
                    break
        print(vitals.table())
        _summarise(scene.history())
        print("State locks that were left to a person:", ", ".join(scene.unlocked) or "none")
    return problems + [f"{name} kept growing." for name in vitals.growing()]


def failover(folder, options):
    with staged(folder, redis=SentinelRedis, **BUSY) as scene:
        scene.rest()
        problems = _round(scene, folder, options.seed, _FAILOVER_DECK, gap_seconds=10)
        _summarise(scene.history())
    return problems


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
    return problems


def _round(scene, folder, seed, deck, gap_seconds):
    print(f"Seed {seed}: {len(deck)} faults, at load {os.getloadavg()[0]:.1f}")
    try:
        play(scene, seed, plan(seed, deck), gap_seconds=gap_seconds)
    finally:
        history = scene.history()
        (folder / "history.pickle").write_bytes(pickle.dumps(history))
    calm = history.rests[-1].start - max(fault.end for fault in history.faults)
    print(f"  at rest {calm:.0f} s after the last")
    return list(map(str, violations(history)))


def _summarise(history):
    kinds = Counter(fault.name for fault in history.faults)
    print(f"{kinds.total()} faults:", ", ".join(f"{n} {name}" for name, n in sorted(kinds.items())))
    leases, locks = history.leases, history.locks.values()
    renewals = history.of("renew")
    checked = {
        "runs": len(leases),
        "expired leases": len(history.of("expire")),
        "stale finishes": len(history.of("stale")),
        "epochs": len(history.of("epoch")),
        "leases carried into a new epoch": len(
            {e["token"] for e in renewals if e["epoch"] != leases[e["token"]].grant["epoch"]}
        ),
        "write holds": sum(hold.grant["side"] == "write" for hold in locks),
        "AWS calls": len(history.calls),
        "AWS writes": len(history.writes),
        "applies": len(history.applies),
    }
    print("Checked:", ", ".join(f"{number} {what}" for what, number in checked.items()))


def main():
    stages = {stage.__name__: stage for stage in (recovery, failover, endurance)}
    parser = argparse.ArgumentParser(description="Inject faults, and check the guarantees.")
    parser.add_argument("--stage", choices=stages, action="append", help="default: all")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--minutes", type=float, default=20, help="least length of endurance")
    parser.add_argument("--faults", type=int, default=1000, help="least faults in endurance")
    parser.add_argument(
        "--keep-redis", action="store_true", help="lose no data, which would hide leaked keys"
    )
    parser.add_argument("--keep-logs", action="store_true", help="even if every check passes")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    folder, problems = Path(tempfile.mkdtemp(prefix="reconfleet-soak-")), []
    for name in options.stage or stages:
        print(f"\n== {name}, in {folder / name}")
        problems += stages[name](folder / name, options)
    if problems:
        sys.exit("\n".join(["", *problems, f"The logs and the history are in {folder}."]))
    if not options.keep_logs:
        shutil.rmtree(folder)
    print("\nNo violation.")


if __name__ == "__main__":
    main()
