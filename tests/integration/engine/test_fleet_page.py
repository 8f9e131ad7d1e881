"""The Fleet page over HTTP, behind a login and a URL prefix. tests/browser uses it in a browser."""

import base64
import html
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.request import Request

import pytest
from flower import urls
from tornado.routing import URLSpec

from app.api.fleet import Fleet
from app.dashboard.handlers import addresses
from app.reports.explain import explain_lines
from app.reports.status import read_status
from app.reports.targets import find_object
from app.sandbox.fleet import fetch
from app.settings import Settings
from tests.support.page import CONTROLLERS, HTML, refusal, text
from tests.support.waiting import until

pytestmark = pytest.mark.slow

LOGIN = {"Authorization": f"Basic {base64.b64encode(b'me:word').decode()}"}


@pytest.fixture(scope="module")
def host(sandbox, probe_fleet):
    with probe_fleet(CONTROLLERS=CONTROLLERS) as fleet:
        port = sandbox.free_port()
        fleet.add_flower(port, FLOWER_BASIC_AUTH="me:word", FLOWER_URL_PREFIX="ops")
        fleet.wait_ready()
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def get(host):
    return lambda path: fetch(Request(host + path, headers=LOGIN))


@pytest.fixture
def fleet(sandbox):
    env = sandbox.env
    where = {"redis_url": env["REDIS_URL"], "kubeconfig": env["KUBECONFIG"]}
    return Fleet(Settings(controllers=CONTROLLERS, **where))


@pytest.fixture
def follow(get):
    """Search the page, and open the first result."""

    def open_first(search):
        pattern = r'href="(/ops/fleet/(?:object|approval)\?[^"]+)"'
        link = until(lambda: re.search(pattern, get(f"/ops/fleet?q={search}")))
        return get(html.unescape(link[1]))

    return open_first


def test_every_address_asks_for_the_login_has_the_prefix_and_only_reads(host):
    for address in addresses(None):
        path = address.reverse(*["fleet.js"] * address.regex.groups)
        assert refusal(f"{host}/ops{path}").code == 401
        assert refusal(Request(host + path, headers=LOGIN)).code == 404
        assert refusal(Request(f"{host}/ops{path}", b"", LOGIN)).code == 405


def test_no_address_of_flower_but_the_health_check_opens_without_the_password(host):
    patterns = [a.regex.pattern if isinstance(a, URLSpec) else a[0] for a in urls.handlers]
    paths = {
        "/ops" + re.sub(r"\(?\.[+*]\)?", "/x", p).strip("$?").replace("//", "/") for p in patterns
    }
    assert {"/ops/metrics", "/ops/task/x", "/ops/api/tasks", "/ops/x"} < paths
    paths |= {"/ops/static/js/flower.js", "/favicon.ico", "/robots.txt"}
    assert fetch(f"{host}/ops/healthcheck") == "OK"
    assert refusal(f"{host}/ops/login").code == 404  # It is there only for OAuth.
    for path in paths - {"/ops/healthcheck", "/ops/login/"}:
        for method in ("GET", "POST", "OPTIONS"):
            assert refusal(Request(host + path, method=method)).code == 401, (method, path)


def test_a_healthy_object_is_found_and_links_to_its_own_tasks_alone(get, follow, probes):
    for name in ("web-10", "web-1"):
        probes.put(name, log="")
    where = f"namespace={probes.namespace}"
    until(lambda: text(get(f"/ops/fleet?{where}")).count("idle Probe") == 2)
    assert "no objects in this namespace" in text(get("/ops/fleet?namespace=other"))

    def its_tasks():
        return re.findall(r'href="(/ops/task/[^"]+)"', follow(f"web-1&{where}"))

    for task in until(its_tasks):
        assert f"{probes.namespace}/web-1 " in text(get(task))
    metrics = get("/ops/metrics")
    assert 'task="Probe"' in metrics
    assert "web-1" not in metrics


def test_a_mistyped_name_gets_the_nearest_names_and_stays_typed(get, probes):
    probes.put("checkout")
    near = f"The nearest names: Probe {probes.namespace}/checkout"
    until(lambda: near in text(get("/ops/fleet?q=chekout")))
    page = get("/ops/fleet/object?kind=Probe.test.reconfleet.io&namespace=x&name=chekout")
    assert f"The cluster has no Probe x/chekout. {near}" in text(page)
    assert 'value="chekout"' in page
    assert "Shard" not in page


def test_all_that_the_page_loads_comes_from_flower_under_the_prefix(get):
    page = get("/ops/fleet")
    loaded = re.findall(r'<(?:script|link|img|form)[^>]* (?:src|href|action)="([^"]+)"', page)
    assert "/ops/fleet/static/fleet.js" in loaded
    assert all(path.startswith("/ops/") for path in loaded)
    assert ".fleet" in get("/ops/fleet/static/fleet.css")


def test_flowers_own_pages_have_the_tab(get):
    assert 'href="/ops/fleet"' in get("/ops/workers")


def test_status_json_is_what_the_command_prints(get, fleet):
    def they_agree():
        assert json.loads(get("/ops/fleet/status.json")) == read_status(fleet)
        return "Healthy" in text(get("/ops/fleet"))

    until(they_agree)


def test_a_failing_object_leads_to_its_explanation_and_logs(get, follow, probes, fleet):
    probes.put("bad", fail=f"error {HTML}", log=f"log {HTML}\x1b", obstacles=[f"wall {HTML}"])
    page = text(follow("failing+BAD"))
    lines = explain_lines(fleet, find_object(fleet, "probe", "bad", probes.namespace))
    for name in ("Shard", "Owner", "Last error", "In the way"):
        assert f"{name} {dict(lines)[name]}" in page
    assert f"wall {HTML}" in page
    assert f"log {HTML}\\x1b" in page
    assert f"reconfleet requeue probe.test.reconfleet.io/bad -n {probes.namespace}" in page
    assert f"error {HTML}" in text(get("/ops/fleet"))
    assert "/bad" not in text(get("/ops/fleet?q=unrelated"))


def test_a_waiting_change_is_shown_whole_with_the_command_that_allows_it(
    get, follow, probes, fleet, sandbox
):
    probes.put("risky", plan=f"- destroy {HTML}")
    page = text(follow("approval+risky"))
    [id_] = [a["id"] for a in read_status(fleet)["approvals"] if "risky" in a["summary"]]
    own = text(
        get(
            f"/ops/fleet/object?kind=Probe.test.reconfleet.io&namespace={probes.namespace}&name=risky"
        )
    )
    for shown in (page, own):
        assert f"- destroy {HTML}" in shown
        assert f"reconfleet approve {id_}" in shown
    assert "The plug-in page could not read its logs" in own
    approve = [Path(sys.executable).with_name("reconfleet"), "approve", id_]
    subprocess.run(approve, env=os.environ | sandbox.env, check=True)
    after = until(
        lambda: re.search(
            r"Approved By .+?, for (.*?risky)", text(get(f"/ops/fleet/approval?id={id_}"))
        )
    )
    assert after[1] == f"Probe {probes.namespace}/risky"


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("approval?id=<b>", "No approval '<b>' waits"),
        ("object?kind=Secret&namespace=default&name=a", "runs no kind called 'Secret'"),
        ("object?kind=Probe.test.reconfleet.io&namespace=x&name=<b>", "has no Probe x/<b>."),
    ],
)
def test_an_address_of_nothing_says_so(get, path, said):
    assert said in text(get(f"/ops/fleet/{path}"))
