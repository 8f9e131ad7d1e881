"""Time the Fleet page with 10,000 waiting objects. Run `python -m tests.browser.load_time`."""

import statistics
import tempfile
import time
from pathlib import Path

from app.core.keys import SHARDS, Kind
from app.fleet.catalog import publish_objects
from app.fleet.placement import Placement, publish_placements
from app.fleet.queue import RunRequest
from app.fleet.roster import Replica
from tests.browser.chromium import chromium
from tests.support.page import bare_flower

KEYS, LOADS, REPLICAS = 10_000, 9, 3
KINDS = [Kind("example.org", f"kind{number}") for number in range(7)]
TIMING = "performance.getEntriesByType('navigation')[0].toJSON()"


def load(browser, flower):
    """Open the page with an empty cache, once Flower's last reading has gone stale."""
    with browser.new_context() as context:
        page = context.new_page()
        time.sleep(1.5)
        for place in range(REPLICAS):
            shards = {kind.name: list(range(place, SHARDS, REPLICAS)) for kind in KINDS}
            flower.fleet.roster.beat(Replica(f"w{place}", shards, dict.fromkeys(shards, 1)))
        page.goto(flower.url)
        counts = page.locator(".fleet-lane small").all_inner_texts()
        assert sum(int(count.split()[0].replace(",", "")) for count in counts) == KEYS
        return page.evaluate(TIMING)


def search(browser, flower, words):
    """Time a search from the last key pressed to its result on the page."""
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(flower.url)
        time.sleep(1.5)
        began = time.monotonic()
        page.get_by_role("searchbox").fill(words)
        page.wait_for_function("document.querySelectorAll('#rows li').length == 1")
        return (time.monotonic() - began) * 1000


def load_stock(browser, flower):
    """The yardstick, which loads the same scripts and style sheets on the same machine."""
    with browser.new_context() as context:
        page = context.new_page()
        time.sleep(1.5)
        page.goto(flower.url.replace("/fleet", "/workers"))
        return page.evaluate(TIMING)


def main():
    with (
        tempfile.TemporaryDirectory() as home,
        bare_flower(Path(home)) as flower,
        chromium() as browser,
    ):
        publish_placements(flower.fleet.store, {k: Placement(k.name, k.name) for k in KINDS})
        keys = [KINDS[n % len(KINDS)].key("team", f"object-{n}") for n in range(KEYS)]
        publish_objects(flower.fleet.store, keys)
        flower.fleet.queue.add_all(map(RunRequest, keys))
        pairs = [(load(browser, flower), load_stock(browser, flower)) for _ in range(LOADS)]
        hits = [search(browser, flower, "object-9876") for _ in range(LOADS)]
        misses = [search(browser, flower, "objetc-9876") for _ in range(LOADS)]
    figures = {
        "A search for one name": hits,
        "A search for a mistyped name": misses,
        "Flower's answer": [ours["responseEnd"] - ours["requestStart"] for ours, _ in pairs],
        "The load event": [ours["loadEventStart"] for ours, _ in pairs],
        "That of Flower's own Workers page": [stock["loadEventStart"] for _, stock in pairs],
    }
    for name, ms in figures.items():
        print(f"{name}: median {statistics.median(ms):.0f} ms, slowest {max(ms):.0f} ms")


if __name__ == "__main__":
    main()
