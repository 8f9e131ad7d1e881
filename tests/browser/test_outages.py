"""The page of a Flower that has only a Redis, as that and Flower itself come and go."""

import re

import pytest
from playwright.sync_api import expect

from app.fleet.catalog import publish_objects
from app.fleet.queue import RunRequest
from tests.browser.keyboard import press_enter_on, tab_to
from tests.support.page import HTML, THING, bare_flower
from tests.support.waiting import until


@pytest.fixture
def flower(tmp_path, page):
    with bare_flower(tmp_path) as made:
        page.goto(made.url)
        yield made


def keep_posing_until(flower, locator, words):
    def the_page_to_show_it():
        flower.pose_as_a_fleet("one")
        return words in locator.inner_text()

    until(the_page_to_show_it)


def test_with_nothing_running_it_says_what_to_start_and_follows_the_start(page, flower):
    expect(page.locator("#health")).to_contain_text("Start reconfleet watch")
    expect(page.locator("#no-cluster")).to_be_visible()
    keep_posing_until(flower, page.locator("#health"), "Healthy")
    expect(page.locator(".cell")).to_have_count(64)


def test_it_says_that_redis_is_away_and_recovers_with_its_search(page, flower):
    page.get_by_role("searchbox").fill("cart")
    flower.redis.kill()
    expect(page.locator("#health")).to_contain_text("Redis is away")
    expect(page).to_have_title("Redis is away · Fleet · Flower")
    flower.redis.start()
    keep_posing_until(flower, page.locator("#health"), "Healthy")
    expect(page.get_by_role("searchbox")).to_have_value("cart")


def test_it_says_that_flower_is_away_and_recovers(page, flower):
    flower.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("Out of date")
    expect(page).to_have_title("Out of date · Flower")
    flower.process.start()
    expect(page.locator("#offline")).to_be_hidden()


def test_what_is_typed_before_the_script_loads_is_searched_for(page, flower):
    held = []
    page.route("**/fleet.js", lambda route: held.append(route))
    with page.expect_request("**/fleet.js"):
        page.reload(wait_until="commit")
    page.get_by_role("searchbox").fill("cart")
    held[0].continue_()
    expect(page.locator("#no-match")).to_contain_text("cart")


def test_a_paused_page_asks_for_nothing_until_it_is_resumed(page, flower):
    page.clock.install()
    page.reload()
    page.evaluate(
        "() => { const real = fetch; asked = 0; fetch = (...a) => (asked++, real(...a)) }"
    )
    page.get_by_role("button", name="pause").click()
    before = page.evaluate("asked")
    page.clock.run_for(60_000)
    assert page.evaluate("asked") == before
    page.get_by_role("button", name="resume").click()
    until(lambda: page.evaluate("asked") > before)


def test_the_keyboard_browses_one_namespace_page_by_page(page, flower):
    keys = [THING.key(team, f"t-{n:03}") for team in ("blue", "red") for n in range(150)]
    publish_objects(flower.fleet.store, keys)
    expect(page.locator("#row-count")).to_have_text("300")
    tab_to(page, page.get_by_label("Namespace"))
    page.keyboard.type("red")
    expect(page.locator("#row-count")).to_have_text("150")
    press_enter_on(page, page.get_by_role("link", name="Next"))
    expect(page.locator("#rows a")).to_have_text([f"Thing red/t-{n}" for n in range(100, 150)])
    expect(page.get_by_label("Namespace")).to_have_value("red")
    page.keyboard.press("/")
    page.keyboard.type("t-0077")
    expect(page.locator("#no-match a").first).to_contain_text(re.compile(r"t-0[07]7"))


def test_a_name_of_html_stays_text_and_a_long_list_is_cut(page, flower):
    flower.pose_as_a_fleet()
    keys = [THING.key("team", HTML), *(THING.key("team", f"t-{n}") for n in range(10_000))]
    flower.fleet.queue.add_all(map(RunRequest, keys))
    expect(page.locator(".fleet-lane")).to_contain_text("10,001 waiting")
    page.get_by_role("searchbox").fill("waiting")
    expect(page.locator("#pages")).to_contain_text("1 to 100 of 10,001")
    page.get_by_role("searchbox").fill(HTML)
    expect(page.locator("#rows a")).to_have_text([f"Thing team/{HTML}"])
    page.locator("#rows a").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Thing team/{HTML}")
    expect(page.locator("#injected")).to_have_count(0)
