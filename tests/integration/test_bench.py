"""The benchmark runs, and judges its figures fairly. No test here depends on a time."""

import sys

import pytest

from bench.mesh import Mesh
from bench.results import Measure, Sample, gather, table
from bench.rig import BenchError, Options, Rig


@pytest.mark.slow
def test_routes_are_timed_and_a_wrong_result_is_refused(sandbox, tmp_path):
    with Mesh(Rig(sandbox, tmp_path, Options()), 3, 0) as mesh:
        with mesh.controller(1, 2) as running:
            assert mesh.create_routes(running.check) > 0
            assert list(running.cpu_seconds()) == ["watcher", "worker", "Redis"]
        assert len(set(mesh.verify().values())) == 3
        mesh.replace_endpoint(mesh.names[1])
        with pytest.raises(BenchError, match="route-0-1 should lead to"):
            mesh.verify()


@pytest.mark.slow
def test_an_outside_controller_gets_the_settings_and_its_end_is_reported(sandbox, tmp_path):
    program = "import os; exit('slots: ' + os.environ['ROUTE_MAX_CONCURRENT_RECONCILES'])"
    rig = Rig(sandbox, tmp_path, Options(controller_cmd=[sys.executable, "-c", program]))
    with (
        Mesh(rig, 1, 0) as mesh,
        pytest.raises(BenchError, match="slots: 15"),
        mesh.controller(3, 5),
    ):
        pass


def test_a_target_for_the_worst_repeat_is_missed_by_one_bad_repeat():
    used = Measure("Used", at_least=92, worst=True)
    [row] = gather(Sample(used, "ours", value) for value in (95, 65, 96))
    assert row.verdict == "MISSED"


def test_the_table_shows_spread_misses_and_losses():
    latency, gain = Measure("Latency", "ms", at_most=50), Measure("Gain", at_least=4)
    samples = [Sample(latency, "ours", value) for value in (40, 10, 20)]
    samples += [Sample(latency, "peer", 5), Sample(gain, "ours", 3.9), Sample(gain, "peer", 1)]
    assert table(gather(samples)).splitlines()[2:] == [
        "| Latency (ms) | 20 (10-40) | 5    | ≤ 50   | met, behind peer |",
        "| Gain         | 3.9        | 1    | ≥ 4    | MISSED           |",
    ]
