"""Settings, `.env` and CONTROLLERS."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from app.api.lanes import chosen_lanes, lane_limits, placements_of
from app.api.loading import load_controllers, setting_names
from app.core.errors import FleetError
from app.core.keys import Kind
from app.fleet.store import RedisStore
from app.settings import Settings, near_misses

BIN = Path(sys.executable).parent
LATTICE = {
    "REGION": "us-west-2",
    "CLUSTER_NAME": "c",
    "CLUSTER_VPC_ID": "vpc-0123456789abcdef0",
    "KUBECONFIG": "absent",
}
CONTROLLER = """
from app.api import Controller
things = Controller("example.org/v1", "Thing")
things.reconcile(lambda thing, ctx: None)
"""


@pytest.fixture(autouse=True)
def _clean_slate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with mock.patch.dict(os.environ, clear=True):
        yield


@pytest.mark.parametrize(
    "content",
    [
        b"METRICS_PORT=9\nLOG_LEVEL=debug\n",
        b"METRICS_PORT=9\r\nLOG_LEVEL=debug\r\n",
        b"METRICS_PORT=9\rLOG_LEVEL=debug\r",
        b"\xef\xbb\xbfMETRICS_PORT=9\nLOG_LEVEL=debug",
        b"METRICS_PORT=\"9\"\nLOG_LEVEL='debug'\n",
        b"  METRICS_PORT = 9  \n\n# a note\nLOG_LEVEL=DEBUG # loud\n",
        b"export METRICS_PORT=9\nexport LOG_LEVEL=debug\nHEALTH_PORT=\n",
    ],
)
def test_any_form_of_dotenv_reads_like_a_clean_one(content):
    Path(".env").write_bytes(content)
    settings = Settings.load()
    assert (settings.metrics_port, settings.log_level, settings.health_port) == (9, "debug", 8081)


def test_a_dotenv_in_another_encoding_is_refused_by_name():
    Path(".env").write_text("METRICS_PORT=9", encoding="utf-16")
    with pytest.raises(FleetError, match=r"\.env is not UTF-8 text"):
        Settings.load()


def test_the_environment_wins_unless_it_is_empty():
    Path(".env").write_text("METRICS_PORT=1\nHEALTH_PORT=2\n")
    os.environ.update(METRICS_PORT="3", HEALTH_PORT="", DEV_MODE="")
    settings = Settings.load()
    assert (settings.metrics_port, settings.health_port, settings.dev_mode) == (3, 2, False)


def test_a_bad_redis_url_is_named_without_its_password():
    os.environ["REDIS_URL"] = "http://:hunter2@127.0.0.1:6379"
    with pytest.raises(FleetError, match=r"REDIS_URL='http://\*\*\*@127.0.0.1:6379'.*redis://"):
        Settings.load()


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        *((f"redis://fleet:hunter{mark}two@127.0.0.1", "Percent-encode") for mark in ";/?#["),
        ("redis://fleet:12/hunter@127.0.0.1", "Percent-encode"),
        ("sentinel://127.0.0.1;sentinel://:hunter;two@127.0.0.1", "Percent-encode"),
        ("redis://127.0.0.1?password=hunter", "before the host"),
        ("redis://127.0.0.1?password=hunter@two", "before the host"),
        ("redis://:hunter@127.0.0.1?timeout=5", "Remove the options"),
        ("rediss://127.0.0.1?ssl_pasword=hunter", "Remove the options"),
        ("redis://fleet:hunter", "Set it to redis://"),
        ("fleet:hunter@127.0.0.1", "Set it to redis://"),
    ],
)
def test_a_bad_redis_url_gets_its_remedy_and_shows_no_part_of_the_password(url, remedy):
    os.environ["REDIS_URL"] = url
    with pytest.raises(FleetError, match=f"^REDIS_URL=.*{remedy}") as refused:
        Settings.load()
    assert not re.search("hunter|two", str(refused.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://fleet:hunter%3Btwo@127.0.0.1:1/2", "redis://***@127.0.0.1:1/2"),
        ("redis://:hunter@two@[::1]:1", "redis://***@[::1]:1"),
        ("rediss://127.0.0.1:1?ssl_password=hunter", "rediss://127.0.0.1:1?***"),
        ("sentinel://:p@127.0.0.1;sentinel://[::1]", "sentinel://***@127.0.0.1;sentinel://[::1]"),
    ],
)
def test_a_good_redis_url_is_shown_without_its_password(url, shown):
    assert RedisStore(Settings(redis_url=url)).address == shown


def test_a_plug_in_keeps_its_lane_unless_another_controller_has_it():
    Path("namesake.py").write_text(CONTROLLER.replace('"Thing"', '"Workspace", concurrency=50'))
    alone, together = (load_controllers(f"namesake:things,{more}") for more in ("", "terraform"))
    assert lane_limits(alone) == {"workspace": 50}
    limits = lane_limits(together)
    assert (limits["workspace"], limits["workspace.example.org"]) == (1, 50)

    kind = Kind("example.org", "Workspace")
    for worker, watcher in ((alone, together), (together, alone)):
        assert chosen_lanes(worker, placements_of(watcher))[kind] == watcher[kind].lane


def test_a_near_miss_gets_a_warning_and_an_ordinary_variable_none():
    given = ["ROUTE_MAX_CONCURRENT_RECONCILE", "REDIS_URI", "AWS_REGION", "PATH", "REDIS_PORT"]
    assert list(near_misses(given, setting_names())) == [
        "REDIS_URI is not a setting, and is ignored. Did you mean REDIS_URL?",
        "ROUTE_MAX_CONCURRENT_RECONCILE is not a setting, and is ignored. "
        "Did you mean ROUTE_MAX_CONCURRENT_RECONCILES?",
    ]


@pytest.mark.parametrize("value", ["abc", "0", "-1", "2.5", "5.0", "501"])
def test_a_bad_concurrency_is_refused_by_name(value):
    os.environ.update(LATTICE, ROUTE_MAX_CONCURRENT_RECONCILES=value)
    wanted = f"ROUTE_MAX_CONCURRENT_RECONCILES='{value}' is not allowed.* 1 to 500"
    with pytest.raises(FleetError, match=wanted):
        load_controllers("lattice")


@pytest.mark.parametrize("command", [["reconfleet", "worker"], ["celery", "-A", "app", "worker"]])
def test_a_bad_setting_stops_a_worker_with_one_line(command):
    env = LATTICE | {"ROUTE_MAX_CONCURRENT_RECONCILES": "2.5"}
    done = subprocess.run([BIN / command[0], *command[1:]], env=env, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.split("=")[0]) == (1, "ROUTE_MAX_CONCURRENT_RECONCILES")


@pytest.mark.parametrize("flags", [["-c", "1"], ["-Q", "httproute.0"], ["-P", "solo"]])
def test_celery_options_that_would_break_the_lanes_are_refused(flags):
    argv = [BIN / "celery", "-A", "app", "worker", *flags]
    done = subprocess.run(argv, env=LATTICE, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"Drop {flags[0]}" in done.stderr


def test_the_guarantees_give_the_backoff_cap_that_the_built_in_controllers_have():
    os.environ.update(LATTICE)
    [cap] = {found.backoff_cap_seconds for found in load_controllers("lattice,terraform").values()}
    page = (Path(__file__).parents[3] / "docs/explanation/guarantees.md").read_text()
    assert f"the cap: {cap / 60:g} minute for routes and Workspaces" in page


def test_one_controller_needs_no_setting_of_the_other():
    assert {kind.group for kind in load_controllers("terraform")} == {
        "tf.upbound.io",
        "tf.m.upbound.io",
        "opentofu.upbound.io",
        "opentofu.m.upbound.io",
        "reconfleet.io",
    }


@pytest.mark.parametrize("module", ["my_things", "tasks", "app"])
def test_a_controller_in_the_current_folder_loads_without_shadowing_ours(module):
    Path(f"{module}.py").write_text(CONTROLLER)
    kinds = {kind.name for kind in load_controllers(f"{module}:things, terraform")}
    assert {"Thing", "Workspace"} <= kinds


@pytest.mark.parametrize(
    ("source", "entry", "message"),
    [
        (None, "latice", "Use lattice, terraform or module:object"),
        (None, "absent:things", "There is no module absent"),
        ("import nonesuch", "a:things", r"a\.py, line 1: ModuleNotFoundError.*nonesuch"),
        ("def (", "b:things", r"SyntaxError.*b\.py, line 1"),
        (CONTROLLER, "c:thing", "has no thing. Its controllers are: things"),
        ("things = 3", "d:things", "not a Controller"),
        (CONTROLLER.rpartition("things.")[0], "e:things", "no function marked with `reconcile`"),
        (CONTROLLER.replace('"Thing"', '"things"'), "f:things", "line 3.*'things' is not a kind"),
    ],
)
def test_a_controller_that_cannot_load_says_why(source, entry, message):
    if source:
        Path(f"{entry.partition(':')[0]}.py").write_text(source)
    with pytest.raises(FleetError, match=f"CONTROLLERS: cannot use '{entry}'.*{message}"):
        load_controllers(entry)
