import pytest

pytest_plugins = ["tests.support.sandbox", "tests.support.fleet"]

SLOW_FOLDERS = {"backends", "e2e", "upgrade"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker(pytest.mark.slow)
