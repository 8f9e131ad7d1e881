"""Start a real Chromium, from PATH or from the setting CHROMIUM."""

import contextlib
import os
import shutil

from playwright.sync_api import sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    name = os.environ.get("CHROMIUM") or "chromium"
    if not (program := shutil.which(name)):
        raise FileNotFoundError(f"There is no {name}. Install Chromium, or set CHROMIUM to it.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)
