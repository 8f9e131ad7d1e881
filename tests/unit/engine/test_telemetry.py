"""The fields of a log line, and the ports for metrics and health."""

import json
import logging
import re
import socket

import pytest

from app import telemetry
from app.core.errors import FleetError
from app.sandbox.fleet import fetch
from app.settings import Settings

log = logging.getLogger("controller")


@pytest.fixture
def start_logging(monkeypatch, capsys):
    """Returns a function that reads what has been logged since."""
    level = logging.root.level

    def start(**settings):
        monkeypatch.setattr(logging.root, "handlers", [])
        telemetry.set_up_logging(Settings(pod_name="w", **settings))
        return lambda: capsys.readouterr().err

    yield start
    logging.root.setLevel(level)
    logging.captureWarnings(False)


def test_a_line_has_the_runs_fields_and_its_own_but_not_celerys_data(start_logging):
    read = start_logging()
    with telemetry.log_fields(key="k", shard=3):
        log.warning("%d%%", 5, extra={"event": "e", "kinds": {1}, "data": "arguments"})
    log.info("after")
    during, after = map(json.loads, read().splitlines())
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}\+00:00", during.pop("ts"))
    assert during == {
        "level": "warning",
        "msg": "5%",
        "replica": "w",
        "key": "k",
        "shard": 3,
        "event": "e",
        "kinds": "{1}",
    }
    assert list(after) == ["ts", "level", "msg", "replica"]


def test_an_error_has_its_stacktrace_on_the_same_line(start_logging):
    read = start_logging()
    log.error("failed", exc_info=ValueError("why"))
    line = json.loads(read())
    assert list(line) == ["ts", "level", "msg", "replica", "stacktrace"]
    assert line["stacktrace"] == "ValueError: why"


def test_dev_mode_prints_the_same_fields_for_a_person(start_logging):
    read = start_logging(dev_mode=True)
    log.error("failed", extra={"key": "k"}, exc_info=ValueError("why"))
    assert re.fullmatch(r"[\d:]{8}\.\d{3} \[error +\] failed +key=k\nValueError: why\n", read())


def serve(**settings):
    ports = {"metrics_port": 0, "health_port": 0}
    telemetry.serve(Settings(**ports | settings), alive=lambda: None, ready=lambda: None)


@pytest.mark.parametrize(("address", "host"), [("127.0.0.1", "127.0.0.1"), ("::1", "[::1]")])
def test_port_zero_takes_a_free_port_and_logs_it(start_logging, address, host):
    read = start_logging()
    serve(bind_address=address)
    said = json.loads(read())
    assert "python_info" in fetch(f"http://{host}:{said['metrics_port']}/metrics")
    assert fetch(f"http://{host}:{said['health_port']}/readyz") == "ok\n"


@pytest.mark.parametrize("setting", ["metrics_port", "health_port"])
def test_a_port_that_is_taken_is_named_with_the_remedy(setting):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(FleetError) as refusal:
            serve(bind_address="127.0.0.1", **{setting: port})
    assert str(refusal.value) == (
        f"Cannot listen on {setting.upper()}={port} at BIND_ADDRESS=127.0.0.1: "
        "Address already in use. Choose another port, or 0 for any free one."
    )
