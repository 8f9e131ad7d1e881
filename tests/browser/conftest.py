from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails its test if a script raised, or the page asked for or was refused anything foreign."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        opened, faults = context.new_page(), []

        def loopback_only(route):
            if urlsplit(route.request.url).hostname == "127.0.0.1":
                route.continue_()
            else:
                faults.append(route.request.url)
                route.abort()

        context.route("**/*", loopback_only)
        opened.on("pageerror", faults.append)
        opened.on(
            "console", lambda m: "Content Security Policy" in m.text and faults.append(m.text)
        )
        yield opened
        assert faults == []
