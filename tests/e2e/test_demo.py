"""The demo, as a user runs it, and Flower while it is up."""

import re
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request

import pytest

from app.sandbox.fleet import fetch
from app.sandbox.process import Process
from tests.support.waiting import until


@pytest.mark.timeout(600)
def test_the_demo_checks_its_result_and_flower_shows_the_work(tmp_path):
    (tmp_path / "tasks.py").write_text("raise SystemExit('the user\\'s own tasks.py was imported')")
    argv = [Path(sys.executable).with_name("reconfleet"), "demo", "--keep"]
    with Process("demo", argv, None, tmp_path / "log", cwd=tmp_path) as demo:
        until(lambda: "Ctrl-C" in demo.log_text() or not demo.running, seconds=500)
        said = demo.log_text()
        assert "All correct" in said
        assert "ran on web identity, as on EKS: STS gave them 3 sessions" in said
        shares = re.findall(r"^(\S+) +(\d+) +\d+ +\d+ +\d+ *$", said, re.MULTILINE)
        assert len(shares) == 3
        assert all(int(routes) > 0 for _, routes in shares)
        ran = re.findall(r"^(\S+) +(\S+) +\S+ +(\w+) +Hello, \2 *$", said, re.MULTILINE)
        assert len(ran) == 7
        assert {(scope, how) for scope, _, how in ran} == {
            ("team-a", "confined"),
            ("team-b", "confined"),
            ("(cluster)", "trusted"),
        }

        page, flower = re.search(r"((http://127\.0\.0\.1:\d+)/fleet)", said).groups()
        until(lambda: all(name in fetch(page) for name, _ in shares))
        until(lambda: all(name in fetch(f"{flower}/workers?json=1") for name, _ in shares))
        until(lambda: "httproute.63" in fetch(f"{flower}/broker"))
        table = "draw=1&start=0&length=500&search[value]=&order[0][column]=0&order[0][dir]=asc"
        tasks = fetch(f"{flower}/tasks/datatable?{table}&columns[0][data]=name")
        assert "HTTPRoute default/web-" in tasks.replace("\\/", "/")
        with pytest.raises(HTTPError) as refusal:
            fetch(Request(f"{flower}/api/worker/shutdown/celery@{shares[0][0]}", method="POST"))
        assert refusal.value.code in (401, 403)
        assert demo.stop() == 0
