import os
import sys

import pytest

from app.api import Pending
from tasks.terraform.act.cli.process import Launcher
from tasks.terraform.act.workdir import lock_workdir
from tasks.terraform.model import limits
from tasks.terraform.model.errors import WorkspaceError

STUBBORN = """
import pathlib, signal, time
signal.signal(signal.SIGTERM, lambda *_: print("signalled", flush=True))
pathlib.Path("ready").touch()
while not pathlib.Path("release").exists():
    time.sleep(0.01)
"""


def run(directory, program, watch=lambda: None, grace_seconds=120):
    launcher = Launcher(dict(os.environ), directory)
    return launcher.run([sys.executable, "-c", program], directory, watch, grace_seconds)


def test_a_child_gets_one_signal_however_often_it_is_objected_to(tmp_path):
    objections = []

    def watch():
        if (tmp_path / "ready").exists():
            objections.append(Pending("stop"))
        if len(objections) == 4:
            (tmp_path / "release").touch()
        return objections[-1] if objections else None

    finished = run(tmp_path, STUBBORN, watch)
    assert (finished.code, finished.stdout) == (0, b"signalled\n")
    assert finished.interruption is objections[0]


def test_a_child_that_ignores_its_signal_is_killed_after_the_grace(tmp_path):
    def watch():
        return Pending("stop") if (tmp_path / "ready").exists() else None

    assert run(tmp_path, STUBBORN, watch, grace_seconds=0.2).crashed


def test_a_child_writes_to_files_in_a_session_of_its_own(tmp_path):
    program = (
        "import os, stat; print(stat.S_ISREG(os.fstat(1).st_mode), os.getsid(0) == os.getpid())"
    )
    assert run(tmp_path, program).stdout == b"True True\n"


def test_endless_output_stops_the_child(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OUTPUT_BYTES", 4096)
    finished = run(tmp_path, "import time\nwhile True: print('x' * 999); time.sleep(0.001)")
    assert "more than the limit of 4 KiB" in str(finished.interruption)


def test_a_value_that_no_command_line_can_hold_is_explained(tmp_path):
    with pytest.raises(WorkspaceError, match="to varFiles"):
        run(tmp_path, "nul\0")


def test_a_work_directory_has_one_holder_and_keeps_its_token(tmp_path):
    with (
        lock_workdir(tmp_path, "uid") as first,
        pytest.raises(Pending),
        lock_workdir(tmp_path, "uid"),
    ):
        pass
    with lock_workdir(tmp_path, "uid") as second:
        assert second.token == first.token
        second.remove()
    with lock_workdir(tmp_path, "uid") as third:
        assert third.token != first.token


def test_a_directory_that_is_held_for_too_long_is_reported(tmp_path):
    with (
        lock_workdir(tmp_path, "uid"),
        pytest.raises(WorkspaceError, match="long past the timeout"),
    ):
        lock_workdir(tmp_path, "uid", stale_after_seconds=-1).__enter__()
