"""status, explain, requeue and doctor, against a running fleet."""

import json
import os
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from app.cli import main
from app.core.keys import SHARDS, Kind
from app.core.priority import Priority
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import WorkQueue
from app.fleet.store import RedisStore
from app.fleet.survey import Survey
from app.sandbox.fleet import LocalFleet, log_lines, replica_name
from app.settings import Settings
from tests.integration.engine.conftest import CONTROLLERS
from tests.support.fleet import scrape
from tests.support.waiting import until

pytestmark = pytest.mark.slow


class Done(NamedTuple):
    code: int
    text: str


@pytest.fixture(scope="module")
def fleet(probe_fleet):
    with probe_fleet(PROBE_LIMIT="1") as running:
        yield running


@pytest.fixture
def reconfleet(fleet, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, **env):
        monkeypatch.setattr(sys, "argv", ["reconfleet", *arguments])
        environment = mock.patch.dict(os.environ, fleet.env | {"COLUMNS": "200"} | env)
        with environment, pytest.raises(SystemExit) as ended:
            main()
        code = ended.value.code
        return Done(1, code) if isinstance(code, str) else Done(code, capsys.readouterr().out)

    return run


def test_status_shows_replicas_and_keys(reconfleet, probes, fleet):
    probes.put("bad", "Other", fail="[bold]\x1b[2J", permanent=True)
    probes.put("slow", gate="g")
    until(lambda: probes.runs("start", name="slow"))
    probes.put("next")

    def everything_shows():
        status = json.loads(reconfleet("status", "--json").text)
        assert [entry["key"].split("/")[-1] for entry in status["running"]] == ["slow"]
        assert [entry["error"] for entry in status["failing"]] == ["[bold]\x1b[2J"]
        assert {c["name"]: c["depth"] for c in status["controllers"]} == {"other": 0, "probe": 1}
        assert [entry["message"] for entry in status["stalled"]] == ["[bold]\x1b[2J"]
        assert status["problems"] == []
        return status

    [replica] = until(everything_shows)["replicas"]
    assert replica["name"] == replica_name(fleet.workers[0])
    assert replica["shards"] == {lane: list(range(SHARDS)) for lane in ("probe", "other")}
    text = reconfleet("status").text
    assert "[bold]\\x1b[2J" in text
    assert "Lock: free" in text
    assert text.count("STALLED") == 2
    labels = f'name="other",object_namespace="{probes.namespace}"'
    assert f"reconfleet_stalled_keys{{{labels}}} 1.0" in scrape(fleet.watchers[0])

    where = ("-n", probes.namespace)
    assert f"running on {replica['name']}" in reconfleet("explain", "probe", "slow", *where).text
    assert "place 1 of 1" in reconfleet("explain", "Probes/next", *where).text
    failing = reconfleet("explain", "others.test.reconfleet.io", "bad", *where).text
    assert "Last error    [bold]" in failing
    assert "Stalled       [bold]" in failing
    assert "Next attempt  in 10 h" in failing
    probes.open("g")


def test_a_worker_takes_an_express_key_before_older_urgent_ones(probes, fleet):
    store = RedisStore(Settings(redis_url=fleet.env["REDIS_URL"]))
    probes.put("slow", gate="g")
    until(lambda: probes.runs("start", name="slow"))
    for name in "abcz":
        probes.put(name, value=1)
    until(lambda: Survey(store).depth("probe") == 4)
    key = Kind("test.reconfleet.io", "Probe").key(probes.namespace, "z")
    WorkQueue(store).add(key, Priority.EXPRESS)
    probes.open("g")
    probes.settle()
    assert [run["name"] for run in probes.runs("start")][:2] == ["slow", "z"]


def test_requeue_runs_one_object_or_a_kind(reconfleet, probes):
    for name in "ab":
        probes.put(name, value=1)
    until(lambda: len(probes.runs("end")) == 2)
    done = reconfleet("requeue", "probe", "a", "-n", probes.namespace)
    assert done == (0, f"Probe {probes.namespace}/a requeued\n")
    until(lambda: len(probes.runs("end")) == 3)
    assert reconfleet("requeue", "probes", "-A").code == 0
    until(lambda: sorted(run["name"] for run in probes.runs("end")) == list("aaabb"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("explain", "probe", "absent"), "no Probe named 'absent' in the namespace default"),
        (("explain", "probe", "../../secrets"), "no Probe named"),
        (("explain", "probe"), "Name the object too"),
        (("requeue", "pod"), "It runs: other, probe."),
    ],
)
def test_a_wrong_name_gets_a_message_and_exit_code_1(reconfleet, arguments, message):
    code, text = reconfleet(*arguments)
    assert (code, message in text) == (1, True)


def test_doctor_passes_a_sound_setup_and_warns_of_controllers_that_no_watcher_has(reconfleet):
    code, text = reconfleet("doctor", CONTROLLERS=f"lattice,terraform,{CONTROLLERS}")
    others = [line for line in text.splitlines() if not line.startswith(("ok", " "))]
    warned = ["Teams' approvals", "lattice: watched", "terraform: watched"]
    assert (code, others) == (0, [f"warn  {check}" for check in warned]), text


def test_a_second_fleet_on_the_database_is_refused_and_the_first_works_on(
    reconfleet, fleet, probes, tmp_path
):
    def said(process, words):
        return any(words in line["msg"] for line in log_lines(process))

    theirs = {"POD_NAMESPACE": probes.namespace}
    with LocalFleet(fleet.env | theirs, tmp_path / "second") as second:
        watcher = second.add_watcher(CONTROLLERS="terraform")
        until(lambda: said(watcher, "is refused"))
        worker = second.add_worker()
        until(lambda: said(worker, "is refused"))
        probes.put("a", value=1)
        probes.settle()
        status = json.loads(reconfleet("status", "--json").text)
        [problem] = status["problems"]
        assert f"fleet in the namespace {probes.namespace} is refused" in problem
        assert len(status["replicas"]) == 1
        code, text = reconfleet("doctor", **theirs)
        assert (code, problem in text) == (1, True)


def test_routing_that_another_watcher_overwrote_is_put_back_with_the_dropped_keys(fleet, probes):
    store = RedisStore(Settings(redis_url=fleet.env["REDIS_URL"]))
    probes.put("a", value=1)
    probes.settle()
    publish_placements(store, {Kind("example.org", "Theirs"): Placement("theirs", "theirs")})
    probes.put("a", value=2)
    probes.settle()
    assert "lacks Theirs.example.org, whose keys are dropped" in fleet.watchers[0].log_text()


def test_doctor_gives_a_remedy_for_each_failure(reconfleet, sandbox, tmp_path):
    sandbox.kubectl("create", "serviceaccount", "powerless")
    token = sandbox.kubectl("create", "token", "powerless").strip()
    config = json.loads(sandbox.kubectl("config", "view", "--raw", "--output=json"))
    config["users"][0]["user"] = {"token": token}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    code, text = reconfleet(
        "doctor",
        CONTROLLERS="terraform",
        KUBECONFIG=str(tmp_path / "kubeconfig"),
        REDIS_URL=f"redis://127.0.0.1:{sandbox.free_port()}",
        TERRAFORM_BINARY="absent",
    )
    assert code == 1
    for remedy in ("Check REDIS_URL", "watch workspaces.tf.upbound.io", "TERRAFORM_BINARY"):
        assert remedy in text
