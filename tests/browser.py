"""A real browser. A test module imports `page`, and marks the tests that use it as slow."""

import shutil
from contextlib import contextmanager

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    path = shutil.which("chromium") or pytest.skip("chromium isn't on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # The rule leaves Chromium no host to look up but this machine.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        with playwright.chromium.launch(executable_path=path, args=[*_QUIET, only_here]) as browser:
            yield browser


@contextmanager
def watched_page(browser, **device):
    """The test fails if a script raised, or if the page's own rules blocked something."""
    with browser.new_context(**device) as context:
        faults = []
        context.on("weberror", lambda raised: faults.append(str(raised.error)))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield context.new_page()
    assert not faults


@pytest.fixture
def page():
    with chromium() as browser, watched_page(browser) as opened:
        yield opened
