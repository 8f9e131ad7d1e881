"""What a new user does in a browser, on `reconfleet demo --keep`. The tests share one demo."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from dotenv import dotenv_values
from playwright.sync_api import expect

from app.sandbox.process import Process
from tests.browser.keyboard import press_enter_on, tab_to
from tests.support.page import HTML
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)

FAILING_MODULE = """
variable "name" {
  validation {
    condition     = var.name == ""
    error_message = "<script>window.injected=1</script>"
  }
}
"""


class Demo:
    def __init__(self, process):
        said = process.log_text()
        self.url = re.search(r"Watch it at (\S+)", said)[1]
        self.workers = [
            p for p in psutil.Process(process.pid).children() if "worker" in p.cmdline()
        ]
        self._env = os.environ | dotenv_values(re.search(r"set -a; \. (\S+);", said)[1])

    def run(self, *argv):
        """Run a command in the terminal that the demo tells its user to open."""
        return subprocess.check_output(argv, env=self._env, text=True)

    def patch(self, kind, name, path, value, namespace="default"):
        patch = json.dumps([{"op": "add", "path": path, "value": value}])
        self.run("kubectl", "patch", kind, name, "-n", namespace, "--type=json", "--patch", patch)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    argv = [Path(sys.executable).with_name("reconfleet"), "demo", "--keep"]
    with Process("demo", argv, None, folder / "log", cwd=folder) as process:
        until(lambda: "set +a" in process.log_text() or not process.running, seconds=500)
        assert process.running, process.log_text()
        yield Demo(process)


@pytest.fixture
def page(page, demo):
    page.goto(demo.url)
    return page


def test_the_demo_is_healthy_and_its_work_is_charted(page):
    expect(page.locator("#health")).to_contain_text("Healthy")
    expect(page.locator("#no-cluster")).to_have_count(0)
    expect(page.locator("#charts")).to_contain_text("vpc-lattice")
    runs = page.get_by_role("img", name="Runs a second").locator("polyline").first
    assert runs.evaluate("line => line.getBBox().height") > 0
    page.get_by_role("link", name="Workers").click()
    page.get_by_role("link", name="Fleet").click()
    expect(page.get_by_role("heading", name="Shards")).to_be_visible()


def test_a_broken_route_appears_and_one_click_gives_the_cause(page, demo):
    demo.patch("httproute", "web-1", "/spec/parentRefs/0/sectionName", "htp")
    expect(page.locator("#health")).to_contain_text("1 object stalled")
    page.locator("#rows li", has_text="stalled").get_by_role("link").click()
    expect(page.locator(".trouble").first).to_contain_text("Gateway demo has no such listener")
    demo.patch("httproute", "web-1", "/spec/parentRefs/0/sectionName", "http")
    expect(page.locator(".trouble")).to_have_count(0)


def test_html_in_an_annotation_and_in_a_terraform_error_stays_text(page, demo):
    annotation = f"application-networking.k8s.aws/service-name-override={HTML}"
    demo.run("kubectl", "annotate", "httproute", "web-2", annotation)
    workspace = ("workspaces.tf.m.upbound.io", "app-1")
    demo.patch(*workspace, "/spec/forProvider/module", FAILING_MODULE, "team-a")
    for name in ("web-2", "app-1"):
        row = page.locator(
            "#rows li", has_text=re.compile(rf"(failing|stalled)\s+\S+ \S+/{name}\s")
        )
        page.get_by_role("searchbox").fill(f"{name} <script>")
        expect(page.locator("#rows li")).to_have_count(1)
        expect(page.locator("#live script, #injected")).to_have_count(0)
        row.get_by_role("link").click()
        expect(page.locator("#explanation")).to_contain_text("<script>window.injected")
        expect(page.locator("#live script, #injected")).to_have_count(0)
        page.get_by_role("link", name="← Fleet").click()


def test_the_keyboard_alone_finds_an_object_and_copies_a_command_that_works(page, demo):
    demo.patch("httproute", "web-30", "/spec/parentRefs/0/sectionName", "htp")
    page.keyboard.press("/")
    page.keyboard.type("stalled web-30")
    expect(page.locator("#rows a")).to_have_text(["HTTPRoute default/web-30"])
    page.keyboard.press("Tab")
    for _ in range(2):  # The first answer is on the page once the second has been asked for.
        page.wait_for_event("request")
    expect(page.locator("#rows a")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("stalled web-30")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    copy = page.get_by_role("button", name="Copy reconfleet requeue")
    tab_to(page, copy)
    page.keyboard.press("Enter")
    expect(copy).to_have_text("Copied")
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert demo.run(*command) == "HTTPRoute default/web-30 requeued\n"


def test_a_waiting_plan_is_found_read_and_approved_with_the_command_shown(page, demo):
    workspace = ("workspaces.tf.m.upbound.io", "app-2")
    demo.run("kubectl", "annotate", *workspace, "-n", "team-a", "reconfleet.io/approval=always")
    demo.patch(*workspace, "/spec/forProvider/vars/0/value", "<b>everyone</b>", "team-a")
    expect(page.locator("#health")).to_contain_text("1 approval waiting")
    page.locator("#rows li", has=page.locator(".approval")).get_by_role("link").click()
    expect(page.locator("pre")).to_contain_text("terraform_data.greeting")
    expect(page.locator("pre")).to_contain_text("Hello, <b>everyone</b>")
    demo.run(*shlex.split(page.locator("code", has_text="reconfleet approve").inner_text()))
    expect(page.locator("#approved")).to_contain_text(re.compile(r"By .+, for Workspace"))
    press_enter_on(page, page.locator("#approved a"))
    expect(page.locator("#history li")).to_have_count(2)
    tab_to(page, page.locator("#history summary").first)
    page.keyboard.press("Enter")
    expect(page.locator("#history dt", has_text="Approved by")).to_be_visible()
    expect(page.locator("#logs")).to_contain_text("Modifications complete")


def test_the_keyboard_finds_an_idle_route_its_domain_and_its_task_in_a_narrow_window(page):
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    page.set_viewport_size({"width": 340, "height": 640})
    assert page.evaluate(overflow) == 0
    page.keyboard.press("/")
    page.keyboard.type("grpcroute cart")
    expect(page.locator("#rows a")).to_have_text(["GRPCRoute default/cart"])
    press_enter_on(page, page.locator("#rows a"))
    expect(page.locator("#explanation")).to_contain_text(re.compile(r"Domain\S+\.on\.aws"))
    expect(page.locator("#explanation")).to_contain_text("rule 1: Service")
    assert page.evaluate(overflow) == 0
    press_enter_on(page, page.locator("#tasks a").first)
    expect(page.locator("body")).to_contain_text("GRPCRoute default/cart")


def test_a_route_whose_gateway_is_mistyped_is_stalled(page, demo):
    demo.patch("httproute", "web-3", "/spec/parentRefs/0/name", "dmeo")
    page.get_by_role("searchbox").fill("stalled dmeo")
    expect(page.locator("#rows a")).to_have_text(["HTTPRoute default/web-3"])


def test_limits_and_shard_figures_open_by_keyboard_and_stay_open(page):
    for part, figures in (("#replicas details", "Limits: "), ("#shard-figures", "has shards 0, 3")):
        details = page.locator(part).first
        tab_to(page, details.locator("summary"))
        page.keyboard.press("Enter")
        for _ in range(2):
            page.wait_for_event("request")
        assert figures in details.inner_text()


def test_a_killed_replicas_shards_move_to_the_others(page, demo):
    cells, victim = page.locator('[id="lane:httproute"] .cell'), demo.workers[0]
    replica = page.locator("#replicas li", has_text=f"-{victim.pid}")
    letter = replica.locator(".owner").inner_text()
    assert cells.filter(has_text=letter).count() in (21, 22)
    victim.send_signal(signal.SIGKILL)
    expect(replica).to_have_count(0)
    for survivor in {"A", "B", "C"} - {letter}:
        expect(cells.filter(has_text=survivor)).to_have_count(32)
