"""Run the benchmark. A missed target is a result; only a run that went wrong is a failure."""

import argparse
import logging
import os
import platform
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from app.core.errors import FleetError
from app.sandbox.world import Sandbox
from bench.chart import draw
from bench.contenders import BASELINE_PYTHON
from bench.mesh import LATENCY_MS, QUOTAS
from bench.results import KOPF, RUNTIME, Row, Sample, gather, load, save, table
from bench.rig import Options, Rig
from bench.scenarios import cost, routes, widgets, workspaces

Scenario = Callable[[Rig], Iterator[Sample]]

_ROUTES: dict[str, Scenario] = {
    "concurrency": routes.concurrency,
    "calls": routes.calls,
    "rate-limit": routes.rate_limit,
    "resync": routes.resync,
    "gc": routes.gc,
}
_ALL = _ROUTES | {
    "cost": cost.cost,
    "leader": cost.leader,
    "crowd": cost.crowd,
    "replicas": widgets.replicas,
    "latency": widgets.latency,
    "cpu": widgets.cpu,
    "async": widgets.waiting,
    "scale": widgets.scale,
    "workspaces": workspaces.workspaces,
    "confinement": workspaces.confinement,
    "launches": workspaces.launches,
}


def main() -> int:
    given = _arguments()
    logging.disable(logging.WARNING)  # Our own watches complain when a sandbox ends.
    options = Options(given.short, given.repeats, given.controller_cmd, given.baseline, given.peers)
    conditions, failed = _conditions(options), False
    print(conditions, flush=True)
    for name in given.scenarios:
        heading = f"\n## {name}\n\n{_ALL[name].__doc__}\n"
        print(heading, flush=True)
        began, samples = time.monotonic(), given.out / f"{name}.json"
        samples.unlink(missing_ok=True)
        try:
            save(found := _run(_ALL[name], options), samples)
            body = table(found)
        except FleetError as error:
            body, failed = f"FAILED: {error}", True
        body += f"\n\nThat took {time.monotonic() - began:.0f} s."
        print(body, flush=True)
        (given.out / f"{name}.md").write_text(f"{conditions}\n{heading}\n{body}\n")
    saved = (path for name in _ALL if (path := given.out / f"{name}.json").exists())
    if headlines := [row for path in saved for row in load(path) if row.measure.headline]:
        draw(headlines, given.out / "chart.svg")
    print(f"\nEach scenario's latest table, and a chart of them all, are in {given.out}")
    return int(failed)


def _run(scenario: Scenario, options: Options) -> list[Row]:
    """Each scenario has a new sandbox. Its folder is kept if the run fails."""
    home = Path(tempfile.mkdtemp(prefix="reconfleet-bench-"))
    try:
        with Sandbox(home / "sandbox", crds=Path(__file__).parent / "crds") as sandbox:
            rows = gather(scenario(Rig(sandbox, home, options)))
    except FleetError as error:
        raise FleetError(f"{error}\nThe logs are in {home}") from None
    except KeyboardInterrupt:
        shutil.rmtree(home)
        raise SystemExit(130) from None
    shutil.rmtree(home)
    return rows


def _conditions(options: Options) -> str:
    quotas = ", ".join(f"{name} to {number}" for name, number in QUOTAS.items())
    text = (
        f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}. "
        "The control plane, Redis, the controllers and the load all share them.\n"
        f"AWS is simulated: {LATENCY_MS} ms a call, resources active at once, and no rate limit "
        f"unless one is named.\nQuotas raised: {quotas}.\n"
        "A figure is the median of its repeats, with their range."
    )
    if options.baseline:
        text += f"\nThe baseline is the checkout in {options.baseline}."
    caveat = "\nThese sizes only show that the benchmark runs: the targets are for the full ones."
    return text + caveat * options.short


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(_ALL)}")
    add("--short", action="store_true", help="small sizes, run once")
    add("--repeats", type=int, metavar="N", help="in place of each scenario's own number")
    add("--out", type=Path, metavar="DIR", help="default build/bench, or build/bench-short")
    add(
        "--controller-cmd",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="measure this route controller in place of the fleet",
    )
    add(
        "--baseline",
        type=lambda text: Path(text).absolute(),
        metavar="DIR",
        help="another checkout, to alternate with in concurrency, cost, replicas, latency and cpu",
    )
    add(
        "--peers",
        nargs="*",
        choices=(KOPF, RUNTIME),
        default=(KOPF, RUNTIME),
        help="the peers to run beside the engine: by default both, and none if none is named",
    )
    given = parser.parse_args()
    given.out = given.out or Path("build/bench-short" if given.short else "build/bench")
    if given.baseline and given.controller_cmd:
        parser.error("--baseline compares two fleets, so it cannot go with --controller-cmd.")
    if given.baseline and not (given.baseline / BASELINE_PYTHON).is_file():
        parser.error(f"--baseline: run `make install` in {given.baseline}, a checkout of ours.")
    allowed = _ROUTES if given.controller_cmd else _ALL
    given.scenarios = given.scenarios or list(allowed)
    if unknown := [name for name in given.scenarios if name not in allowed]:
        parser.error(f"cannot run {', '.join(unknown)}. Choose from {', '.join(allowed)}.")
    if given.repeats is not None and given.repeats < 1:
        parser.error("--repeats must be 1 or more.")
    if given.controller_cmd and not shutil.which(given.controller_cmd[0]):
        parser.error(f"--controller-cmd: there is no program {given.controller_cmd[0]}.")
    try:
        given.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: cannot use {given.out}: {error.strerror}.")
    return given


if __name__ == "__main__":
    sys.exit(main())
