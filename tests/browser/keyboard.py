import pytest


def tab_to(page, target):
    for _ in range(160):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab never reached {target}")


def press_enter_on(page, link):
    tab_to(page, link)
    with page.expect_navigation():
        page.keyboard.press("Enter")
