import os
import select
import signal
import sys
import threading

import pytest

from app.sandbox.errors import SandboxError
from app.sandbox.process import Process


def python(tmp_path, code, **options):
    return Process("child", [sys.executable, "-uc", code], None, tmp_path / "child.log", **options)


@pytest.fixture
def fifo(tmp_path):
    """A pipe whose reader sees the end only when every process that holds it has died."""
    path = tmp_path / "fifo"
    os.mkfifo(path)
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([reader], [], [], 60)[0], "a holder of the pipe is still alive"
        return os.read(reader, 100)

    yield path, read
    os.close(reader)


def test_children_and_grandchildren_die_with_a_parent_killed_by_sigkill(tmp_path, fifo):
    path, read = fifo
    script = 'exec >"$0"; sleep 600 & echo up; wait'
    code = (
        "import pathlib, time; from app.sandbox.process import Process;"
        f"child = Process('sh', ['sh', '-c', {script!r}, {str(path)!r}], None,"
        f" pathlib.Path({str(tmp_path / 'inner.log')!r})).start(); time.sleep(600)"
    )
    with python(tmp_path, code) as parent:
        assert read() == b"up\n"
        parent.signal(signal.SIGKILL)
        assert read() == b""


def test_a_child_outlives_the_thread_that_started_it(tmp_path):
    child = python(tmp_path, "import time; time.sleep(0.5); raise SystemExit(7)")
    starter = threading.Thread(target=child.start)
    starter.start()
    starter.join()
    assert child.wait(60) == 7
    child.kill()


def test_stop_kills_a_child_that_ignores_sigterm(tmp_path):
    code = "import signal, time; signal.signal(15, signal.SIG_IGN); print('up'); time.sleep(600)"
    child = python(tmp_path, code, ready=lambda: "up" in child.log_text())
    assert child.start().stop(grace_seconds=0.1) == -signal.SIGKILL


def test_stop_lets_a_frozen_child_end_gracefully(tmp_path):
    code = (
        "import signal, time; signal.signal(15, lambda *_: exit(3)); print('up'); time.sleep(600)"
    )
    child = python(tmp_path, code, ready=lambda: "up" in child.log_text())
    child.start()
    child.signal(signal.SIGSTOP)
    assert child.stop() == 3


def test_the_pid_is_the_programs_own_and_a_restart_keeps_the_log(tmp_path):
    code = "import os, time; print(os.getpid()); time.sleep(600)"
    child = python(tmp_path, code, ready=lambda: f"{child.pid}\n" in child.log_text())
    with child:
        first = child.pid
        child.restart()
        assert child.log_text().split() == [str(first), str(child.pid)]


def test_arguments_are_never_read_by_a_shell(tmp_path):
    words = ["$(id)", "a b", "*", "", "';"]
    with Process("printf", ["printf", "%s|", *words], None, tmp_path / "log") as child:
        child.wait(60)
    assert child.log_text() == "|".join(words) + "|"


def test_a_child_that_dies_while_starting_is_reported_with_its_last_words(tmp_path):
    child = python(tmp_path, "print('port taken'); exit(2)", ready=lambda: False)
    with pytest.raises(SandboxError, match=r"(?s)child exited with code 2.*port taken"), child:
        pass
