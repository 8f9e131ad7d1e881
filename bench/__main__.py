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
from bench.mesh import LATENCY_MS, QUOTAS
from bench.results import KOPF, RUNTIME, Row, Sample, gather, table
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
    report, rows, failed = [_conditions(options)], list[Row](), False
    print(report[0], flush=True)
    for name in given.scenarios:
        print(f"\n## {name}\n\n{_ALL[name].__doc__}\n", flush=True)
        began = time.monotonic()
        try:
            found = _run(_ALL[name], options)
            rows += found
            body = table(found)
        except FleetError as error:
            body, failed = f"FAILED: {error}", True
        print(f"{body}\n\nThat took {time.monotonic() - began:.0f} s.", flush=True)
        report.append(f"## {name}\n\n{_ALL[name].__doc__}\n\n{body}")
        (given.out / "results.md").write_text("\n\n".join(report) + "\n")
    print(f"\nThe tables are in {given.out / 'results.md'}")
    if headlines := [row for row in rows if row.measure.headline]:
        draw(headlines, given.out / "chart.svg")
        print(f"The chart is in {given.out / 'chart.svg'}")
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
        text += f"\nThe baseline is the checkout in {options.baseline}, on this one's libraries."
    caveat = "\nThese sizes only show that the benchmark runs: the targets are for the full ones."
    return text + caveat * options.short


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"any of {', '.join(_ALL)}")
    add("--short", action="store_true", help="small sizes, run once")
    add("--repeats", type=int, metavar="N", help="in place of each scenario's own number")
    add("--out", type=Path, default=Path("build/bench"), metavar="DIR", help="default %(default)s")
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
    if given.baseline and given.controller_cmd:
        parser.error("--baseline compares two fleets, so it cannot go with --controller-cmd.")
    if given.baseline and not (given.baseline / "bench/peers/on_reconfleet.py").is_file():
        parser.error(f"--baseline: {given.baseline} is not a checkout of reconfleet.")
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
